package inventory

import (
	"bytes"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// Entry is one host of an inventory to be written.
type Entry struct {
	Name, Address string
	ControlPlane  bool
}

// Render writes a YAML inventory with the hosts in the groups kube_control_plane and kube_node, in the given order.
// The API server has seen to it that Nodes' names are valid and distinct.
func Render(hosts []Entry) ([]byte, error) {
	controlPlanes, workers := yamlMapping(), yamlMapping()
	for _, h := range hosts {
		vars, in := yamlMapping(), workers
		if h.Address != "" {
			vars = yamlMapping(yamlText("ansible_host"), yamlText(h.Address))
		}
		if h.ControlPlane {
			in = controlPlanes
		}
		in.Content = append(in.Content, yamlText(h.Name), vars)
	}
	document := yamlMapping(yamlText("all"), yamlMapping(yamlText("children"), yamlMapping(
		yamlText("kube_control_plane"), yamlMapping(yamlText("hosts"), controlPlanes),
		yamlText("kube_node"), yamlMapping(yamlText("hosts"), workers),
	)))
	return encode(document)
}

func encode(document *yaml.Node) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(document); err != nil {
		return nil, err
	}
	err := encoder.Close()
	return out.Bytes(), err
}

func yamlMapping(content ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Content: content}
}

// yamlText writes text so that Ansible reads it back as the same text, and never as a template.
func yamlText(text string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	if read, err := data.Parse(text); err != nil || read != text {
		n.Style = yaml.DoubleQuotedStyle
	}
	if strings.Contains(text, "{") {
		n.Tag = "!unsafe"
	}
	return n
}
