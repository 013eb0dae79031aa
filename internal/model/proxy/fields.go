package proxy

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
)

// Fields holds values of the configuration by their dotted path. Null is the default.
type Fields map[string]json.RawMessage

// Config returns them as a partial KubeProxyConfiguration.
func (f Fields) Config() json.RawMessage {
	config := object{}
	for field, value := range f {
		jsontree.Put(config, field, value)
	}
	raw, _ := json.Marshal(config) // it is made of JSON
	return raw
}

// FieldsIn returns each value of a partial configuration that is no section.
func FieldsIn(config json.RawMessage) Fields {
	fields := Fields{}
	var add func(section object, path string)
	add = func(section object, path string) {
		for key, value := range section {
			if inner, isSection := value.(object); isSection {
				add(inner, jsontree.Join(path, key))
			} else {
				fields[jsontree.Join(path, key)], _ = json.Marshal(value) // it was decoded from JSON
			}
		}
	}
	root, _ := decodeObject(config) // an empty one has no fields
	add(root, "")
	return fields
}

// Declares reports whether a partial configuration has a say on a field.
func Declares(config json.RawMessage, field string) bool {
	section, _ := decodeObject(config) // an empty one declares nothing
	for key := range strings.SplitSeq(field, ".") {
		value, found := section[key]
		section, _ = value.(object)
		if section == nil {
			return found
		}
	}
	return true
}

func (s Spec) process() (*process, error) {
	d, err := s.draft()
	if err != nil {
		return nil, err
	}
	return d.process()
}

// ChangedFields returns what before has in the fields where after differs.
func ChangedFields(before, after Spec) Fields {
	was, errBefore := before.process()
	now, errAfter := after.process()
	if errBefore != nil || errAfter != nil {
		return nil
	}
	fields := Fields{}
	for _, field := range changedKeys(was.effective(), now.effective()) {
		fields[field], _ = json.Marshal(jsontree.Lookup(was.config, field)) // it was decoded from JSON
	}
	if fields["mode"] != nil {
		fields["mode"], _ = json.Marshal(before.settings.Mode)
	}
	return fields
}

// ConfigFile says where the configuration is, and what it says. The key is empty for a proxy configured by flags.
func (s Spec) ConfigFile() (ref Reference, key string, content []byte) {
	p, err := s.process()
	if err != nil || p.file == nil {
		return ref, "", nil
	}
	return p.file.ref, p.file.key, s.sources[p.file.ref][p.file.key]
}

// Patched reports whether kube_proxy_patches has changed the proxy.
func (s Spec) Patched() bool { return bytes.Contains(s.template, []byte(patchesAnnotation)) }
