package facts

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// Source is where facts come from.
type Source struct {
	API        kube.Reader
	Management *kube.Reader // Cluster API's management cluster
	Hosts      []inventory.Host
	Limited    bool
	Forks      int
	// Visit lends out the connection to a host.
	Visit func(host inventory.Host, use func(remote.Runner))
	// APIServers asks each API server for its version.
	APIServers func(context.Context) (map[string]string, error)
}

// Needs is what is too dear to read for every plan.
type Needs struct {
	// AllRules lists the netfilter rules of every host, and RulesOn of the named ones. Elsewhere they are listed only if
	// a glance finds leftovers. Only Load heeds these two, since a host is read once.
	AllRules bool
	RulesOn  []string

	APIServers bool
	Neighbours bool
	Journals   []string
	Undo       []string // journals too, and as a rollback needs them
	References []proxy.Reference
	Room       []*Node
	// Updates are tried on the API, which stores nothing, to fill World.Echoes.
	Updates map[kube.Ref]kube.Object
}

// And returns what n and other need together.
func (n Needs) And(other Needs) Needs {
	n.AllRules = n.AllRules || other.AllRules
	n.RulesOn = slices.Concat(n.RulesOn, other.RulesOn)
	n.APIServers = n.APIServers || other.APIServers
	n.Neighbours = n.Neighbours || other.Neighbours
	n.Journals = slices.Concat(n.Journals, other.Journals)
	n.Undo = slices.Concat(n.Undo, other.Undo)
	n.References = slices.Concat(n.References, other.References)
	n.Room = slices.Concat(n.Room, other.Room)
	return n
}

// Load reads the usual facts and those that are needed, and derives the rest.
func Load(ctx context.Context, source Source, needs Needs) (*World, error) {
	w := newWorld(source)
	if err := w.read(ctx, source, needs); err != nil {
		return nil, err
	}
	w.derive(source.Hosts)
	w.forgetBulk()

	always := Needs{Journals: []string{w.Record.Wanted.Origin}}
	if open := w.Record.Unfinished(); open != nil {
		always.Journals = append(always.Journals, open.ID)
	}
	for _, canary := range w.Record.Canaries() {
		always.Journals = append(always.Journals, canary.ID)
	}
	if w.someNodeIsBack() && w.Record.Wanted.Origin == "" {
		// The others have waited for it in a pool, and the installer's proxy may have changed since they left it.
		for _, run := range w.Record.Runs {
			if run.InEffect() {
				always.Journals = append(always.Journals, run.ID)
			}
		}
	}
	// What a node has missed may be a change of mode or of version, which no flag announces.
	always.Neighbours = w.someNodeIsBack()
	always.APIServers = w.someNodeIsBack()
	return w, w.LoadMore(ctx, source, needs.And(always))
}

// someNodeIsBack holds when a node that a run has passed over is there again.
func (w *World) someNodeIsBack() bool {
	return slices.ContainsFunc(w.Nodes, func(n *Node) bool {
		_, behind := w.Record.Wanted.Behind[n.Name]
		return behind && !n.Silent
	})
}

func newWorld(source Source) *World {
	return &World{
		Now:         time.Now(),
		Limited:     source.Limited,
		Blind:       len(source.Hosts) == 0,
		Objects:     map[kube.Ref]kube.Object{},
		Specs:       map[string]proxy.Spec{},
		Switches:    map[layout.SwitchName]string{},
		SwitchPlace: map[layout.SwitchName]installer.Switch{},
		Daemons:     map[kube.Ref]*Daemon{},
		Borrowed:    map[kube.Ref]string{},
		Journals:    map[string]*record.Journal{},
		Lost:        map[string]error{},
		Echoes:      map[kube.Ref]kube.Object{},
	}
}

// read does all the looking that the usual facts take.
func (w *World) read(ctx context.Context, source Source, needs Needs) error {
	// The record says whose rules to list, and the Nodes which hosts are dead, so these two come first.
	first, firstCtx := errgroup.WithContext(ctx)
	first.Go(func() (err error) {
		w.Record, err = record.Load(firstCtx, source.API)
		return err
	})
	first.Go(func() error { return w.readNodes(firstCtx, source.API) })
	if err := first.Wait(); err != nil {
		return err
	}
	needs.AllRules = needs.AllRules || w.someNodeIsBack()
	w.rulesOn = rulesToList(w.Record, source.Hosts, needs)
	w.index = w.indexNodes()

	// The rest of the API and the hosts are read side by side. A host's probe waits for the API's part.
	var readings []reading
	group, groupCtx := errgroup.WithContext(ctx)
	cluster := sync.OnceValues(func() (nodeIndex, error) { return w.index, w.readCluster(groupCtx, source) })
	group.Go(func() error {
		_, err := cluster()
		return err
	})
	group.Go(func() error {
		readings = w.readHosts(groupCtx, source, cluster, false)
		return groupCtx.Err()
	})
	if err := group.Wait(); err != nil {
		return err
	}
	w.match(readings, w.index)
	w.readThroughPods(ctx, source, cluster)
	w.askThroughAPI(ctx, source)
	w.hearAgents(ctx, source)
	return errors.Join(w.readForgottenRuns(ctx, source.API), w.readKubeletWarnings(ctx, source.API))
}

// forgetBulk drops what only derive needs, since it is too much to keep for each of thousands of nodes, or secret.
func (w *World) forgetBulk() {
	for _, n := range w.Nodes {
		n.staticFiles = nil // they hold credentials
		n.apiReport = nil
		if n.Access != Shell {
			continue
		}
		n.Seen.Exam.Settings, n.Seen.Exam.Log = nil, ""
		for id := range n.Seen.Specs {
			n.Seen.Specs[id] = nil
		}
	}
}

// LoadMore adds what could be asked for only once the usual facts were known. It reads no journal or list twice.
func (w *World) LoadMore(ctx context.Context, source Source, needs Needs) error {
	errs := []error{w.readReferenced(ctx, source.API, needs.References)}
	for _, id := range slices.Concat(needs.Journals, needs.Undo) {
		errs = append(errs, w.readJournal(ctx, source.API, w.Record.Find(id)))
	}
	for _, id := range needs.Undo {
		journal := w.Journals[id]
		if journal != nil && !slices.Contains(w.Loaded.Undo, id) {
			errs = append(errs, w.readAsStored(ctx, source.API, journal))
		}
	}
	for _, n := range needs.Room {
		errs = append(errs, n.readRoom(ctx, source.API))
	}
	w.readEchoes(ctx, source.API, needs.Updates)
	if needs.Neighbours && !w.Loaded.Neighbours {
		errs = append(errs, w.readNeighbours(ctx, source))
	}
	if needs.APIServers && !w.Loaded.APIServers {
		w.APIServers, w.APIServersErr = source.APIServers(ctx)
	}
	w.Loaded = w.Loaded.And(needs)
	return errors.Join(errs...)
}

// readReferenced adds the ConfigMaps and Secrets that patches bring into the pod.
func (w *World) readReferenced(ctx context.Context, api kube.Reader, references []proxy.Reference) error {
	if len(references) == 0 {
		return nil
	}
	objects := map[kube.Ref]kube.Object{}
	for _, reference := range references {
		ref := layout.DataRef(kube.System, reference)
		object, err := api.Fetch(ctx, ref)
		if err != nil {
			return err
		}
		objects[ref] = object
	}
	if w.Referenced == nil {
		w.Referenced = map[proxy.Reference]map[string][]byte{}
	}
	maps.Copy(w.Referenced, layout.Data(kube.System, references, objects))
	return nil
}

// readKubeletWarnings finds out why a static proxy does not run. One that the kubelet refused has no mirror pod, only
// an event.
func (w *World) readKubeletWarnings(ctx context.Context, api kube.Reader) error {
	missing := map[string]*Node{} // by the name that the mirror would have
	for _, n := range w.Nodes {
		if n.Access != Shell || len(n.Pods) > 0 || len(n.Seen.Proxies.Processes) > 0 {
			continue
		}
		for _, manifest := range n.WithRole(layout.Running) {
			if pod, err := proxy.ParseManifest(manifest.Data); err == nil {
				missing[pod.Name+"-"+n.Name] = n
			}
		}
	}
	if len(missing) == 0 {
		return nil
	}
	latest := map[*Node]time.Time{}
	return kube.Each(ctx, api, kube.Query{Kind: kube.Events, Namespace: kube.System, Fields: "type=Warning"}, func(event *corev1.Event) {
		n := missing[event.InvolvedObject.Name]
		if n != nil && !event.LastTimestamp.Time.Before(latest[n]) {
			latest[n] = event.LastTimestamp.Time
			n.kubeletSays = event.Reason + ": " + event.Message
		}
	})
}

// rulesToList is the set of hosts whose rules are listed in full. The record adds to what the plan needs: a removal is
// checked for rules that have come back, and an unfinished run may owe a clean-up.
func rulesToList(stored record.Record, hosts []inventory.Host, needs Needs) map[string]bool {
	listed := map[string]bool{}
	for _, name := range needs.RulesOn {
		listed[name] = true
	}
	removed := stored.Wanted.Default == layout.None || len(stored.Wanted.Nodes[layout.None]) > 0
	if needs.AllRules || removed || stored.Unfinished() != nil {
		for _, host := range hosts {
			listed[host.Name] = true
		}
	}
	return listed
}

// readEchoes finds the updates that the server would turn into what it has already. One that cannot be tried is no
// echo, and its step then says what is wrong.
func (w *World) readEchoes(ctx context.Context, api kube.Reader, updates map[kube.Ref]kube.Object) {
	for ref, update := range updates {
		live, err := api.Fetch(ctx, ref)
		if err == nil && api.Became(ctx, ref, live, w.Objects[ref], update) {
			w.Echoes[ref] = update
		}
	}
}
