package inventory

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"gopkg.in/yaml.v3"
)

// Flatten writes one file from which Load reads the same wishes as the hosts hold: templates, vaults, precedence and
// files of patches are resolved. It holds nothing of the logins but their addresses, and no removal that is only implied.
func Flatten(hosts []Host) ([]byte, error) {
	entries, groups := yamlMapping(), yamlMapping()
	members := map[string]*yaml.Node{} // by their wishes, so that thousands of hosts state those once
	for _, host := range hosts {
		if host.Auxiliary && host.NodeSelector == "" {
			continue
		}
		wishes, err := json.Marshal(wishesOf(host))
		vars, errYAML := yamlOf(wishes)
		if err := errors.Join(err, errYAML); err != nil {
			return nil, fmt.Errorf("host %s: %w", host.Name, err)
		}
		if host.NodeSelector != "" { // their order counts
			entries.Content = append(entries.Content, yamlText(host.Name), vars)
			continue
		}
		in := members[string(wishes)]
		if in == nil {
			in = yamlMapping()
			members[string(wishes)] = in
			groups.Content = append(groups.Content, yamlText(fmt.Sprint("kpmigrate_", len(members))), yamlMapping(yamlText("vars"), vars, yamlText("hosts"), in))
		}
		own := yamlMapping()
		if host.NodeName != "" {
			own = yamlMapping(yamlText("kube_node_name"), yamlText(host.NodeName))
		} else if address := cmp.Or(host.Login.Address, host.Name); address != host.Name {
			own = yamlMapping(yamlText("ansible_host"), yamlText(address))
		}
		own.Style, in.Content = yaml.FlowStyle, append(in.Content, yamlText(host.Name), own)
	}
	return encode(yamlMapping(yamlText("all"), yamlMapping(yamlText("hosts"), entries, yamlText("children"), groups)))
}

type wishes struct {
	Selector string            `json:"kube_node_selector,omitempty"`
	State    string            `json:"kube_proxy_state,omitempty"`
	Mode     string            `json:"kube_proxy_mode,omitempty"`
	Version  string            `json:"kube_proxy_version,omitempty"`
	Config   json.RawMessage   `json:"kube_proxy_config,omitempty"`
	Patches  []json.RawMessage `json:"kube_proxy_patches,omitempty"`
	Skips    []string          `json:"kubeadm_init_phases_skip,omitzero"` // even when empty, it shows kubespray
}

func wishesOf(host Host) wishes {
	w := wishes{Selector: host.NodeSelector, State: host.State.Value, Mode: host.Mode.Value, Version: host.Version.Value, Config: host.Config}
	for _, patch := range host.Patches {
		w.Patches = append(w.Patches, patch.JSON)
	}
	if host.KubespraySkipsProxy {
		w.Skips = []string{"addon/kube-proxy"}
	} else if host.Kubespray {
		w.Skips = []string{}
	}
	return w
}

// yamlOf turns JSON into block YAML whose text is never a template.
func yamlOf(document []byte) (*yaml.Node, error) {
	var root yaml.Node
	if err := yaml.Unmarshal(document, &root); err != nil {
		return nil, err
	}
	for queue := slices.Clone(root.Content); len(queue) > 0; queue = append(queue[1:], queue[0].Content...) {
		if n := queue[0]; n.Tag == "!!str" {
			*n = *yamlText(n.Value)
		} else {
			n.Style = 0
		}
	}
	return root.Content[0], nil
}
