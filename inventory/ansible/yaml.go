package ansible

import (
	"context"
	"strings"
	"unicode"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"

	"github.com/kballard/go-shellquote"
)

// readYAML reads a YAML or JSON inventory.
func (inv *Inventory) readYAML(ctx context.Context, text string, at place) error {
	top, err := parseMapping(text, at, "group names, such as all:")
	if err != nil {
		return err
	}
	if plugin, isPlugin := get(top, "plugin").(string); isPlugin {
		if pluginName(plugin) == "constructed" {
			return inv.readConstructed(ctx, top, at)
		}
		return at.errorf("this configures an inventory plugin, which only Ansible can run; %s", inv.exportHint())
	}
	if meta, _ := top.Get("_meta"); data.Has(meta, "hostvars") {
		return at.errorf("this is the output of an inventory script, not an inventory; pass the script, or %s", "convert it with: ansible-inventory -i SCRIPT --list --export --yaml")
	}
	for _, e := range top.Entries() {
		if _, err := inv.readYAMLGroup(e, at); err != nil {
			return err
		}
	}
	return nil
}

// exportHint names every source, since one may build on another.
func (inv *Inventory) exportHint() string {
	command := []string{"ansible-inventory"}
	for _, source := range inv.sourcePaths() {
		command = append(command, "-i", source)
	}
	return "write a plain inventory with: " + shellquote.Join(command...) + " --list --export --yaml"
}

// readYAMLGroup returns nil for an entry that is no group. Ansible skips those, and people keep anchors in them.
func (inv *Inventory) readYAMLGroup(definition data.Entry, at place) (*group, error) {
	at = at.onLine(definition.Line)
	body, isMap := definition.Value.(*data.Map)
	if !isMap && definition.Value != nil {
		inv.warnings.add("%s: %q is skipped: a group is a mapping with hosts, children or vars, not %s", at, definition.Key, data.Kind(definition.Value))
		return nil, nil
	}
	if definition.NotText {
		return nil, at.errorf("YAML does not read this group name as text; put it in quotes")
	}
	g, err := inv.addGroup(definition.Key, at)
	if err != nil {
		return nil, err
	}
	for _, section := range body.Entries() {
		if err := inv.readYAMLSection(g, section, at.onLine(section.Line)); err != nil {
			return nil, err
		}
	}
	return g, nil
}

func (inv *Inventory) readYAMLSection(g *group, section data.Entry, at place) error {
	readers := map[string]func(*group, *data.Map, place) error{
		"hosts":    inv.readYAMLHosts,
		"children": inv.readYAMLChildren,
		"vars":     func(g *group, vars *data.Map, at place) error { return inv.setAll(g.name, vars, at) },
	}
	read, known := readers[section.Key]
	if !known {
		inv.warnings.add("%s: %q in group %q is skipped: a group has only hosts, children and vars%s",
			at, section.Key, g.name, text.Suggest(section.Key, "hosts", "children", "vars"))
		return nil
	}
	switch content := section.Value.(type) {
	case nil:
		return nil
	case *data.Map:
		return read(g, content, at)
	case string:
		if strings.ContainsFunc(content, unicode.IsSpace) {
			return at.errorf("%s of group %q needs a colon after each name", section.Key, g.name)
		}
		single := &data.Map{}
		single.Set(data.Entry{Key: content})
		return read(g, single, at)
	}
	return at.errorf("%s of group %q must be a mapping, not %s; write each as \"name:\", with no dash", section.Key, g.name, data.Kind(section.Value))
}

func (inv *Inventory) readYAMLChildren(g *group, children *data.Map, at place) error {
	for _, e := range children.Entries() {
		child, err := inv.readYAMLGroup(e, at)
		if err != nil {
			return err
		}
		if child == nil {
			return at.onLine(e.Line).errorf("group %q must be a mapping with hosts, children or vars, not %s", e.Key, data.Kind(e.Value))
		}
		inv.addChild(g, child, at.onLine(e.Line))
	}
	return nil
}

func (inv *Inventory) readYAMLHosts(g *group, hosts *data.Map, at place) error {
	for _, e := range hosts.Entries() {
		at := at.onLine(e.Line)
		if e.NotText {
			return at.errorf("YAML does not read this host name as text; put it in quotes")
		}
		vars, isMap := e.Value.(*data.Map)
		if !isMap && data.Truthy(e.Value) {
			return at.errorf("the variables of host %q must be a mapping such as {ansible_host: 192.0.2.1}, not %s", e.Key, data.Kind(e.Value))
		}
		if err := inv.addHosts(e.Key, vars, g, at); err != nil {
			return err
		}
	}
	return nil
}
