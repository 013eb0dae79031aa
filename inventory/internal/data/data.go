// Package data reads YAML, JSON and Python literals into the values that Ansible would see.
package data

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Limits on one document, far above real use.
const (
	MaxDepth  = 100
	MaxValues = 5_000_000 // with every YAML alias expanded
)

// Value is nil, bool, json.Number, string, Unsafe, Vaulted, []Value or *Map. Values are shared and never changed.
type Value = any

// Unsafe is text that must not be read as a template.
type Unsafe string

// Vaulted is text encrypted with ansible-vault.
type Vaulted string

// Entry is one key of a Map.
type Entry struct {
	Key     string
	Value   Value
	Line    int
	NotText bool // the key was written as a number, a boolean or null
}

// Map is a mapping that keeps its order. A nil *Map is empty.
type Map struct {
	entries []Entry
	index   map[string]int
}

// Set adds an entry, or replaces the one with the same key in its place.
func (m *Map) Set(e Entry) {
	if i, ok := m.index[e.Key]; ok {
		m.entries[i] = e
		return
	}
	if m.index == nil {
		m.index = map[string]int{}
	}
	m.index[e.Key] = len(m.entries)
	m.entries = append(m.entries, e)
}

// Get returns the value of a key.
func (m *Map) Get(key string) (Value, bool) {
	if m != nil {
		if i, ok := m.index[key]; ok {
			return m.entries[i].Value, true
		}
	}
	return nil, false
}

// Has reports whether a value is a mapping with the key.
func Has(v Value, key string) bool {
	m, _ := v.(*Map)
	_, found := m.Get(key)
	return found
}

// Entries returns the entries in order.
func (m *Map) Entries() []Entry {
	if m == nil {
		return nil
	}
	return m.entries
}

// Merge lays over on base: mappings are merged key by key, and anything else is replaced.
func Merge(base, over Value) Value {
	lower, lowerIsMap := base.(*Map)
	upper, upperIsMap := over.(*Map)
	if !lowerIsMap || !upperIsMap {
		return over
	}
	merged := &Map{}
	for _, e := range lower.Entries() {
		merged.Set(e)
	}
	for _, e := range upper.Entries() {
		old, _ := merged.Get(e.Key)
		e.Value = Merge(old, e.Value)
		merged.Set(e)
	}
	return merged
}

// Plain converts a value for encoding/json, with Ansible's markers for unsafe and encrypted text.
func Plain(v Value) any {
	switch v := v.(type) {
	case Unsafe:
		return map[string]string{unsafeKey: string(v)}
	case Vaulted:
		return map[string]string{vaultKey: string(v)}
	case []Value:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = Plain(item)
		}
		return list
	case *Map:
		object := make(map[string]any, len(v.Entries()))
		for _, e := range v.Entries() {
			object[e.Key] = Plain(e.Value)
		}
		return object
	}
	return v
}

// JSON encodes a value on one line, with sorted keys.
func JSON(v Value) (json.RawMessage, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(Plain(v))
	return bytes.TrimSpace(out.Bytes()), err
}

// Scalar spells text, a number or a boolean as Python would.
func Scalar(v Value) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case json.Number:
		return string(v), true
	case bool:
		if v {
			return "True", true
		}
		return "False", true
	}
	return "", false
}

// Bool reads the spellings that Ansible takes for true and false.
func Bool(v Value) (value, ok bool) {
	text, _ := Scalar(v)
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "t", "yes", "y", "on", "1", "1.0":
		return true, true
	case "false", "f", "no", "n", "off", "0", "0.0":
		return false, true
	}
	return false, false
}

// Kind names a value's type for a message, without showing what may be a secret.
func Kind(v Value) string {
	switch v.(type) {
	case nil:
		return "nothing"
	case bool:
		return "a boolean"
	case json.Number:
		return "a number"
	case []Value:
		return "a list"
	case *Map:
		return "a mapping"
	}
	return "text"
}

// Texts makes a list.
func Texts(texts []string) []Value {
	list := make([]Value, len(texts))
	for i, text := range texts {
		list[i] = text
	}
	return list
}

// Int makes a number.
func Int(n int) json.Number { return json.Number(strconv.Itoa(n)) }

// Float spells a number as Python does. JSON has no infinity, so that becomes text.
func Float(f float64) Value {
	if math.IsInf(f, 0) {
		return strings.TrimPrefix(fmt.Sprint(f), "+") + "inity"
	}
	if size := math.Abs(f); size != 0 && (size < 1e-4 || size >= 1e16) {
		return json.Number(strconv.FormatFloat(f, 'e', -1, 64))
	}
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return json.Number(text)
}

// keyText spells a scalar as the key of a JSON object.
func keyText(v Value) (string, bool) {
	switch v := v.(type) {
	case nil:
		return "null", true
	case bool:
		return strconv.FormatBool(v), true
	case Unsafe:
		return string(v), true
	}
	return Scalar(v)
}

// SyntaxError is a mistake on one line of a document.
type SyntaxError struct {
	Line    int
	Message string
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

// Errorf returns a SyntaxError.
func Errorf(line int, format string, args ...any) error {
	return &SyntaxError{Line: line, Message: fmt.Sprintf(format, args...)}
}

// Truthy reports whether Python would take a value for true.
func Truthy(v Value) bool {
	switch v := v.(type) {
	case []Value:
		return len(v) > 0
	case *Map:
		return len(v.Entries()) > 0
	case json.Number:
		f, _ := v.Float64()
		return f != 0
	}
	return v != nil && v != false && v != ""
}

// MapText copies a value with each string, Unsafe and Vaulted in it replaced.
func MapText(v Value, replace func(Value) (Value, error)) (Value, error) {
	var err error
	switch v := v.(type) {
	case string, Unsafe, Vaulted:
		return replace(v)
	case []Value:
		list := make([]Value, len(v))
		for i, item := range v {
			list[i], err = MapText(item, replace)
			if err != nil {
				return nil, err
			}
		}
		return list, nil
	case *Map:
		copied := &Map{}
		for _, e := range v.Entries() {
			e.Value, err = MapText(e.Value, replace)
			if err != nil {
				return nil, err
			}
			copied.Set(e)
		}
		return copied, nil
	}
	return v, nil
}

// Size counts the values in v, and stops once it is past limit. Long text counts for more than one.
func Size(v Value, limit int) int {
	size := 1
	add := func(item Value) bool {
		size += Size(item, limit-size)
		return size <= limit
	}
	switch v := v.(type) {
	case string:
		return textSize(v)
	case []Value:
		for _, item := range v {
			if !add(item) {
				break
			}
		}
	case *Map:
		for _, e := range v.Entries() {
			if !add(e.Value) {
				break
			}
		}
	}
	return size
}

func textSize(text string) int { return 1 + len(text)/64 }
