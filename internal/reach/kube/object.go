package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
)

// Object is the JSON of an API object. Nil stands for an object that does not exist. Methods return copies.
type Object []byte

// Encode marshals one of our own values, which cannot fail.
func Encode[T any](value T) Object {
	data, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("encode %T: %v", value, err))
	}
	return data
}

// As reads JSON into a Go type. Nil reads as the zero value.
func As[T any](o Object) (*T, error) {
	value := new(T)
	if len(o) == 0 {
		return value, nil
	}
	if err := json.Unmarshal(o, value); err != nil {
		return value, fmt.Errorf("not a valid %T: %w", *value, err)
	}
	return value, nil
}

// MustAs is As for an object that is known to fit: Encode made it, the API server validated it, or it passed layout.Check.
func MustAs[T any](o Object) *T {
	value, err := As[T](o)
	if err != nil {
		panic(err)
	}
	return value
}

// Fetch returns an object's JSON, or nil when it does not exist.
func (r Reader) Fetch(ctx context.Context, ref Ref) (Object, error) {
	object, err := Get[Object](ctx, r, ref)
	if object == nil {
		return nil, err
	}
	return *object, nil
}

// MarshalJSON embeds the object as it is.
func (o Object) MarshalJSON() ([]byte, error) { return json.RawMessage(o).MarshalJSON() }

// UnmarshalJSON keeps the text.
func (o *Object) UnmarshalJSON(data []byte) error {
	*o = nil
	if string(data) != "null" {
		*o = bytes.Clone(data)
	}
	return nil
}

// Meta returns the object's metadata.
func (o Object) Meta() metav1.ObjectMeta { return MustAs[metav1.PartialObjectMetadata](o).ObjectMeta }

func (o Object) tree() map[string]any {
	tree := map[string]any{}
	_ = utiljson.Unmarshal(o, &tree) // nil reads as an empty object
	return tree
}

// Field returns the JSON at a path, or nil.
func (o Object) Field(path ...string) Object {
	value, _, _ := unstructured.NestedFieldNoCopy(o.tree(), path...)
	if value == nil {
		return nil
	}
	return Encode(value)
}

// With sets the field at a path to any value that marshals to JSON, making parents as needed.
func (o Object) With(value any, path ...string) Object {
	tree := o.tree()
	parent := tree
	for _, key := range path[:len(path)-1] {
		child, isMap := parent[key].(map[string]any)
		if !isMap {
			child = map[string]any{}
			parent[key] = child
		}
		parent = child
	}
	parent[path[len(path)-1]] = value
	return Encode(Encode(tree).tree()) // sorted keys make equal objects equal bytes
}

// Without removes the field at a path, and the parents that this leaves empty.
func (o Object) Without(path ...string) Object {
	tree := o.tree()
	prune(tree, path)
	return Encode(tree)
}

func prune(tree map[string]any, path []string) {
	if child, isMap := tree[path[0]].(map[string]any); isMap && len(path) > 1 {
		prune(child, path[1:])
		if len(child) > 0 {
			return
		}
	} else if len(path) > 1 {
		return
	}
	delete(tree, path[0])
}

// Declared drops what the server sets, leaving what could be created again. List items lack a type, so it goes too.
func (o Object) Declared() Object {
	if o == nil {
		return nil
	}
	tree := o.tree()
	for _, path := range [][]string{
		{"apiVersion"}, {"kind"}, {"status"},
		{"metadata", "uid"}, {"metadata", "resourceVersion"}, {"metadata", "generation"},
		{"metadata", "creationTimestamp"}, {"metadata", "managedFields"},
		{"metadata", "annotations", "deprecated.daemonset.template.generation"},
		{"spec", "template", "metadata", "creationTimestamp"},
	} {
		prune(tree, path)
	}
	return Encode(tree)
}

// Equal compares two objects that came from Declared, With or Without.
func (o Object) Equal(other Object) bool { return bytes.Equal(o, other) }

// Covers reports whether o has everything that want has, so that the server's defaults do not count as a difference.
func (o Object) Covers(want Object) bool {
	if o == nil || want == nil {
		return o == nil && want == nil
	}
	return jsontree.Covers(o.tree(), want.tree(), false)
}
