package ansible

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

type listedGroup struct {
	Children []string `json:"children,omitempty"`
	Hosts    []string `json:"hosts,omitempty"`
}

// List returns the document of `ansible-inventory --list`. Like that, it holds every variable as it was written:
// templates are not evaluated, !vault values stay encrypted, and passwords in clear text are shown.
func (inv *Inventory) List() ([]byte, error) {
	document := map[string]any{}
	for _, g := range inv.groupOrder {
		listed := listedGroup{Children: groupNames(g.children)}
		if g != inv.all {
			listed.Hosts = hostNames(g.hosts)
		}
		if len(listed.Children)+len(listed.Hosts) > 0 {
			document[g.name] = listed
		}
	}
	hostvars, size := map[string]json.RawMessage{}, 0
	for _, h := range inv.hostOrder {
		vars := inv.listedVars(h)
		if len(vars.Entries()) == 0 {
			continue
		}
		encoded, err := data.JSON(vars)
		if err != nil {
			return nil, fmt.Errorf("the variables of host %s: %w", h.name, err)
		}
		size += len(encoded)
		if size > maxListSize {
			return nil, fmt.Errorf("the listing would be larger than the limit of %d MiB", maxListSize>>20)
		}
		hostvars[h.name] = encoded
	}
	document["_meta"] = map[string]any{"hostvars": hostvars}

	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "    ")
	err := encoder.Encode(document)
	return out.Bytes(), err
}

func (inv *Inventory) listedVars(h *host) *data.Map {
	stack := inv.layersOf(h, h.groups)
	vars := &data.Map{}
	for _, l := range slices.Backward(stack) {
		for name := range l {
			if _, listed := vars.Get(name); !listed && !isMagic(name) {
				vars.Set(data.Entry{Key: name, Value: inv.effective(stack, name).Value})
			}
		}
	}
	return vars
}

// isMagic reports whether Ansible sets a variable itself, and so leaves it out of a listing.
func isMagic(name string) bool {
	switch name {
	case "ansible_config_file", "ansible_diff_mode", "ansible_facts", "ansible_forks", "ansible_inventory_sources",
		"ansible_limit", "ansible_playbook_python", "ansible_run_tags", "ansible_skip_tags", "ansible_verbosity",
		"ansible_version", "group_names", "groups", "inventory_dir", "inventory_file", "inventory_hostname",
		"inventory_hostname_short", "omit", "playbook_dir":
		return true
	}
	return false
}
