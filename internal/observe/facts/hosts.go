package facts

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/host/probe"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
	"github.com/kpmigrate/kpmigrate/inventory"
)

const (
	readTimeout = time.Minute
	// A dropped connection is tried again only this soon, so that a host that hangs costs one time-out.
	retryWithin = time.Second
	// A pod takes seconds to start, and a run that begins meanwhile sweeps it away.
	retryPodWithin = 15 * time.Second
)

// reading is one host's answer.
type reading struct {
	host        *inventory.Host
	seen        *hostscript.Facts
	manifests   []layout.Manifest
	staticFiles map[string][]byte
	glance      probe.Glance
	err         error
	skipped     bool // it was not contacted, because of what its Node says
}

// readHosts reads either the hosts that are reached through pods, or the others. It probes each on the same visit, once
// known has indexed the Nodes.
func (w *World) readHosts(ctx context.Context, source Source, known func() (nodeIndex, error), viaPods bool) []reading {
	readings := make([]reading, len(source.Hosts))
	patience := retryWithin
	if viaPods {
		patience = retryPodWithin
	}
	// The first hosts are read while the API still is, and so need a second round trip for their probe.
	var apiIsRead atomic.Bool
	apiIsRead.Store(viaPods)
	awaitAPI := func() (nodeIndex, error) {
		nodes, err := known()
		apiIsRead.Store(err == nil)
		return nodes, err
	}
	visit := func(ctx context.Context, host remote.Runner, r *reading, rules hostscript.Rules) (err error) {
		if apiIsRead.Load() {
			host, err = w.prefetch(ctx, source.API, host, w.index.find(*r), rules)
			if err != nil {
				return err
			}
		}
		if err := r.read(ctx, host, rules); err != nil {
			return err
		}
		return w.probe(ctx, source.API, host, r, awaitAPI)
	}
	var group errgroup.Group
	group.SetLimit(max(1, source.Forks))
	for i := range source.Hosts {
		r := &readings[i]
		if r.host = &source.Hosts[i]; r.host.Auxiliary || r.host.Login.Pod != viaPods {
			continue
		}
		// A dead host would cost a time-out, and a virtual node has no host.
		if n := w.index.find(*r); n != nil && (n.Silent && !n.inMidTurn() || n.Virtual != "") {
			r.skipped = true
			continue
		}
		rules := hostscript.RulesIfAtRisk
		if w.rulesOn[r.host.Name] {
			rules = hostscript.RulesAlways
		}
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, readTimeout)
			defer cancel()
			source.Visit(*r.host, func(host remote.Runner) {
				_ = wait.Retry(ctx, patience, func(ctx context.Context) error { // the cause is in r.err
					r.err = visit(ctx, host, r, rules)
					if errors.Is(r.err, remote.ErrInterrupted) {
						return wait.Pending(r.err)
					}
					return nil
				})
				if r.err != nil {
					r.seen = nil
				}
			})
			return nil
		})
	}
	_ = group.Wait() // each reading holds its own error
	return readings
}

func (r *reading) read(ctx context.Context, host remote.Runner, rules hostscript.Rules) error {
	seen, err := hostscript.Observe(ctx, host, rules)
	if err != nil {
		return err
	}
	r.manifests, r.staticFiles = sortManifests(seen), map[string][]byte{}
	// An installer's static pod keeps its settings in other files, which only its manifest can name.
	asked := map[string]bool{}
	for _, manifest := range append(slices.Clip(r.manifests), layout.Manifest{File: hostscript.File{Data: unitManifest(seen)}, Role: layout.Running}) {
		for manifest.Data != nil && manifest.Role == layout.Running && !rendered(seen, manifest) {
			paths, _ := proxy.MissingHostFiles(manifest.Data, r.staticFiles) // FromStatic reports the same error
			if paths = slices.DeleteFunc(paths, func(path string) bool { return asked[path] }); len(paths) == 0 {
				break
			}
			files, err := hostscript.Read(ctx, host, paths...)
			if err != nil {
				return err
			}
			maps.Copy(r.staticFiles, files)
			for _, path := range paths {
				asked[path] = true
			}
		}
	}
	r.seen = seen
	return nil
}

func (n *Node) attach(r reading) {
	n.Host, n.Seen, n.Err, n.Manifests, n.staticFiles = r.host, r.seen, r.err, r.manifests, r.staticFiles
	n.Glance = r.glance
	if r.seen != nil {
		n.Access = Shell
	}
}

// probe leaves out a node that was never meant to have Services, and one whose fault is known already.
func (w *World) probe(ctx context.Context, api kube.Reader, host remote.Runner, r *reading, known func() (nodeIndex, error)) error {
	nodes, err := known()
	n := nodes.find(*r)
	if n == nil || err != nil {
		return err
	}
	wanted := nodes.wanted[n.Name]
	removed := len(r.seen.Proxies.Processes) == 0 && n.Labels.Slot == string(layout.None)
	// A restore that was killed has not reached the node, and Services are meant to work there again.
	replaced := removed && (wanted.Runs() || wanted == layout.None && !w.Record.Wanted.Unreplaced)
	evidence := health.Evidence{Node: n.Name, Addresses: n.IPs(), Host: r.seen}
	if replaced || health.Judge(evidence).Healthy() {
		r.glance, err = health.GlanceAtServices(ctx, api, host, evidence, w.fewWays)
	}
	return err
}

type nodeIndex struct {
	byName, byMachine, byAddress map[string]*Node
	wanted                       map[string]layout.State
}

func (w *World) indexNodes() nodeIndex {
	index := nodeIndex{map[string]*Node{}, map[string]*Node{}, map[string]*Node{}, w.Record.Wanted.States(w.Names())}
	for _, n := range w.Nodes {
		index.byName[n.Name] = n
		info := n.Object.Status.NodeInfo
		if _, cloned := index.byMachine[info.MachineID+info.BootID]; cloned || info.BootID == "" {
			index.byMachine[info.MachineID+info.BootID] = nil
		} else {
			index.byMachine[info.MachineID+info.BootID] = n
		}
		for _, address := range n.Object.Status.Addresses {
			index.byAddress[address.Address] = n
		}
	}
	return index
}

func (index nodeIndex) find(r reading) *Node {
	switch {
	case r.seen == nil:
		return cmp.Or(index.byName[r.host.NodeName], index.byName[r.host.Name], index.byAddress[r.host.Login.Address])
	case r.host.NodeName != "":
		return index.byName[r.host.NodeName]
	}
	return cmp.Or(index.byMachine[r.seen.MachineID+r.seen.BootID], index.byName[strings.ToLower(cmp.Or(r.seen.Kubelet.NodeName, r.seen.Hostname))], index.byName[r.host.Name])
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
			w.Strays = append(w.Strays, Stray{r.host.Name, "matches no Node, and cannot be read: " + r.err.Error(), doubt})
		}
	}
	w.Nodes = slices.Concat(ordered, slices.DeleteFunc(w.Nodes, func(n *Node) bool { return n.Host != nil }))
}

// mismatch is given the Node that the host turned out to be, and the one that has its name.
func (w *World) mismatch(r reading, n, namesake *Node) *Stray {
	stray := func(refuses bool, format string, args ...any) *Stray {
		return &Stray{r.host.Name, fmt.Sprintf(format, args...), refuses}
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
		return stray(true, "is Node %s, although another Node has its name: check its ansible_host (%s), or say that this is meant with kube_node_name", n.Name, r.host.Login.Address)
	case n.Host != nil:
		return stray(true, "is the same machine as host %s (Node %s): remove one of them from the inventory", n.Host.Name, n.Name)
	}
	return nil
}
