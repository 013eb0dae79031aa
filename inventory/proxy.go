package inventory

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
	"github.com/kpmigrate/kpmigrate/inventory/ansible"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// reader reads our variables of one host.
type reader struct{ *ansible.Reader }

func setting(v *ansible.Variable, value string) (s Setting) {
	s.Value = value
	if value != "" {
		s.Variable, s.File = v.Origin()
	}
	return s
}

func (r reader) word(aliases ...string) Setting {
	v := r.Get(aliases...)
	return setting(v, r.AsWord(v))
}

func (r reader) choice(name string, choices ...string) Setting {
	v := r.Get(name)
	value := strings.ToLower(r.AsWord(v))
	if value != "" && !slices.Contains(choices, value) {
		r.Fail(v, "expected one of %s, found %s%s", strings.Join(choices, ", "), r.Show(v), text.Suggest(value, choices...))
	}
	return setting(v, value)
}

func (r reader) state() Setting {
	const name = "kube_proxy_state"
	if v := r.Written(name); v != nil && v.Value == nil && v.InINI() {
		r.Fail(v, `in an INI file, None means no value; write none to remove kube-proxy, or "" to leave it as it is`)
	}
	return r.choice(name, "daemonset", "static", "none")
}

var versionForm = regexp.MustCompile(`^[vV]?((?:0|[1-9]\d{0,8})(?:\.(?:0|[1-9]\d{0,8})){2}(?:[-+_][\w.+-]+)?(?:@sha256:[0-9a-f]{64})?)$`)

func (r reader) version() Setting {
	v := r.Get("kube_proxy_version")
	word := r.AsWord(v)
	if word == "" || strings.EqualFold(word, "auto") {
		return setting(v, strings.ToLower(word))
	}
	match := versionForm.FindStringSubmatch(word)
	if match == nil {
		r.Fail(v, "expected auto or a full version such as v1.34.3, with or without @sha256:DIGEST, found %s%s", r.Show(v), text.Suggest(word, "auto"))
		return Setting{}
	}
	return setting(v, "v"+match[1])
}

func (r reader) nodeSelector() string {
	v := r.Get("kube_node_selector")
	word := r.AsWord(v)
	key, value, found := strings.Cut(word, "=")
	if word != "" && word != AllOtherNodes && (!found || len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0) {
		r.Fail(v, `expected one Node label such as pool=gpu, or "*" for all other Nodes, found %s`, r.Show(v))
	}
	return word
}

func (r reader) asJSON(v *ansible.Variable, value data.Value) json.RawMessage {
	encoded, err := data.JSON(value)
	if err != nil {
		r.Fail(v, "%w", err)
	}
	return encoded
}

// proxyConfig merges every definition, where other variables replace each other, so that a pool can change one field.
func (r reader) proxyConfig() (json.RawMessage, string) {
	var merged data.Value
	var last *ansible.Variable
	var files []string
	for _, v := range r.Every("kube_proxy_config") {
		if v.Value == "" {
			continue
		}
		value := r.Structured(v)
		if _, isMap := value.(*data.Map); !isMap {
			r.Fail(v, "expected a mapping of KubeProxyConfiguration fields, found %s", data.Kind(value))
		}
		merged, last = data.Merge(merged, value), v
		if _, file := v.Origin(); !slices.Contains(files, file) {
			files = append(files, file)
		}
	}
	if last == nil {
		return nil, ""
	}
	return r.asJSON(last, merged), strings.Join(files, ", ")
}

func (r reader) patches() []Patch {
	v := r.Get("kube_proxy_patches")
	if v == nil || v.Value == "" {
		return nil
	}
	value := r.Structured(v)
	items, isList := value.([]data.Value)
	if !isList || isJSONPatch(value) {
		items = []data.Value{value} // a single patch, written without the outer list
	}
	var patches []Patch
	for i, item := range items {
		_, source := v.Origin()
		if name, isFile := item.(string); isFile {
			item, source = r.Document(v, name)
		}
		if _, isMap := item.(*data.Map); !isJSONPatch(item) && (!isMap || data.Has(item, "op")) {
			r.Fail(v, "patch %d in %s must be a mapping (a strategic merge patch) or a list of operations, each with op and path (a JSON patch)", i+1, source)
		}
		patches = append(patches, Patch{JSON: r.asJSON(v, item), Source: source})
	}
	return patches
}

func isJSONPatch(v data.Value) bool {
	operations, _ := v.([]data.Value)
	return len(operations) > 0 && !slices.ContainsFunc(operations, func(operation data.Value) bool {
		return !data.Has(operation, "op") || !data.Has(operation, "path")
	})
}
