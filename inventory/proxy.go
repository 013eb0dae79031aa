package inventory

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

func (r *reader) state() Setting {
	const name = "kube_proxy_state"
	if v, _ := r.layers.strongest(name); v != nil && v.value == nil && v.at.ini {
		r.fail(v, `in an INI file, None means no value; write none to remove kube-proxy, or "" to leave it as it is`)
	}
	return r.choice(name, "daemonset", "static", "none")
}

var versionForm = regexp.MustCompile(`^[vV]?((?:0|[1-9]\d{0,8})(?:\.(?:0|[1-9]\d{0,8})){2}(?:[-+_][\w.+-]+)?)$`)

func (r *reader) version() Setting {
	v := r.get("kube_proxy_version")
	text := r.asWord(v)
	if text == "" || strings.EqualFold(text, "auto") {
		return v.setting(strings.ToLower(text))
	}
	match := versionForm.FindStringSubmatch(text)
	if match == nil {
		r.fail(v, "expected auto or a full version such as v1.34.3, found %s%s", r.show(v), suggest(text, "auto"))
		return Setting{}
	}
	return v.setting("v" + match[1])
}

func (r *reader) nodeSelector() string {
	v := r.get("kube_node_selector")
	text := r.asWord(v)
	key, value, found := strings.Cut(text, "=")
	if text != "" && text != AllOtherNodes && (!found || len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0) {
		r.fail(v, `expected one Node label such as pool=gpu, or "*" for all other Nodes, found %s`, r.show(v))
	}
	return text
}

// structured also reads a mapping or a list that was written as text, as in an INI file or with -e name=value.
func (r *reader) structured(v *variable) data.Value {
	text, isText := v.value.(string)
	if !isText || !strings.ContainsAny(text, "{[\n") && !strings.Contains(text, ": ") {
		return v.value
	}
	if literal := data.Literal(text); data.Kind(literal) != data.Kind(text) {
		return literal
	}
	value, err := data.Parse(text)
	if err != nil {
		r.fail(v, "%w", err)
	}
	return value
}

func (r *reader) asJSON(v *variable, value data.Value) json.RawMessage {
	encoded, err := data.JSON(value)
	if err != nil {
		r.fail(v, "%w", err)
	}
	return encoded
}

// proxyConfig merges every definition, where other variables replace each other, so that a pool can change one field.
func (r *reader) proxyConfig() (json.RawMessage, string) {
	var merged data.Value
	var last *variable
	var files []string
	for _, definition := range r.layers.definitions("kube_proxy_config") {
		v := r.resolved(definition)
		if v == nil || v.value == "" {
			continue
		}
		value := r.structured(v)
		if _, isMap := value.(*data.Map); !isMap {
			r.fail(v, "expected a mapping of KubeProxyConfiguration fields, found %s", data.Kind(value))
		}
		merged, last = data.Merge(merged, value), v
		if !slices.Contains(files, v.at.file) {
			files = append(files, v.at.file)
		}
	}
	if last == nil {
		return nil, ""
	}
	return r.asJSON(last, merged), strings.Join(files, ", ")
}

func (r *reader) patches() []Patch {
	v := r.get("kube_proxy_patches")
	if v == nil || v.value == "" {
		return nil
	}
	value := r.structured(v)
	items, isList := value.([]data.Value)
	if !isList || isJSONPatch(value) {
		items = []data.Value{value} // a single patch, written without the outer list
	}
	var patches []Patch
	for i, item := range items {
		source := v.at.file
		if name, isFile := item.(string); isFile {
			source = v.at.resolve(r.inv.config.expand(name))
			var err error
			if item, err = r.inv.readPatch(source); err != nil {
				r.fail(v, "%w", err)
			}
		}
		if _, isMap := item.(*data.Map); !isJSONPatch(item) && (!isMap || hasKey(item, "op")) {
			r.fail(v, "patch %d in %s must be a mapping (a strategic merge patch) or a list of operations, each with op and path (a JSON patch)", i+1, source)
		}
		patches = append(patches, Patch{JSON: r.asJSON(v, item), Source: source})
	}
	return patches
}

func isJSONPatch(v data.Value) bool {
	operations, _ := v.([]data.Value)
	return len(operations) > 0 && !slices.ContainsFunc(operations, func(operation data.Value) bool {
		return !hasKey(operation, "op") || !hasKey(operation, "path")
	})
}

// readPatch reads a file once, so that all hosts get the same patch. The file is no template.
func (inv *Inventory) readPatch(path string) (data.Value, error) {
	return inv.patchFiles.get(path, func() (data.Value, error) {
		text, err := inv.secrets.readText(path)
		if err != nil {
			return nil, err
		}
		value, err := data.Parse(text)
		if err != nil {
			return nil, place{file: path}.wrap(err)
		}
		if value, err = data.MapText(value, inv.secrets.reveal); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return value, nil
	})
}
