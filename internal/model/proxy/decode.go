package proxy

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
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

// dropMisplaced removes pod fields written on a container. They have no effect, and strict decoding rejects them.
func dropMisplaced(template object) {
	ofPod := jsontree.FieldsOf(reflect.TypeFor[corev1.PodSpec]())
	ofContainer := jsontree.FieldsOf(reflect.TypeFor[corev1.Container]())
	for _, list := range []string{"spec.containers", "spec.initContainers"} {
		items, _ := jsontree.Lookup(template, list).([]any)
		for _, item := range items {
			container, _ := item.(object)
			maps.DeleteFunc(container, func(key string, _ any) bool { return ofPod[key] != nil && ofContainer[key] == nil })
		}
	}
}
