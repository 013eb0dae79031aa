// Package jinja evaluates the closed subset of Jinja that docs/inventory.md describes. Everything else is an error.
package jinja

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// Limits on one template.
const (
	maxTokens = 1000
	maxSize   = 1 << 20 // bytes of text, or items of a list
)

var errTooLarge = errors.New("the result of the template is larger than 1 MiB")

// Env is what a template can see.
type Env struct {
	Variables Object
	Getenv    func(string) string
}

// Object is a mapping whose values are worked out on demand, such as hostvars. It returns an *Undefined error for a
// key that it lacks.
type Object func(key string) (data.Value, error)

// Undefined is the error for a missing variable, key or item. The default filter and the defined test catch it.
type Undefined struct{ Name string }

func (u *Undefined) Error() string { return fmt.Sprintf("%.80q is not defined", u.Name) }

func isUndefined(err error) bool {
	_, undefined := errors.AsType[*Undefined](err)
	return undefined
}

// expression is a parsed expression, ready to be evaluated.
type expression func(Env) (data.Value, error)

func constant(v data.Value) expression {
	return func(Env) (data.Value, error) { return v, nil }
}

// Render evaluates a template. One that is a single expression keeps that expression's type.
func Render(template string, env Env) (data.Value, error) {
	if !strings.Contains(template, "{") {
		return template, nil
	}
	parts, err := parseTemplate(template)
	if err != nil {
		return nil, fmt.Errorf("%w; write the plain value, or override it with -e", err)
	}
	values, err := evaluateAll(env, parts)
	if err != nil {
		return nil, err
	}
	// A YAML block leaves a newline after the expression, which should not turn a list into text.
	if len(values) == 1 || len(values) == 2 && values[1] == "\n" && data.Kind(values[0]) != data.Kind("") {
		return values[0], nil
	}
	for i, v := range values {
		if v == nil {
			values[i] = ""
		}
	}
	return join(values, "")
}

// evaluateAll evaluates expressions whose results must be plain values.
func evaluateAll(env Env, expressions []expression) ([]data.Value, error) {
	values := make([]data.Value, len(expressions))
	for i, e := range expressions {
		var err error
		if values[i], err = e(env); err != nil {
			return nil, err
		}
		if _, isObject := values[i].(Object); isObject {
			return nil, errors.New("hostvars and groups can only be indexed, as in hostvars['name'].ip")
		}
	}
	return values, nil
}

func parseTemplate(template string) ([]expression, error) {
	p := &parser{rest: template, length: len(template)}
	var parts []expression
	for p.rest != "" && p.err == nil {
		text, opening := p.textUpToTag()
		if text != "" {
			parts = append(parts, constant(text))
		}
		switch opening {
		case "{%":
			p.fail("statements ({%% ... %%}) are not supported")
		case "{#":
			comment, rest, closed := strings.Cut(p.rest, "#}")
			if p.rest = rest; !closed {
				p.fail("a comment has no closing #}")
			}
			p.trimAfter(comment)
		case "{{":
			p.advance()
			parts = append(parts, p.conditional())
			if p.token != "}}" && p.token != "-}}" {
				p.unexpected()
			}
			p.trimAfter(strings.TrimSuffix(p.token, "}}"))
		}
	}
	return parts, p.err
}

// textUpToTag consumes plain text and the opening of the next tag, if there is one.
func (p *parser) textUpToTag() (text, opening string) {
	found := tagOpening.FindStringIndex(p.rest)
	if found == nil {
		text, p.rest = p.rest, ""
		return text, ""
	}
	text, opening, p.rest = p.rest[:found[0]], p.rest[found[0]:found[1]], p.rest[found[1]:]
	if strings.HasSuffix(opening, "-") {
		text = strings.TrimRight(text, space)
	}
	return text, opening[:2]
}

// trimAfter drops the white space after a tag whose content ends in a dash.
func (p *parser) trimAfter(content string) {
	if strings.HasSuffix(content, "-") {
		p.rest = strings.TrimLeft(p.rest, space)
	}
}
