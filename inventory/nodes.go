package inventory

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// binding ties a name in the inventory to a Node that is reached through a pod. The zero value stands for nothing.
type binding struct {
	node        string
	variablesOf string // the host itself, or the entry that selects its Node
}

// ViaPods arranges for pods to reach the Nodes that have no host, or with noSSH all of them. The Nodes' names must have
// been loaded as MoreHosts. A Node takes the variables of the entry that selects it, and goes with that entry in a limit.
func (inv *Inventory) ViaPods(nodes []*corev1.Node, noSSH bool) {
	inv.bindings = map[string]binding{}
	var entries []Host
	machines := map[string]string{} // hosts by the Node name or address that they state
	names, _ := inv.Select("")      // the caller meets the same error
	for _, name := range names {
		switch host, _ := inv.Host(name); { // and that of a host
		case inv.Added(name):
		case host.NodeSelector != "":
			entries = append(entries, host)
		default:
			machines[cmp.Or(host.NodeName, name)], machines[host.Login.Address] = name, name
			if noSSH {
				inv.bindings[name] = binding{}
			}
		}
	}
	for _, node := range nodes {
		own := machines[node.Name]
		for _, address := range node.Status.Addresses {
			own = cmp.Or(own, machines[address.Address])
		}
		if own != "" && noSSH {
			inv.bindings[own] = binding{node.Name, own}
		}
		switch {
		case !inv.Added(node.Name):
		case own != "":
			inv.bindings[node.Name] = binding{}
			inv.Tie(own, node.Name)
			inv.Tie(node.Name, own)
		default:
			entry := cmp.Or(entryFor(node, entries), node.Name)
			inv.bindings[node.Name] = binding{node.Name, entry}
			inv.Tie(entry, node.Name)
		}
	}
}

func entryFor(node *corev1.Node, entries []Host) string {
	i := slices.IndexFunc(entries, func(entry Host) bool {
		key, value, _ := strings.Cut(entry.NodeSelector, "=")
		have, labelled := node.Labels[key]
		return labelled && have == value
	})
	if i < 0 {
		i = slices.IndexFunc(entries, func(entry Host) bool { return entry.NodeSelector == AllOtherNodes })
	}
	if i < 0 {
		return ""
	}
	return entries[i].Name
}

// Reached is Host, with what ViaPods has arranged.
func (inv *Inventory) Reached(name string) (Host, error) {
	bound, isBound := inv.bindings[name]
	switch {
	case !isBound:
		return inv.Host(name)
	case bound.node == "":
		return Host{Name: name, Auxiliary: true}, nil
	}
	host, err := inv.Host(bound.variablesOf)
	host.Name = name
	host.NodeName = bound.node
	host.Login = remote.Target{Name: name, Pod: true}
	host.Auxiliary = false
	host.ControlPlaneHint = false
	return host, err
}
