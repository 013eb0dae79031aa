package ansible

import (
	"context"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// scriptReader reads an executable inventory.
type scriptReader struct {
	inv   *Inventory
	at    place
	hosts []*host
}

func (inv *Inventory) readScript(ctx context.Context, path string) error {
	r := &scriptReader{inv: inv, at: place{file: path}}
	listing, err := r.run(ctx, "--list")
	if err != nil {
		return err
	}
	var hostvars *data.Map
	for _, e := range listing.Entries() {
		if e.Key == "_meta" {
			hostvars, err = r.mappingIn(e.Value, "hostvars", "_meta")
		} else {
			err = r.readGroup(e.Key, e.Value)
		}
		if err != nil {
			return err
		}
	}
	for _, h := range distinct(r.hosts) {
		var vars *data.Map
		if hostvars == nil {
			vars, err = r.run(ctx, "--host", h.name)
		} else {
			vars, err = r.mappingIn(hostvars, h.name, "hostvars")
		}
		if err != nil {
			return err
		}
		if err := r.setAll(h.name, vars); err != nil {
			return err
		}
	}
	return nil
}

func (r *scriptReader) run(ctx context.Context, args ...string) (*data.Map, error) {
	output, err := runProgram(ctx, r.at.file, args...)
	if err != nil {
		return nil, err
	}
	at := place{file: "the output of " + r.at.file + " " + args[0]}
	return parseMapping(text.Decode(output), at, "groups or variables")
}

// setAll drops the line numbers, which are those of the output and not of the script.
func (r *scriptReader) setAll(name string, vars *data.Map) error {
	unnumbered := &data.Map{}
	for _, e := range vars.Entries() {
		unnumbered.Set(data.Entry{Key: e.Key, Value: e.Value})
	}
	return r.inv.setAll(name, unnumbered, r.at)
}

func (r *scriptReader) mappingIn(parent data.Value, key, parentName string) (*data.Map, error) {
	m, _ := parent.(*data.Map)
	v, _ := m.Get(key)
	found, isMap := v.(*data.Map)
	if !isMap && v != nil {
		return nil, r.at.errorf("%q in %q must be a mapping, not %s", key, parentName, data.Kind(v))
	}
	return found, nil
}

func (r *scriptReader) namesIn(parent *data.Map, key, parentName string) ([]string, error) {
	v, _ := parent.Get(key)
	list, ok := v.([]data.Value)
	names := make([]string, len(list))
	for i := 0; ok && i < len(list); i++ {
		item := list[i]
		if unsafe, isUnsafe := item.(data.Unsafe); isUnsafe { // as ansible-inventory may print it
			item = string(unsafe)
		}
		names[i], ok = item.(string)
	}
	if !ok && v != nil {
		return nil, r.at.errorf("%q in %q must be a list of names", key, parentName)
	}
	return names, nil
}

// fullForm rewrites a group's two short forms: a list of hosts, and the variables of one host with the group's name.
func fullForm(name string, body data.Value) *data.Map {
	m, isMap := body.(*data.Map)
	if data.Has(m, "hosts") || data.Has(m, "vars") || data.Has(m, "children") {
		return m
	}
	full := &data.Map{}
	full.Set(data.Entry{Key: "hosts", Value: body})
	if isMap {
		full.Set(data.Entry{Key: "hosts", Value: []data.Value{name}})
		full.Set(data.Entry{Key: "vars", Value: m})
	}
	return full
}

func (r *scriptReader) readGroup(name string, definition data.Value) error {
	g, err := r.inv.addGroup(name, r.at)
	if err != nil {
		return err
	}
	body := fullForm(name, definition)
	hosts, err := r.namesIn(body, "hosts", name)
	if err != nil {
		return err
	}
	for _, hostName := range hosts {
		if err := r.inv.addHost(hostName, "", g, r.at); err != nil {
			return err
		}
		r.hosts = append(r.hosts, r.inv.hosts[hostName])
	}
	children, err := r.namesIn(body, "children", name)
	if err != nil {
		return err
	}
	for _, childName := range children {
		child, err := r.inv.addGroup(childName, r.at)
		if err != nil {
			return err
		}
		r.inv.addChild(g, child, r.at)
	}
	vars, err := r.mappingIn(body, "vars", name)
	if err != nil {
		return err
	}
	return r.setAll(name, vars)
}
