// Package jsontree works on decoded JSON whose fields are not all known, such as an object of a newer Kubernetes.
package jsontree

import (
	"reflect"
	"slices"
	"strings"
)

type object = map[string]any

// Graft copies into edited the fields of original that known lacks.
func Graft(edited, original, known any) {
	switch edited := edited.(type) {
	case object:
		original, _ := original.(object)
		known, _ := known.(object)
		for key, value := range original {
			_, isKnown := known[key]
			if _, isSet := edited[key]; isSet {
				Graft(edited[key], value, known[key])
			} else if !isKnown && value != nil {
				edited[key] = value
			}
		}
	case []any:
		original, _ := original.([]any)
		known, _ := known.([]any)
		for _, item := range edited {
			i := slices.IndexFunc(known, func(old any) bool {
				return NameOf(item) != "" && NameOf(item) == NameOf(old) || reflect.DeepEqual(item, old)
			})
			if i >= 0 && i < len(original) {
				Graft(item, original[i], known[i])
			}
		}
	}
}

// NameOf is what identifies an item of a list in a pod.
func NameOf(item any) string {
	fields, _ := item.(object)
	if mountPath, ok := fields["mountPath"].(string); ok {
		return mountPath
	}
	name, _ := fields["name"].(string)
	return name
}

// Prune removes nulls and empty objects, which vary between versions of the types.
func Prune(value any) {
	switch value := value.(type) {
	case object:
		for key, child := range value {
			Prune(child)
			if fields, ok := child.(object); child == nil || ok && len(fields) == 0 {
				delete(value, key)
			}
		}
	case []any:
		for _, item := range value {
			Prune(item)
		}
	}
}

// Lookup returns the value at a path such as "spec.containers", or nil.
func Lookup(root object, dotted string) any {
	var value any = root
	for key := range strings.SplitSeq(dotted, ".") {
		fields, _ := value.(object)
		value = fields[key]
	}
	return value
}

// LookupString is Lookup for text.
func LookupString(root object, dotted string) string {
	text, _ := Lookup(root, dotted).(string)
	return text
}

// Put sets the value at a dotted path, making parents as needed.
func Put(root object, dotted string, value any) {
	key, rest, nested := strings.Cut(dotted, ".")
	if !nested {
		root[key] = value
		return
	}
	child, ok := root[key].(object)
	if !ok {
		child = object{}
		root[key] = child
	}
	Put(child, rest, value)
}

// Join extends a dotted path.
func Join(parent, key string) string { return strings.TrimPrefix(parent+"."+key, ".") }

// Covers reports whether have holds everything that want does, so that defaults are no difference. With zeroIsAbsent,
// have may also lack an empty string or a false, which the API drops from most fields.
func Covers(have, want any, zeroIsAbsent bool) bool {
	switch want := want.(type) {
	case nil:
		return true
	case object:
		have, _ := have.(object)
		for key, value := range want {
			if !Covers(have[key], value, zeroIsAbsent) {
				return false
			}
		}
		return true
	case []any:
		have, _ := have.([]any)
		return slices.EqualFunc(have, want, func(have, want any) bool { return Covers(have, want, zeroIsAbsent) })
	default:
		return have == want || zeroIsAbsent && have == nil && (want == "" || want == false)
	}
}
