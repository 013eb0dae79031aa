package ansible

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// Variable is one definition of a variable.
type Variable struct {
	name     string
	Value    data.Value
	at       place
	replaced *Variable // the earlier definition in the same layer

	// What went into a value that a Reader has evaluated.
	fromSecret      bool
	fromEnvironment bool
}

// Origin returns the variable's name, and the file that sets it.
func (v *Variable) Origin() (name, file string) { return v.name, v.at.file }

// InINI reports whether an INI inventory sets it.
func (v *Variable) InINI() bool { return v.at.ini }

// layer holds the variables that share one precedence.
type layer map[string]*Variable

func (l layer) set(name string, value data.Value, at place) {
	l[name] = &Variable{name: name, Value: value, at: at, replaced: l[name]}
}

func (l layer) setAll(vars *data.Map, at place) {
	for _, e := range vars.Entries() {
		l.set(e.Key, e.Value, at.onLine(e.Line))
	}
}

// layers are a host's variables, weakest first.
type layers []layer

// layersOf stacks the variables of a host that is in the given groups, by Ansible's precedence.
func (inv *Inventory) layersOf(h *host, groups []*group) layers {
	var stack layers
	push := func(l layer) {
		if len(l) > 0 {
			stack = append(stack, l)
		}
	}
	push(inv.all.vars)
	for _, g := range groups {
		push(g.vars)
	}
	for _, dir := range inv.varsDirs {
		push(dir.groups[inv.all.name])
	}
	for _, dir := range inv.varsDirs {
		for _, g := range groups {
			push(dir.groups[g.name])
		}
	}
	push(h.vars)
	for _, dir := range inv.varsDirs {
		push(dir.hosts[h.name])
	}
	push(inv.extra)
	return stack
}

// strongest returns the definition that wins, and its rank among the layers.
func (stack layers) strongest(name string) (*Variable, int) {
	for rank, l := range slices.Backward(stack) {
		if v := l[name]; v != nil {
			return v, rank
		}
	}
	return nil, -1
}

// definitions returns every definition of a variable, weakest first.
func (stack layers) definitions(name string) []*Variable {
	var found []*Variable
	for _, l := range slices.Backward(stack) {
		for v := l[name]; v != nil; v = v.replaced {
			found = append(found, v)
		}
	}
	slices.Reverse(found)
	return found
}

// effective returns a variable as Ansible sees it, with its templates not yet evaluated.
func (inv *Inventory) effective(stack layers, name string) *Variable {
	winner, _ := stack.strongest(name)
	if winner == nil || !inv.mergeMaps {
		return winner
	}
	merged := Variable{name: name, at: winner.at}
	for _, v := range stack.definitions(name) {
		merged.Value = data.Merge(merged.Value, v.Value)
		// A mapping keeps the keys of the weaker ones, and with them their secrets.
		_, isMap := v.Value.(*data.Map)
		if isMap && (v.at.secret || inv.secrets.isEncrypted(v.at.file)) {
			merged.at.secret = true
		}
		if isMap && v.at.environment {
			merged.at.environment = true
		}
	}
	return &merged
}

// IsExtra reports whether -e sets a variable.
func (inv *Inventory) IsExtra(name string) bool { return inv.extra[name] != nil }
