package inventory

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// variable is one definition of a variable.
type variable struct {
	name     string
	value    data.Value
	at       place
	replaced *variable // the earlier definition in the same layer
}

// layer holds the variables that share one precedence.
type layer map[string]*variable

func (l layer) set(name string, value data.Value, at place) {
	l[name] = &variable{name: name, value: value, at: at, replaced: l[name]}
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
func (stack layers) strongest(name string) (*variable, int) {
	for rank, l := range slices.Backward(stack) {
		if v := l[name]; v != nil {
			return v, rank
		}
	}
	return nil, -1
}

// definitions returns every definition of a variable, weakest first.
func (stack layers) definitions(name string) []*variable {
	var found []*variable
	for _, l := range slices.Backward(stack) {
		for v := l[name]; v != nil; v = v.replaced {
			found = append(found, v)
		}
	}
	slices.Reverse(found)
	return found
}

// effective returns a variable as Ansible sees it, with its templates not yet evaluated.
func (inv *Inventory) effective(stack layers, name string) *variable {
	winner, _ := stack.strongest(name)
	if winner == nil || !inv.mergeMaps {
		return winner
	}
	merged := variable{name: name, at: winner.at}
	for _, v := range stack.definitions(name) {
		merged.value = data.Merge(merged.value, v.value)
	}
	return &merged
}
