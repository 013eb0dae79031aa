package facts

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// readJournal adds a run's journal, if the record has that run. One that is lost or damaged reads as empty, so that
// only a rollback is held up by it.
func (w *World) readJournal(ctx context.Context, api kube.Reader, id string) error {
	run := w.Record.Find(id)
	if run == nil || w.Journals[id] != nil {
		return nil
	}
	journal, err := record.LoadJournal(ctx, api, *run)
	if errors.Is(err, record.ErrLost) || errors.Is(err, record.ErrDamaged) {
		w.Lost[id], journal = err, record.NewJournal(w.Record.Wanted)
	} else if err != nil {
		return err
	}
	w.followHosts(journal)
	w.Journals[id] = journal
	return nil
}

// followHosts moves a journal's entry to the Node that the same machine has registered since.
func (w *World) followHosts(journal *record.Journal) {
	byName := map[string]types.UID{}
	for uid, start := range journal.Start.Nodes {
		byName[start.Name] = uid
	}
	for _, n := range w.Nodes {
		old, known := byName[n.Name]
		if _, current := journal.Start.Nodes[n.UID]; current || !known {
			continue
		}
		if machine := journal.Machines[old]; machine == "" || machine == n.Object.Status.NodeInfo.MachineID {
			journal.Start.Nodes[n.UID], journal.Machines[n.UID] = journal.Start.Nodes[old], machine
			delete(journal.Start.Nodes, old)
			delete(journal.Machines, old)
		}
	}
}

// readAsStored puts a journal that is to be undone in the server's terms. It holds what we sent, which the server and
// its webhooks may have altered, and that must neither pass for someone's edit nor restart a proxy.
func (w *World) readAsStored(ctx context.Context, api kube.Reader, journal *record.Journal) error {
	for ref, sent := range journal.Objects {
		view, start := w.Objects[ref], journal.Start.Objects[ref]
		if view.Equal(start) {
			continue
		}
		live, err := api.Fetch(ctx, ref)
		if err != nil {
			return err
		}
		became := func(object kube.Object) bool { return api.Became(ctx, ref, live, view, object) }
		if !slices.ContainsFunc(sent, view.Equal) && slices.ContainsFunc(sent, became) {
			journal.Objects[ref] = append(sent, view)
		}
		if ref.Kind != kube.DaemonSets || start == nil {
			continue
		}
		// A server that refuses the trial refuses the step too, which then says why.
		if stored, err := api.AsStored(ctx, ref, live, start); err == nil {
			journal.Start.Objects[ref] = stored
		}
	}
	return nil
}

// mendRecord brings a record that was lost, or restored from an old backup, in line with what a run left in the
// cluster: the labels of a removal, and the policy.
func (w *World) mendRecord(ctx context.Context, api kube.Reader) error {
	wanted := &w.Record.Wanted
	unknownPolicy := w.Objects[layout.Policy()] != nil && wanted.Origin == ""
	states := wanted.States(w.Names())
	removed := w.forgottenRemovals(states, unknownPolicy)
	if !unknownPolicy && len(removed) == 0 {
		return nil
	}
	orphans, err := record.Orphans(ctx, api, w.Record)
	// In mid-run the record is ahead of the cluster, unless a later run shows that it is a copy from that time.
	open := w.Record.Unfinished()
	if err != nil || open != nil && !slices.ContainsFunc(orphans, func(run record.Run) bool { return run.ID > open.ID }) {
		return err
	}
	if w.RecordWasMended = true; open != nil {
		open.Remembers = false
	}
	for _, name := range removed {
		states[name] = layout.None
	}
	*wanted = wanted.WithStates(states)
	wanted.Owned = wanted.Owned || unknownPolicy && w.Objects[layout.Default()] != nil
	w.Record.Runs = append(w.Record.Runs, orphans...)
	for _, run := range orphans {
		if err := w.readJournal(ctx, api, run.ID); err != nil {
			return err
		}
		start := w.Journals[run.ID].Start
		if unknownPolicy && start.Objects[layout.Policy()] == nil && len(layout.ForeignDaemonSets(start.Objects)) > 0 {
			wanted.Origin = run.ID
		}
		if len(removed) > 0 && len(start.Specs) > 0 {
			wanted.Removals = append(wanted.Removals, run.ID)
		}
	}
	return nil
}

// forgottenRemovals lists the nodes from which the proxy was removed, although the record does not say so.
func (w *World) forgottenRemovals(recorded map[string]layout.State, unknownPolicy bool) (names []string) {
	labelled := func(n *Node) bool { return n.Labels.Slot == string(layout.None) }
	// With no DaemonSet of ours, the policy also keeps the proxy from nodes that joined later and have no label.
	everywhere := w.Objects[layout.Policy()] != nil && w.Objects[layout.Default()] == nil && slices.ContainsFunc(w.Nodes, labelled) &&
		!slices.ContainsFunc(w.Nodes, func(n *Node) bool { return n.Labels.Slot != "" && !labelled(n) })
	// A sound record says nothing of a node that was set up without a proxy, which can have the label too.
	unsound := unknownPolicy || len(w.Record.Runs) == 0
	for _, n := range w.Nodes {
		state, isLinux := recorded[n.Name]
		if isLinux && (labelled(n) || everywhere) && (state.Runs() || state == "" && unsound) {
			names = append(names, n.Name)
		}
	}
	return names
}
