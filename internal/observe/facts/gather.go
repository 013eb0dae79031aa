package facts

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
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

// Load reads the API and the hosts side by side, joins the two, and adds what the plan needs.
func Load(ctx context.Context, source Source, needs Needs) (*World, error) {
	w := &World{
		Now: time.Now(), Limited: source.Limited, Blind: len(source.Hosts) == 0,
		Objects: map[kube.Ref]kube.Object{}, Specs: map[string]proxy.Spec{},
		Switches: map[layout.Switch]string{}, SwitchPlace: map[layout.Switch]installer.Switch{},
		Daemons: map[kube.Ref]*Daemon{}, Borrowed: map[kube.Ref]string{}, Journals: map[string]*record.Journal{}, Lost: map[string]error{},
		Echoes: map[kube.Ref]kube.Object{},
	}
	var err error
	if w.Record, err = record.Load(ctx, source.API); err != nil {
		return nil, err
	}
	w.rulesOn = rulesToList(w.Record, source.Hosts, needs)
	var readings []reading
	group, groupCtx := errgroup.WithContext(ctx)
	nodes := sync.OnceValues(func() (nodeIndex, error) {
		err := w.readCluster(groupCtx, source)
		return w.indexNodes(), err
	})
	var index nodeIndex
	group.Go(func() (err error) { index, err = nodes(); return err })
	group.Go(func() error { readings = w.readHosts(groupCtx, source, nodes, false); return groupCtx.Err() })
	if err := group.Wait(); err != nil {
		return nil, err
	}
	w.match(readings, index)
	w.readThroughPods(ctx, source, nodes)
	w.classify()
	w.pinJoiners()
	w.matchPools(source.Hosts)
	w.judge(ctx, source)
	if err = w.mendRecord(ctx, source.API); err != nil {
		return nil, err
	}
	always := Needs{Journals: []string{w.Record.Wanted.Origin}}
	if run := w.Record.Unfinished(); run != nil {
		always.Journals = append(always.Journals, run.ID)
	}
	if err = w.LoadMore(ctx, source, always.And(needs)); err != nil {
		return nil, err
	}
	return w, w.explainBroken(ctx, source.API)
}

// LoadMore adds what could be asked for only once the usual facts were known.
func (w *World) LoadMore(ctx context.Context, source Source, needs Needs) error {
	errs := []error{w.readReferenced(ctx, source.API, needs.References)}
	for _, id := range slices.Concat(needs.Journals, needs.Undo) {
		errs = append(errs, w.readJournal(ctx, source.API, id))
	}
	for _, id := range needs.Undo {
		if journal := w.Journals[id]; journal != nil {
			errs = append(errs, w.readAsStored(ctx, source.API, journal))
		}
	}
	for _, n := range needs.Room {
		errs = append(errs, n.readRoom(ctx, source.API))
	}
	w.readEchoes(ctx, source.API, needs.Updates)
	if needs.Neighbours {
		var err error
		w.Neighbours, err = replacement.FindNeighbours(ctx, source.API)
		errs = append(errs, err)
	}
	if needs.APIServers {
		w.APIServers, w.APIServersErr = source.APIServers(ctx)
	}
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
	w.Referenced = layout.Data(kube.System, references, objects)
	return nil
}

// explainBroken adds the kubelet's own words. A static pod that it refused has no mirror, only an event.
func (w *World) explainBroken(ctx context.Context, api kube.Reader) error {
	if !slices.ContainsFunc(w.Nodes, func(n *Node) bool { return n.State == layout.Broken }) {
		return nil
	}
	latest := map[string]*corev1.Event{}
	err := kube.Each(ctx, api, kube.Query{Kind: kube.Events, Namespace: kube.System, Fields: "type=Warning"}, func(event *corev1.Event) {
		key := event.InvolvedObject.Name
		if previous := latest[key]; previous == nil || !event.LastTimestamp.Before(&previous.LastTimestamp) {
			latest[key] = event
		}
	})
	for _, n := range w.Nodes {
		if n.State != layout.Broken || len(n.Pods) > 0 {
			continue
		}
		for _, manifest := range n.WithRole(layout.Running) {
			if pod, err := proxy.ParseManifest(manifest.Data); err == nil && latest[pod.Name+"-"+n.Name] != nil {
				event := latest[pod.Name+"-"+n.Name]
				n.Reason += fmt.Sprintf("; the kubelet says %s: %s", event.Reason, event.Message)
			}
		}
	}
	return err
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
