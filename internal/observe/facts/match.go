package facts

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
)

// nodeIndex finds the Node that a host is.
type nodeIndex struct {
	byName, byMachine, byAddress map[string]*Node
	wanted                       map[string]layout.State
}

func (w *World) indexNodes() nodeIndex {
	index := nodeIndex{
		byName:    map[string]*Node{},
		byMachine: map[string]*Node{},
		byAddress: map[string]*Node{},
		wanted:    w.Record.Wanted.States(w.Names()),
	}
	for _, n := range w.Nodes {
		index.byName[n.Name] = n
		for _, address := range n.Object.Status.Addresses {
			index.byAddress[address.Address] = n
		}
		info := n.Object.Status.NodeInfo
		machine := info.MachineID + info.BootID
		_, shared := index.byMachine[machine] // as by nodes that are containers on one host
		index.byMachine[machine] = n
		if shared || info.BootID == "" {
			index.byMachine[machine] = nil
		}
	}
	return index
}

// find goes by what the host has said of itself, or before that by what the inventory says.
func (index nodeIndex) find(r reading) *Node {
	switch {
	case r.seen == nil:
		return cmp.Or(index.byName[r.host.NodeName], index.byName[r.host.Name], index.byAddress[r.host.Login.Address])
	case r.host.NodeName != "":
		return index.byName[r.host.NodeName]
	}
	kubeletsName := strings.ToLower(cmp.Or(r.seen.Kubelet.NodeName, r.seen.Hostname))
	return cmp.Or(index.byMachine[r.seen.MachineID+r.seen.BootID], index.byName[kubeletsName], index.byName[r.host.Name])
}

// match joins hosts and Nodes. A name alone is no proof: the machine must be the one that the Node reports.
func (w *World) match(readings []reading, nodes nodeIndex) {
	var ordered []*Node
	var unreachable []reading
	attach := func(n *Node, r reading) {
		n.attach(r)
		ordered = append(ordered, n)
	}
	for _, r := range readings {
		if r.seen == nil {
			unreachable = append(unreachable, r)
			continue
		}
		n := nodes.find(r)
		if stray := w.mismatch(r, n, nodes.byName[r.host.Name]); stray != nil {
			w.Strays = append(w.Strays, *stray)
		} else {
			attach(n, r)
		}
	}
	for _, r := range unreachable {
		n := nodes.find(r)
		switch {
		case r.err == nil && !r.skipped:
			// An etcd host or a bastion: it was not contacted.
		case n != nil && n.Host == nil:
			attach(n, r)
		case r.skipped:
		default:
			// With every Node spoken for, this host can only be one that was retired, or that is dead.
			doubt := slices.ContainsFunc(w.Nodes, func(n *Node) bool { return n.Host == nil && !n.LeftAlone() && !n.Silent })
			reason := "matches no Node, and cannot be read: " + r.err.Error()
			w.Strays = append(w.Strays, Stray{Host: r.host.Name, Reason: reason, Refuses: doubt, Unread: true})
		}
	}
	w.Nodes = slices.Concat(ordered, slices.DeleteFunc(w.Nodes, func(n *Node) bool { return n.Host != nil }))
}

// mismatch is given the Node that the host turned out to be, and the one that has its name.
func (w *World) mismatch(r reading, n, namesake *Node) *Stray {
	stray := func(refuses bool, format string, args ...any) *Stray {
		return &Stray{Host: r.host.Name, Reason: fmt.Sprintf(format, args...), Refuses: refuses}
	}
	seen := r.seen
	if n == nil {
		switch ca := bytes.TrimSpace(seen.Kubelet.CA); {
		case r.host.NodeName != "" && seen.Kubelet.Running && len(ca) == 0:
			return stray(true, "is said to be Node %s, which does not exist: check kube_node_name and the kubeconfig", r.host.NodeName)
		case !seen.Kubelet.Running && !seen.K3s:
			return stray(false, "runs no kubelet and is no Node, so it is left alone")
		case len(ca) > 0 && bytes.Contains(w.CA, ca):
			return stray(false, "has no Node (deleted, or still joining), so it is left alone; if it has one under another name, set kube_node_name")
		}
		return stray(true, "runs a kubelet, but not for the cluster that the API belongs to: check --kubeconfig and --context, or set kube_node_name")
	}
	info := n.Object.Status.NodeInfo
	differs := func(a, b string) bool { return a != "" && b != "" && a != b }
	switch {
	case differs(info.MachineID, seen.MachineID) || differs(info.BootID, seen.BootID):
		return stray(true, "is not the machine that Node %s reports: the API may be another cluster's (check --kubeconfig and --context), "+
			"or the host has rebooted and its kubelet has not reported yet", n.Name)
	case namesake != nil && namesake != n && r.host.NodeName == "":
		return stray(true, "is Node %s, although another Node has its name: check its ansible_host (%s), "+
			"or say that this is meant with kube_node_name", n.Name, r.host.Login.Address)
	case n.Host != nil:
		return stray(true, "is the same machine as host %s (Node %s): remove one of them from the inventory", n.Host.Name, n.Name)
	}
	return nil
}
