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
	// Cleans says whether a plan could clean a host's rules. Only then are they sure to be listed. Nil means no.
	Cleans func(record.Record, inventory.Host) bool
	// Visit lends out the connection to a host.
	Visit func(host inventory.Host, use func(remote.Runner))
	// Needs says what a plan wants beyond the usual facts, which it is given. Nil means nothing.
	Needs func(*World) Needs
	// APIServers asks each API server for its version.
	APIServers func(context.Context) (map[string]string, error)
}

// Needs is what is too dear to read for every plan.
type Needs struct {
	APIServers bool
	Neighbours bool
	Journals   []string
	Undo       []string // journals too, and as a rollback needs them
	References []proxy.Reference
	Room       []*Node
}

// Load reads the API and the hosts side by side, joins the two, and adds what the plan needs.
func Load(ctx context.Context, source Source) (*World, error) {
	w := &World{
		Now: time.Now(), Limited: source.Limited, Blind: len(source.Hosts) == 0,
		Objects: map[kube.Ref]kube.Object{}, Specs: map[string]proxy.Spec{},
		Switches: map[layout.Switch]string{}, SwitchPlace: map[layout.Switch]installer.Switch{},
		Daemons: map[kube.Ref]*Daemon{}, Borrowed: map[kube.Ref]string{}, Journals: map[string]*record.Journal{}, Lost: map[string]error{},
	}
	var err error
	if w.Record, err = record.Load(ctx, source.API); err != nil {
		return nil, err
	}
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
	if err = w.read(ctx, source, always); err == nil && source.Needs != nil {
		err = w.read(ctx, source, source.Needs(w))
	}
	if err != nil {
		return nil, err
	}
	return w, w.explainBroken(ctx, source.API)
}

func (w *World) read(ctx context.Context, source Source, needs Needs) error {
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
