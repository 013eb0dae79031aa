// Package jinja evaluates the closed subset of Jinja that docs/reference/inventory.md describes, with Ansible's filters and
// tests. Everything else is an error.
package jinja

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

const (
	maxTokens = 1000
	maxSize   = 1 << 20 // bytes of one text, or items of one list
)

var errTooLarge = errors.New("the result of the template is larger than 1 MiB")

// Env is what a template can see.
type Env struct {
	Variable  func(name string) (data.Value, error) // returns an *Undefined error for a name that it lacks
	Getenv    func(string) string
	ReadFile  func(name string) (string, error)
	NoLookups bool
	Meter     *Meter // Render must be called within its Measure
}

// Object is a mapping whose values are worked out on demand, such as hostvars.
type Object struct {
	Keys func() []string
	Get  func(key string) (data.Value, error) // returns an *Undefined error for a key that it lacks
}

// Undefined is the error for a missing variable, key or item. The default filter and the defined test catch it.
type Undefined struct{ Name string }

func (u *Undefined) Error() string { return fmt.Sprintf("%.80q is not defined", u.Name) }

func isUndefined(err error) bool {
	_, undefined := errors.AsType[*Undefined](err)
	return undefined
}

// misuse is an error that Ansible has too, as opposed to one that comes from the bounds of this package.
type misuse string

func (m misuse) Error() string { return string(m) }

func misused(format string, args ...any) error { return misuse(fmt.Sprintf(format, args...)) }

// FailsInAnsible reports whether Ansible could not evaluate the template either.
func FailsInAnsible(err error) bool {
	_, isMisuse := errors.AsType[misuse](err)
	return isMisuse || isUndefined(err)
}

// deferred stands for a value whose error counts only if it is used, as in the branch that ternary does not take.
type deferred struct{ err error }

// frame is the state of one rendering. A loop's body has a copy with locals of its own.
type frame struct {
	Env
	locals map[string]data.Value
	output *[]data.Value
}

func (f frame) variable(name string) (data.Value, error) {
	if v, isLocal := f.locals[name]; isLocal {
		return used(v)
	}
	return f.Variable(name)
}

// expression is a parsed expression, ready to be evaluated.
type expression func(frame) (data.Value, error)

func constant(v data.Value) expression {
	return func(frame) (data.Value, error) { return v, nil }
}

// IsTemplate reports whether text has a tag in it.
func IsTemplate(s string) bool { return strings.Contains(s, "{") && tagOpening.MatchString(s) }

// Text spells a value of a document as Python does.
func Text(v data.Value) string {
	s, _ := text(v) // only what a template makes can fail
	return s
}

// Render evaluates a template. One that puts out a single expression keeps that expression's type.
func Render(template string, env Env) (data.Value, error) {
	if !IsTemplate(template) {
		return template, nil
	}
	// Jinja drops the last newline, and Ansible gives it back to a result that is text.
	body, err := parse(strings.TrimSuffix(template, "\n"))
	if err != nil {
		return nil, fmt.Errorf("%w; write the plain value, or override it with -e", err)
	}
	var output []data.Value
	if err := body(frame{Env: env, locals: map[string]data.Value{}, output: &output}); err != nil {
		return nil, err
	}
	result, err := gather(output)
	if s, isText := result.(string); isText {
		newlines := func(s string) int { return len(s) - len(strings.TrimRight(s, "\n")) }
		result = s + strings.Repeat("\n", max(0, newlines(template)-newlines(s)))
	}
	return result, err
}

// literalText is output that stood outside the tags.
type literalText string

func gather(output []data.Value) (data.Value, error) {
	for i, v := range output {
		switch literal, isLiteral := v.(literalText); {
		case isLiteral:
			output[i] = string(literal)
		case len(output) == 1:
			return plain(v)
		case v == nil:
			output[i] = ""
		}
	}
	joined, err := join(output, "")
	// Ansible reads what looks like a list, a mapping or a boolean as one.
	if joined == "True" || joined == "False" || strings.HasPrefix(joined, "[") || strings.HasPrefix(joined, "{") {
		if json.Valid([]byte(joined)) {
			return data.Parse(joined)
		}
		return data.Literal(joined), nil
	}
	return joined, err
}

// plain returns a value with nothing of this package left in it.
func plain(v data.Value) (data.Value, error) {
	var err error
	switch v := v.(type) {
	case deferred:
		return nil, v.err
	case []data.Value:
		list := make([]data.Value, len(v))
		for i := 0; i < len(v) && err == nil; i++ {
			list[i], err = plain(v[i])
		}
		return list, err
	case *data.Map:
		copied := &data.Map{}
		for _, e := range v.Entries() {
			e.Value, err = plain(e.Value)
			if err != nil {
				return nil, err
			}
			copied.Set(e)
		}
		return copied, nil
	case *Object:
		return nil, errors.New("hostvars and groups cannot be used whole; index them, as in hostvars['name'].ip")
	}
	return v, nil
}

func used(v data.Value) (data.Value, error) {
	if d, isDeferred := v.(deferred); isDeferred {
		return nil, d.err
	}
	return v, nil
}
