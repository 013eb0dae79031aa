package ansible

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
	"github.com/kpmigrate/kpmigrate/inventory/ansible/internal/jinja"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// Reader reads one host's variables as typed values. It keeps the first error, and returns zero values after it.
type Reader struct {
	*scope
	Err error
}

// Reader returns a reader for one host.
func (inv *Inventory) Reader(name string) (*Reader, error) {
	h := inv.hosts[name]
	if h == nil {
		return nil, fmt.Errorf("the inventory has no host %q%s", name, text.Suggest(name, hostNames(inv.hostOrder)...))
	}
	return &Reader{scope: inv.newScope(h, &evaluation{meter: inv.budget.Meter()})}, nil
}

// Groups returns the groups that the sources put the host in: those that list it, and those with their ancestors.
func (r *Reader) Groups() (direct, all []string) {
	return groupNames(r.host.direct), groupNames(r.host.groups)
}

func (r *Reader) Fail(v *Variable, format string, args ...any) {
	if r.Err == nil {
		r.Err = v.at.errorf("%s of host %s: %w", v.name, r.host.name, fmt.Errorf(format, args...))
	}
}

// resolved evaluates a definition. It returns nil for one that is null or omitted.
func (r *Reader) resolved(v *Variable) *Variable {
	if v == nil || r.Err != nil {
		return nil
	}
	r.evaluation.decrypted = false
	r.evaluation.readEnvironment = false
	value, err := r.evaluation.meter.Measure(func() (data.Value, error) { return r.evaluate(v) })
	if undefined, ok := errors.AsType[*jinja.Undefined](err); ok && strings.HasPrefix(undefined.Name, "ansible_") {
		r.Fail(v, "%w (facts are not gathered; set the value in the inventory)", err)
	} else if err != nil {
		r.Fail(v, "%w", err)
	}
	if value == nil || err != nil {
		return nil
	}
	return &Variable{name: v.name, Value: value, at: v.at, fromSecret: r.evaluation.decrypted, fromEnvironment: r.evaluation.readEnvironment}
}

// Get returns the last of the aliases that is set.
func (r *Reader) Get(aliases ...string) *Variable {
	for _, name := range slices.Backward(aliases) {
		if v := r.resolved(r.inv.effective(r.layers, name)); v != nil {
			return v
		}
	}
	return nil
}

// Written returns the definition that wins, not evaluated, or nil.
func (r *Reader) Written(name string) *Variable {
	v, _ := r.layers.strongest(name)
	return v
}

// Every returns each definition that is set, weakest first.
func (r *Reader) Every(name string) (all []*Variable) {
	for _, definition := range r.layers.definitions(name) {
		if v := r.resolved(definition); v != nil {
			all = append(all, v)
		}
	}
	return all
}

func (r *Reader) AsText(v *Variable) string {
	if v == nil {
		return ""
	}
	text, ok := data.Scalar(v.Value)
	if !ok {
		r.Fail(v, "expected text, found %s", data.Kind(v.Value))
	}
	return text
}

var trailingComment = regexp.MustCompile(`\s[#;].*`)

// AsWord reads a keyword, a name or a number. Under [group:vars], Ansible leaves a comment in the value; in a word
// it can be nothing else.
func (r *Reader) AsWord(v *Variable) string {
	text := strings.TrimSpace(r.AsText(v))
	if v != nil && v.at.ini && trailingComment.MatchString(text) {
		return data.Unquote(strings.TrimSpace(trailingComment.ReplaceAllString(text, "")))
	}
	return text
}

func (r *Reader) AsBool(v *Variable) bool {
	word := r.AsWord(v)
	if word == "" {
		return false
	}
	value, ok := data.Bool(word)
	if !ok {
		r.Fail(v, "expected true or false, found %s", r.Show(v))
	}
	return value
}

// Show describes the value that was read last, unless it came from a vault.
func (r *Reader) Show(v *Variable) string {
	text, ok := data.Scalar(v.Value)
	if _, isBool := v.Value.(bool); !ok || isBool || r.evaluation.decrypted {
		return data.Kind(v.Value)
	}
	return fmt.Sprintf("%.60q", text)
}

// Structured also reads a mapping or a list that was written as text, as in an INI file or with -e name=value.
func (r *Reader) Structured(v *Variable) data.Value {
	text, isText := v.Value.(string)
	if !isText || !strings.ContainsAny(text, "{[\n") && !strings.Contains(text, ": ") {
		return v.Value
	}
	if literal := data.Literal(text); data.Kind(literal) != data.Kind(text) {
		return literal
	}
	value, err := data.Parse(text)
	if err != nil {
		r.Fail(v, "%w", err)
	}
	return value
}

// Document reads a YAML or JSON file that a variable names, relative to the variable's own file. The file is no
// template, and is read once, so that all hosts get the same.
func (r *Reader) Document(v *Variable, name string) (data.Value, string) {
	path := v.at.resolve(r.inv.config.expand(name))
	if v.fromSecret && !exists(path) {
		r.Fail(v, "%w", errSecretName)
		return nil, ""
	}
	value, err := r.inv.documents.Try(path, func() (data.Value, error) { return r.inv.readDocument(path) })
	if err == nil { // each host keeps a copy
		value, err = r.evaluation.meter.Measure(func() (data.Value, error) { return value, nil })
	}
	if err != nil {
		r.Fail(v, "%w", err)
	}
	return value, path
}

func (inv *Inventory) readDocument(path string) (data.Value, error) {
	if err := requireRegular(path); err != nil {
		return nil, err
	}
	content, err := inv.secrets.readText(path)
	if err != nil {
		return nil, err
	}
	value, err := data.Parse(content)
	if err == nil {
		value, err = data.MapText(value, inv.secrets.reveal)
	}
	if err != nil {
		return nil, place{file: path}.wrap(err)
	}
	return value, nil
}
