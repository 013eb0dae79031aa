package proxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
)

const patchesAnnotation = ownPrefix + "patches"

// patchRecord travels with the template, because a JSON patch that adds to or
// removes from a list does harm when it is applied twice.
type patchRecord struct {
	Result  string   `json:"result"`            // patchResult of the last With
	Applied []string `json:"applied,omitempty"` // digests of the patches and operations that must not be repeated
}

func readPatchRecord(d *draft) patchRecord {
	var record patchRecord
	if json.Unmarshal([]byte(d.pod.Annotations[patchesAnnotation]), &record) != nil {
		return patchRecord{}
	}
	return record
}

func (r patchRecord) write(d *draft) {
	raw, _ := json.Marshal(r) // strings always encode
	metav1.SetMetaDataAnnotation(&d.pod.ObjectMeta, patchesAnnotation, string(raw))
}

// patchResult identifies a proxy together with the patches that made it.
func patchResult(s Spec, o Overrides) string {
	parts := []any{s.id}
	for _, raw := range o.Patches {
		patch, _ := decodePatch(raw) // patched reports the error
		parts = append(parts, patch)
	}
	for _, ref := range PatchReferences(o.Patches) {
		parts = append(parts, o.Data[ref])
	}
	return digest(parts)
}

func decodePatch(raw []byte) (any, error) {
	raw, err := toJSON(raw)
	if err != nil {
		return nil, err
	}
	var patch any
	err = decodeTyped(raw, &patch)
	return patch, err
}

// PatchReferences lists, sorted, the ConfigMaps and Secrets that patches name. With needs their contents in Overrides.Data.
func PatchReferences(patches []json.RawMessage) []Reference {
	kinds := map[string]string{
		"configMap": kindConfigMap, "configMapRef": kindConfigMap, "configMapKeyRef": kindConfigMap,
		"secret": kindSecret, "secretRef": kindSecret, "secretKeyRef": kindSecret,
	}
	var refs []Reference
	var walk func(value any, parent, key string)
	walk = func(value any, parent, key string) {
		switch value := value.(type) {
		case string:
			if kinds[parent] != "" && (key == "name" || key == "secretName") {
				refs = append(refs, Reference{kinds[parent], value})
			}
		case []any:
			for _, item := range value {
				walk(item, "", "")
			}
		case object:
			if steps := strings.Split(jsontree.LookupString(value, "path"), "/"); value["op"] != nil && len(steps) > 1 {
				walk(value["value"], steps[len(steps)-2], steps[len(steps)-1])
				return
			}
			for name, child := range value {
				walk(child, key, name)
			}
		}
	}
	for _, raw := range patches {
		patch, _ := decodePatch(raw) // With reports the error
		walk(patch, "", "")
	}
	slices.SortFunc(refs, Reference.compare)
	return slices.Compact(refs)
}

// patched applies the patches in order, and notes in record those that cannot be repeated.
func (d *draft) patched(o Overrides, record *patchRecord) (*draft, error) {
	before, err := d.settings()
	if err != nil {
		return nil, err
	}
	template, err := d.encode()
	if err != nil {
		return nil, err
	}
	earlier := slices.Clone(record.Applied)
	for i, raw := range o.Patches {
		patch, err := decodePatch(raw)
		if err == nil {
			switch patch := patch.(type) {
			case object:
				template, err = mergePatch(template, patch)
			case []any:
				template, err = listPatch(template, patch, earlier, record)
			default:
				err = errors.New("it must be a mapping (a strategic merge patch) or a list (a JSON patch)")
			}
		}
		if err == nil {
			err = checkPatched(template, d.original)
		}
		if err != nil {
			return nil, fmt.Errorf("patch %d: %w", i+1, err)
		}
	}
	data := maps.Clone(d.sources)
	for _, ref := range PatchReferences(o.Patches) {
		if content, ok := o.Data[ref]; ok {
			data[ref] = content
		}
	}
	out, err := newDraft(template, data)
	if err != nil {
		return nil, err
	}
	after, err := out.settings()
	if err != nil {
		return nil, err
	}
	if after.Mode != before.Mode && o.Mode == "" {
		return nil, fmt.Errorf("they change the mode from %s to %s: use kube_proxy_mode and --change-mode", before.Mode, after.Mode)
	}
	return out, nil
}

func mergePatch(template []byte, patch object) (out []byte, err error) {
	if kind, ok := patch["kind"]; ok && kind != "Pod" || jsontree.Lookup(patch, "spec.template") != nil {
		return nil, errors.New("patches apply to the pod, not to a DaemonSet: start at the template's metadata and spec")
	}
	delete(patch, "apiVersion")
	delete(patch, "kind")
	raw, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	defer recoverPatch(&err)
	out, err = strategicpatch.StrategicMergePatch(template, raw, corev1.PodTemplateSpec{})
	if err != nil {
		// The library's messages quote the patch, which may hold secrets.
		if _, key, found := strings.Cut(err.Error(), "does not contain declared merge key: "); found {
			return nil, fmt.Errorf("an item of a list lacks its %q", key)
		}
		return nil, errors.Join(errors.New("it does not fit the pod"), jsontree.CheckFields(reflect.TypeFor[corev1.PodTemplateSpec](), patch, nil, ""))
	}
	return keepContainerOrder(template, out)
}

// recoverPatch turns the patch libraries' panics, on values of the wrong shape, into an error.
func recoverPatch(err *error) {
	if recover() != nil {
		*err = errors.New("it has a value of the wrong shape")
	}
}

// keepContainerOrder moves new containers to the end. A strategic merge puts them
// first, where they would take kube-proxy's place in JSON patches and kubectl logs.
func keepContainerOrder(before, after []byte) ([]byte, error) {
	old, err := decodeObject(before)
	if err != nil {
		return nil, err
	}
	patched, err := decodeObject(after)
	if err != nil {
		return nil, err
	}
	existing, _ := jsontree.Lookup(old, "spec.containers").([]any)
	rank := func(c any) int {
		if i := slices.IndexFunc(existing, func(e any) bool { return jsontree.NameOf(e) == jsontree.NameOf(c) }); i >= 0 {
			return i
		}
		return len(existing)
	}
	list, _ := jsontree.Lookup(patched, "spec.containers").([]any)
	slices.SortStableFunc(list, func(a, b any) int { return rank(a) - rank(b) })
	return json.Marshal(patched)
}

// listPatch applies a JSON patch so that declaring it again does no harm. earlier is what former runs recorded.
func listPatch(template []byte, operations []any, earlier []string, record *patchRecord) (out []byte, err error) {
	defer recoverPatch(&err)
	// note records a step, and reports whether an earlier run took it.
	note := func(step any) bool {
		id := digest(step)
		if !slices.Contains(record.Applied, id) {
			record.Applied = append(record.Applied, id)
		}
		return slices.Contains(earlier, id)
	}
	dependsOnState := slices.ContainsFunc(operations, func(item any) bool {
		operation, _ := item.(object)
		return operation["op"] != "add" && operation["op"] != "replace"
	})
	if dependsOnState && note(operations) {
		return template, nil
	}
	for i, item := range operations {
		operation, _ := item.(object)
		verb := jsontree.LookupString(operation, "op")
		target := jsontree.LookupString(operation, "path")
		if !slices.Contains([]string{"add", "remove", "replace", "move", "copy", "test"}, verb) || !strings.HasPrefix(target, "/") {
			return nil, fmt.Errorf("operation %d needs an op (add, remove, replace, move, copy or test) and a path such as /spec/containers/0/args", i+1)
		}
		steps := []object{operation}
		listPath := target[:strings.LastIndex(target, "/")]
		if list, isList := valueAt(template, listPath).([]any); isList && verb == "add" {
			steps = addOnce(operation, listPath, list, note(operation))
		}
		raw, err := json.Marshal(steps)
		if err != nil {
			return nil, err
		}
		patch, err := jsonpatch.DecodePatch(raw)
		if err == nil {
			template, err = patch.Apply(template)
		}
		if err != nil || len(template) > maxDocument {
			return nil, fmt.Errorf("operation %d (%s %q) does not apply: the pod lacks that path, or has another value there", i+1, verb, target)
		}
	}
	return template, nil
}

// addOnce turns an addition to a list into steps that leave one such item there.
func addOnce(add object, listPath string, list []any, addedBefore bool) []object {
	value := add["value"]
	i := slices.IndexFunc(list, func(item any) bool {
		if name := jsontree.NameOf(value); name != "" {
			return jsontree.NameOf(item) == name
		}
		return addedBefore && jsontree.Covers(item, value, true)
	})
	existing := listPath + "/" + strconv.Itoa(i)
	text, _ := value.(string)
	switch {
	case i < 0:
		return []object{add}
	case jsontree.NameOf(value) != "":
		return []object{{"op": "replace", "path": existing, "value": value}}
	case strings.HasPrefix(text, "-") && strings.Contains(text, "="): // of repeated flags, the last wins
		return []object{{"op": "remove", "path": existing}, add}
	}
	return []object{}
}

// valueAt follows a JSON pointer, and returns nil where it leads nowhere.
func valueAt(document []byte, pointer string) any {
	value, _ := decodePatch(document) // it is our own JSON
	for _, step := range strings.Split(pointer, "/")[1:] {
		list, _ := value.([]any)
		fields, _ := value.(object)
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(list) {
			value = list[i]
		} else {
			value = fields[step]
		}
	}
	return value
}

func checkPatched(template []byte, running object) error {
	patched, err := decodeObject(template)
	if err != nil {
		return err
	}
	if err := jsontree.CheckFields(reflect.TypeFor[corev1.PodTemplateSpec](), patched, running, ""); err != nil {
		return err
	}
	for _, field := range []string{"spec.nodeName", "spec.nodeSelector", "spec.affinity.nodeAffinity"} {
		if jsontree.Lookup(patched, field) != nil {
			return fmt.Errorf("%s places the pod, which the inventory does: use groups and kube_proxy_state", field)
		}
	}
	var pod corev1.PodTemplateSpec
	if err := decodeTyped(template, &pod); err != nil {
		return err
	}
	for _, c := range containers(&pod.Spec) {
		if c.Image == "" {
			return fmt.Errorf("container %q has no image: to change an existing container, use its name", c.Name)
		}
	}
	return nil
}
