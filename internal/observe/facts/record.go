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

// readJournal adds a run's journal. One that is lost or damaged reads as empty, so that only a rollback is held up by it.
func (w *World) readJournal(ctx context.Context, api kube.Reader, run *record.Run) error {
	if run == nil || w.Journals[run.ID] != nil {
		return nil
	}
	journal, err := record.LoadJournal(ctx, api, *run)
	switch {
	case errors.Is(err, record.ErrLost) || errors.Is(err, record.ErrDamaged):
		w.Lost[run.ID] = err
		journal = record.NewJournal(w.Record.Wanted)
	case err != nil:
		return err
	}
	w.followHosts(journal)
	w.Journals[run.ID] = journal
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
		_, current := journal.Start.Nodes[n.UID]
		if current || !known {
			continue
		}
		machine := journal.Machines[old]
		if machine == "" || machine == n.Object.Status.NodeInfo.MachineID {
			journal.Start.Nodes[n.UID] = journal.Start.Nodes[old]
			journal.Machines[n.UID] = machine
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

// A record can be deleted, or restored from an old backup. What a run left in the cluster then outweighs it: the labels
// of a removal, the policy, and the journals of the runs that it has forgotten.

// hasUnknownPolicy holds where the installer is retired, and the record does not say so.
func (w *World) hasUnknownPolicy() bool {
	return w.Objects[layout.Policy()] != nil && w.Record.Wanted.Origin == ""
}

func (w *World) contradictsRecord() bool {
	return w.hasUnknownPolicy() || len(w.forgottenRemovals()) > 0
}

// forgottenRemovals lists the nodes from which the proxy was removed, although the record does not say so.
func (w *World) forgottenRemovals() (names []string) {
	labelledNone := func(n *Node) bool { return n.Labels.Slot == string(layout.None) }
	labelledOtherwise := func(n *Node) bool { return n.Labels.Slot != "" && !labelledNone(n) }
	// With no DaemonSet of ours, the policy also keeps the proxy from nodes that joined later and have no label.
	onlyPolicy := w.Objects[layout.Policy()] != nil && w.Objects[layout.Default()] == nil
	everywhere := onlyPolicy && slices.ContainsFunc(w.Nodes, labelledNone) && !slices.ContainsFunc(w.Nodes, labelledOtherwise)
	// A sound record says nothing of a node that was set up without a proxy, which can have the label too.
	unsound := w.hasUnknownPolicy() || len(w.Record.Runs) == 0
	recorded := w.Record.Wanted.States(w.Names())
	for _, n := range w.Nodes {
		state := recorded[n.Name]
		removed := !n.LeftAlone() && (labelledNone(n) || everywhere)
		if removed && (state.Runs() || state == "" && unsound) {
			names = append(names, n.Name)
		}
	}
	return names
}

func (w *World) readForgottenRuns(ctx context.Context, api kube.Reader) (err error) {
	if !w.contradictsRecord() {
		return nil
	}
	w.forgottenRuns, err = record.Orphans(ctx, api, w.Record)
	if err != nil || !w.recordIsBehind() {
		return err
	}
	for _, run := range w.forgottenRuns {
		if err := w.readJournal(ctx, api, &run); err != nil {
			return err
		}
	}
	return nil
}

// recordIsBehind is false in mid-run, when the record is ahead of the cluster, unless a later run shows that it is a
// copy from that time.
func (w *World) recordIsBehind() bool {
	open := w.Record.Unfinished()
	later := func(run record.Run) bool { return run.ID > open.ID }
	return w.contradictsRecord() && (open == nil || slices.ContainsFunc(w.forgottenRuns, later))
}

// mendedRecord returns the record in line with the cluster, and whether that took a change.
func (w *World) mendedRecord() (record.Record, bool) {
	if !w.recordIsBehind() {
		return w.Record, false
	}
	mended := w.Record
	mended.Runs = slices.Concat(w.Record.Runs, w.forgottenRuns)
	if open := mended.Unfinished(); open != nil {
		open.Remembers = false // it was finished long ago
	}
	removed := w.forgottenRemovals()
	states := mended.Wanted.States(w.Names())
	for _, name := range removed {
		states[name] = layout.None
	}
	wanted := mended.Wanted.WithStates(states)
	wanted.Owned = wanted.Owned || w.hasUnknownPolicy() && w.Objects[layout.Default()] != nil
	for _, run := range w.forgottenRuns {
		start := w.Journals[run.ID].Start
		retiredTheInstaller := start.Objects[layout.Policy()] == nil && len(layout.ForeignDaemonSets(start.Objects)) > 0
		if w.hasUnknownPolicy() && retiredTheInstaller {
			wanted.Origin = run.ID
		}
		if len(removed) > 0 && len(start.Specs) > 0 {
			wanted.Removals = append(slices.Clip(wanted.Removals), run.ID)
		}
	}
	mended.Wanted = wanted
	return mended, true
}
