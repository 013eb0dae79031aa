package proxy

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
)

// Diff says in short phrases how b differs from a, without secret values. It is empty only for equal IDs.
func Diff(a, b Spec) []string {
	if a.id == b.id {
		return nil
	}
	var phrases []string
	for _, setting := range [][3]string{
		{"image", a.settings.Image, b.settings.Image},
		{"mode", a.settings.Mode, b.settings.Mode},
		{"API server", a.settings.APIServer, b.settings.APIServer},
	} {
		if setting[1] != setting[2] {
			phrases = append(phrases, maskText(fmt.Sprintf("%s %s -> %s", setting[0], cmp.Or(setting[1], "none"), cmp.Or(setting[2], "none"))))
		}
	}
	before, errBefore := a.outline()
	after, errAfter := b.outline()
	if errBefore != nil || errAfter != nil {
		return phrases // one of them is no proxy
	}
	for _, field := range changedKeys(before.config, after.config) {
		if field != "mode" {
			phrases = append(phrases, maskText(fmt.Sprintf("setting %s %s -> %s", field, cmp.Or(before.config[field], "unset"), cmp.Or(after.config[field], "unset"))))
		}
	}
	for _, name := range changedKeys(before.flags, after.flags) {
		phrases = append(phrases, "flag --"+name+flagValues(before.flags[name], after.flags[name]))
	}
	phrases = append(phrases, changedPaths(before.pod, after.pod, "")...)
	for _, name := range changedKeys(before.files, after.files) {
		if before.files[name] != "" && after.files[name] != "" && (name != before.kubeconfig || a.settings.APIServer == b.settings.APIServer) {
			phrases = append(phrases, "file "+name)
		}
	}
	if len(phrases) == 0 {
		return []string{"the command line or a ConfigMap or Secret, with the same settings"}
	}
	return phrases
}

var harmlessValue = regexp.MustCompile(`^(=(true|false|\d{1,2}|\d+(ms|s|m|h)))?$`)

// flagValues shows only what cannot be a secret, since a patch may add any flag.
func flagValues(before, after string) string {
	if !harmlessValue.MatchString(before) || !harmlessValue.MatchString(after) {
		return ""
	}
	return fmt.Sprintf(" %s -> %s", strings.TrimPrefix(cmp.Or(before, "unset"), "="), strings.TrimPrefix(cmp.Or(after, "unset"), "="))
}

// outline splits a proxy so that each difference shows in one part.
type outline struct {
	config     values
	flags      values // those that config does not cover
	files      values // digests by volume and path
	kubeconfig string // its key in files
	pod        object
}

func (s Spec) outline() (outline, error) {
	d, err := s.draft()
	if err != nil {
		return outline{}, err
	}
	p, err := d.process()
	if err != nil {
		return outline{}, err
	}
	o := outline{config: p.effective(), flags: values{}, files: values{}}
	for _, f := range p.flags {
		if flagFields[f.name] == "" && loggingFields[f.name] == "" {
			o.flags[f.name] = "=" + f.value
		}
	}
	pod := &d.pod.Spec
	if v, file := locate(pod, p.container, p.kubeconfigPath()); v != nil {
		o.kubeconfig = v.Name + "/" + file
	}
	for i := range pod.Volumes {
		entries, _ := d.entries(&pod.Volumes[i]) // a volume that cannot be mounted has no files
		for name, e := range entries {
			if p.file == nil || e != *p.file {
				o.files[pod.Volumes[i].Name+"/"+name] = digest(d.sources[e.ref][e.key])
			}
		}
	}
	for _, c := range containers(pod) {
		if env, err := d.inlineEnv(c); err == nil {
			c.Env, c.EnvFrom = env, nil
		}
	}
	unset(&p.container.ImagePullPolicy, defaultPullPolicy(p.container.Image))
	p.container.Image = ""
	p.store(nil)
	o.pod, err = normalForm(&d.pod, nil)
	return o, err
}

func changedKeys[M ~map[string]V, V any](a, b M) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return reflect.DeepEqual(a[key], b[key]) })
}

// changedPaths names the places where two pods differ, down to a field of a container or an item of a named list.
func changedPaths(a, b any, at string) []string {
	fieldsA, okA := byName(a)
	fieldsB, okB := byName(b)
	_, wasObject := a.(object)
	_, isObject := b.(object)
	if !okA || !okB || wasObject != isObject && strings.Count(at, ".") > 1 {
		return []string{"pod " + strings.TrimPrefix(at, "spec.")}
	}
	var paths []string
	for _, key := range changedKeys(fieldsA, fieldsB) {
		paths = append(paths, changedPaths(fieldsA[key], fieldsB[key], jsontree.Join(at, key))...)
	}
	return paths
}

// byName views an object, or a list of named items, as fields.
func byName(value any) (object, bool) {
	switch value := value.(type) {
	case object:
		return value, true
	case []any:
		items := object{}
		for _, item := range value {
			items[jsontree.NameOf(item)] = item
		}
		return items, items[""] == nil
	}
	return nil, value == nil
}
