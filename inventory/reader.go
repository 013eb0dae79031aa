package inventory

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
	"github.com/kpmigrate/kpmigrate/inventory/internal/jinja"
)

// reader reads one host's variables as typed values. It keeps the first error, and returns zero values after it.
type reader struct {
	*scope
	err error
}

func (inv *Inventory) newReader(h *host) *reader {
	return &reader{scope: inv.newScope(h, &evaluation{})}
}

func (r *reader) fail(v *variable, format string, args ...any) {
	if r.err == nil {
		r.err = v.at.errorf("%s of host %s: %w", v.name, r.host.name, fmt.Errorf(format, args...))
	}
}

// resolved evaluates a definition. It returns nil for one that is null or omitted.
func (r *reader) resolved(v *variable) *variable {
	if v == nil || r.err != nil {
		return nil
	}
	r.evaluation.decrypted = false
	value, err := r.evaluate(v)
	if undefined, ok := errors.AsType[*jinja.Undefined](err); ok && strings.HasPrefix(undefined.Name, "ansible_") {
		r.fail(v, "%w (facts are not gathered; set the value in the inventory)", err)
	} else if err != nil {
		r.fail(v, "%w", err)
	}
	if value == nil || err != nil {
		return nil
	}
	return &variable{name: v.name, value: value, at: v.at}
}

// get returns the last of the aliases that is set.
func (r *reader) get(aliases ...string) *variable {
	for _, name := range slices.Backward(aliases) {
		if v := r.resolved(r.inv.effective(r.layers, name)); v != nil {
			return v
		}
	}
	return nil
}

func (r *reader) asText(v *variable) string {
	if v == nil {
		return ""
	}
	text, ok := data.Scalar(v.value)
	if !ok {
		r.fail(v, "expected text, found %s", data.Kind(v.value))
	}
	return text
}

var trailingComment = regexp.MustCompile(`\s[#;].*`)

// asWord reads a keyword, a name or a number. Under [group:vars], Ansible leaves a comment in the value; in a word
// it can be nothing else.
func (r *reader) asWord(v *variable) string {
	text := strings.TrimSpace(r.asText(v))
	if v != nil && v.at.ini && trailingComment.MatchString(text) {
		return data.Unquote(strings.TrimSpace(trailingComment.ReplaceAllString(text, "")))
	}
	return text
}

func (r *reader) asBool(v *variable) bool {
	word := r.asWord(v)
	if word == "" {
		return false
	}
	value, ok := data.Bool(word)
	if !ok {
		r.fail(v, "expected true or false, found %s", r.show(v))
	}
	return value
}

// show describes the value that was read last, unless it came from a vault.
func (r *reader) show(v *variable) string {
	text, ok := data.Scalar(v.value)
	if _, isBool := v.value.(bool); !ok || isBool || r.evaluation.decrypted {
		return data.Kind(v.value)
	}
	return fmt.Sprintf("%.60q", text)
}

func (v *variable) setting(value string) Setting {
	if value == "" {
		return Setting{}
	}
	return Setting{Value: value, Variable: v.name, File: v.at.file}
}

func (r *reader) text(aliases ...string) Setting {
	v := r.get(aliases...)
	return v.setting(r.asWord(v))
}

func (r *reader) choice(name string, choices ...string) Setting {
	v := r.get(name)
	value := strings.ToLower(r.asWord(v))
	if value != "" && !slices.Contains(choices, value) {
		r.fail(v, "expected one of %s, found %s%s", strings.Join(choices, ", "), r.show(v), suggest(value, choices...))
	}
	return v.setting(value)
}
