package data

import (
	"encoding/json"
	"strings"
)

// Ansible writes the two YAML tags that JSON lacks as objects with one of these keys.
const (
	vaultKey  = "__ansible_vault"
	unsafeKey = "__ansible_unsafe"
)

func isJSON(text string) bool { return json.Valid([]byte(text)) }

type jsonReader struct {
	*json.Decoder
	text          string
	counted, line int
}

func parseJSON(text string) (Value, error) {
	r := jsonReader{Decoder: json.NewDecoder(strings.NewReader(text)), text: text, line: 1}
	r.UseNumber()
	return r.value(0)
}

func (r *jsonReader) currentLine() int {
	offset := int(r.InputOffset())
	r.line += strings.Count(r.text[r.counted:offset], "\n")
	r.counted = offset
	return r.line
}

func (r *jsonReader) value(depth int) (Value, error) {
	if depth > MaxDepth {
		return nil, tooDeep(r.currentLine())
	}
	token, err := r.Token()
	if err != nil {
		return nil, err
	}
	switch token {
	case json.Delim('['):
		return r.list(depth)
	case json.Delim('{'):
		return r.object(depth)
	}
	if number, ok := token.(json.Number); ok && strings.ContainsAny(string(number), ".eE") {
		f, _ := number.Float64() // out of range is infinity, as in Python
		return Float(f), nil
	}
	return token, nil
}

func (r *jsonReader) list(depth int) (Value, error) {
	list := []Value{}
	for r.More() {
		item, err := r.value(depth + 1)
		if err != nil {
			return nil, err
		}
		list = append(list, item)
	}
	_, err := r.Token()
	return list, err
}

func (r *jsonReader) object(depth int) (Value, error) {
	object := &Map{}
	for r.More() {
		key, err := r.Token()
		if err != nil {
			return nil, err
		}
		e := Entry{Key: key.(string), Line: r.currentLine()}
		e.Value, err = r.value(depth + 1)
		if err != nil {
			return nil, err
		}
		object.Set(e)
	}
	if _, err := r.Token(); err != nil {
		return nil, err
	}
	for _, e := range object.Entries() {
		switch text, isText := e.Value.(string); {
		case isText && e.Key == vaultKey:
			return Vaulted(text), nil
		case isText && e.Key == unsafeKey:
			return Unsafe(text), nil
		}
	}
	return object, nil
}

func tooDeep(line int) error {
	return Errorf(line, "values are nested more than %d deep", MaxDepth)
}
