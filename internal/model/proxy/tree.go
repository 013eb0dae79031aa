package proxy

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
)

// maxDocument is the kubelet's own limit for a manifest.
const maxDocument = 10 << 20

// object is a JSON object whose fields we may not know.
type object = map[string]any

func yamlToJSON(raw []byte) ([]byte, error) {
	out, err := yaml.YAMLToJSON(raw)
	if err != nil && !strings.HasPrefix(err.Error(), "yaml: line ") {
		return nil, errors.New("it is not valid YAML") // the other messages quote the content
	}
	return out, err
}

// decodeTyped matches field names by case, as Kubernetes does.
func decodeTyped[T any](raw []byte, into *T) error { return utiljson.Unmarshal(raw, into) }

func decodeObject(raw []byte) (object, error) {
	raw, err := toJSON(raw)
	if err != nil {
		return nil, err
	}
	var out object
	if decodeTyped(raw, &out) != nil || out == nil {
		return nil, errors.New("it is not a mapping of fields")
	}
	return out, nil
}

func toObject[T any](value T) (object, error) {
	raw, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return decodeObject(raw)
}

// digest hashes plain data, which always encodes.
func digest[T any](value T) string {
	raw, _ := json.Marshal(value)
	sum := sha256.Sum256(raw)
	return hex.EncodeToString(sum[:5])
}

// graft copies into edited the fields of original that known lacks.
func graft(edited, original, known any) {
	switch edited := edited.(type) {
	case object:
		original, _ := original.(object)
		known, _ := known.(object)
		for key, value := range original {
			_, isKnown := known[key]
			if _, isSet := edited[key]; isSet {
				graft(edited[key], value, known[key])
			} else if !isKnown && value != nil {
				edited[key] = value
			}
		}
	case []any:
		original, _ := original.([]any)
		known, _ := known.([]any)
		for _, item := range edited {
			i := slices.IndexFunc(known, func(old any) bool {
				return nameOf(item) != "" && nameOf(item) == nameOf(old) || reflect.DeepEqual(item, old)
			})
			if i >= 0 && i < len(original) {
				graft(item, original[i], known[i])
			}
		}
	}
}

// nameOf is what identifies an item of a list in a pod.
func nameOf(item any) string {
	fields, _ := item.(object)
	if mountPath, ok := fields["mountPath"].(string); ok {
		return mountPath
	}
	name, _ := fields["name"].(string)
	return name
}

// dropMisplaced removes pod fields written on a container. They have no effect, and strict decoding rejects them.
func dropMisplaced(template object) {
	ofPod, ofContainer := fieldsOf(reflect.TypeFor[corev1.PodSpec]()), fieldsOf(reflect.TypeFor[corev1.Container]())
	for _, list := range []string{"spec.containers", "spec.initContainers"} {
		items, _ := lookup(template, list).([]any)
		for _, item := range items {
			container, _ := item.(object)
			maps.DeleteFunc(container, func(key string, _ any) bool { return ofPod[key] != nil && ofContainer[key] == nil })
		}
	}
}

// prune removes nulls and empty objects, which vary between versions of the types.
func prune(value any) {
	switch value := value.(type) {
	case object:
		for key, child := range value {
			prune(child)
			if fields, ok := child.(object); child == nil || ok && len(fields) == 0 {
				delete(value, key)
			}
		}
	case []any:
		for _, item := range value {
			prune(item)
		}
	}
}

func lookup(root object, dotted string) any {
	var value any = root
	for key := range strings.SplitSeq(dotted, ".") {
		fields, _ := value.(object)
		value = fields[key]
	}
	return value
}

func lookupString(root object, dotted string) string {
	text, _ := lookup(root, dotted).(string)
	return text
}

func put(root object, dotted string, value any) {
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
	put(child, rest, value)
}

func join(parent, key string) string { return strings.TrimPrefix(parent+"."+key, ".") }

// fieldsOf lists a struct's JSON fields. It is nil for any other type, and for one that decodes itself.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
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
			maps.Copy(fields, fieldsOf(field.Type))
		} else if name != "" && name != "-" {
			fields[name] = field.Type
		}
	}
	return fields
}

// checkFields reports every field of value that t lacks or cannot hold, unless
// the running document has it too: then it belongs to a newer Kubernetes.
func checkFields(t reflect.Type, value, running any, at string) error {
	var errs []error
	given, isObject := value.(object)
	items, isList := value.([]any)
	switch fields := fieldsOf(t); {
	case isObject && fields != nil:
		running, _ := running.(object)
		for _, key := range slices.Sorted(maps.Keys(given)) {
			if fields[key] != nil {
				errs = append(errs, checkFields(fields[key], given[key], running[key], join(at, key)))
			} else if _, inUse := running[key]; !inUse {
				errs = append(errs, fmt.Errorf("unknown field %q%s", join(at, key), suggest(t, at, key)))
			}
		}
	case isList && t.Kind() == reflect.Slice && fieldsOf(t.Elem()) != nil:
		running, _ := running.([]any)
		for i, item := range items {
			var old any
			if j := slices.IndexFunc(running, func(old any) bool { return nameOf(old) == nameOf(item) }); j >= 0 {
				old = running[j]
			}
			errs = append(errs, checkFields(t.Elem(), item, old, fmt.Sprintf("%s[%d]", at, i)))
		}
	default:
		raw, err := json.Marshal(value)
		if err != nil || json.NewDecoder(bytes.NewReader(raw)).Decode(reflect.New(t).Interface()) != nil {
			return fmt.Errorf("field %q must be %s", at, describeType(t))
		}
	}
	return errors.Join(errs...)
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return describeType(t.Elem())
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list, each item " + describeType(t.Elem())
	case reflect.Map:
		return "a mapping, each value " + describeType(t.Elem())
	case reflect.Float32:
		return "a number"
	case reflect.Struct:
		if strings.HasSuffix(t.Name(), "Duration") {
			return `a duration such as "30s"`
		}
		if fieldsOf(t) == nil {
			return "a valid " + t.Name()
		}
		return "a mapping"
	default:
		return "a whole number"
	}
}

// suggest finds the nearest field of t, or one of that name a level further down.
func suggest(t reflect.Type, at, key string) string {
	fields := fieldsOf(t)
	names := slices.Sorted(maps.Keys(fields))
	var meant []string
	for _, name := range names {
		if fieldsOf(fields[name])[key] != nil {
			meant = append(meant, join(join(at, name), key))
		}
	}
	if name := text.Meant(key, names...); name != "" && meant == nil {
		meant = append(meant, join(at, name))
	}
	if meant == nil {
		return ""
	}
	return `; did you mean "` + strings.Join(meant, `" or "`) + `"?`
}
