package jsontree

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
)

// FieldsOf lists a struct's JSON fields. It is nil for any other type, and for one that decodes itself.
func FieldsOf(t reflect.Type) map[string]reflect.Type {
	if t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || t.Kind() != reflect.Struct || reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return nil
	}
	fields := map[string]reflect.Type{}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && field.Anonymous {
			maps.Copy(fields, FieldsOf(field.Type))
		} else if name != "" && name != "-" {
			fields[name] = field.Type
		}
	}
	return fields
}

// CheckFields reports every field of value that t lacks or cannot hold, unless
// the running document has it too: then it belongs to a newer Kubernetes.
func CheckFields(t reflect.Type, value, running any, at string) error {
	var errs []error
	given, isObject := value.(object)
	items, isList := value.([]any)
	switch fields := FieldsOf(t); {
	case value == nil:
		// A null removes a field of any type, also one such as a Duration, whose own decoder refuses it.
	case isObject && fields != nil:
		running, _ := running.(object)
		for _, key := range slices.Sorted(maps.Keys(given)) {
			if fields[key] != nil {
				errs = append(errs, CheckFields(fields[key], given[key], running[key], Join(at, key)))
			} else if _, inUse := running[key]; !inUse {
				errs = append(errs, unknownField(t, at, key))
			}
		}
	case isList && t.Kind() == reflect.Slice && FieldsOf(t.Elem()) != nil:
		running, _ := running.([]any)
		for i, item := range items {
			var old any
			if j := slices.IndexFunc(running, func(old any) bool { return NameOf(old) == NameOf(item) }); j >= 0 {
				old = running[j]
			}
			errs = append(errs, CheckFields(t.Elem(), item, old, fmt.Sprintf("%s[%d]", at, i)))
		}
	default:
		raw, err := json.Marshal(value)
		if err != nil || json.NewDecoder(bytes.NewReader(raw)).Decode(reflect.New(t).Interface()) != nil {
			return fmt.Errorf("field %q must be %s", at, DescribeType(t))
		}
	}
	return errors.Join(errs...)
}

// MisspeltError is about an unknown field whose name is near a known one.
type MisspeltError struct{ error }

func unknownField(t reflect.Type, at, key string) error {
	suggestion := suggest(t, at, key)
	err := fmt.Errorf("unknown field %q%s", Join(at, key), suggestion)
	if suggestion == "" {
		return err
	}
	return MisspeltError{err}
}

// DescribeType says what a value of t looks like, for a message.
func DescribeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return DescribeType(t.Elem())
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list, each item " + DescribeType(t.Elem())
	case reflect.Map:
		return "a mapping, each value " + DescribeType(t.Elem())
	case reflect.Int32:
		return "a whole number of 32 bits"
	case reflect.Float32:
		return "a number"
	case reflect.Struct:
		if strings.HasSuffix(t.Name(), "Duration") {
			return `a duration such as "30s"`
		}
		if FieldsOf(t) == nil {
			return "a valid " + t.Name()
		}
		return "a mapping"
	default:
		return "a whole number"
	}
}

// suggest finds the nearest field of t, or one of that name a level further down.
func suggest(t reflect.Type, at, key string) string {
	fields := FieldsOf(t)
	names := slices.Sorted(maps.Keys(fields))
	var meant []string
	for _, name := range names {
		if FieldsOf(fields[name])[key] != nil {
			meant = append(meant, Join(Join(at, name), key))
		}
	}
	if name := text.Meant(key, names...); name != "" && meant == nil {
		meant = append(meant, Join(at, name))
	}
	if meant == nil {
		return ""
	}
	return `; did you mean "` + strings.Join(meant, `" or "`) + `"?`
}
