package migrations

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// Steps finds the steps from the present to a goal, and writes the journal that can undo them. doc.go has their order.
func Steps(b *basis.Basis, g *goal.Goal) plan.Work {
	shared := newShared(b, g)
	switchover := newSwitchover(b, g)
	work := plan.Work{Trials: map[string]kube.Object{}, Coverage: coverage(g)}
	work.Prepare = slices.Concat(switchover.prepare(), shared.prepare())

	journal := record.NewJournal(b.World.Record.Wanted)
	for _, c := range g.Changes {
		m := move{Change: c, switchover: switchover}
		node := m.planNode(shared)
		work.Nodes = append(work.Nodes, node)
		work.Removes = work.Removes || m.stopsProxyForGood()
		m.addTrials(work.Trials)
		if len(node.Steps()) > 0 {
			addToJournal(journal, c)
		}
	}

	// Nothing is taken away while a node that may need it is out of reach.
	if g.Complete {
		hasOtherWork := len(work.Prepare)+len(journal.Start.Nodes) > 0 || g.Record.Needed || b.Request.HandBack
		finish := shared.finish()
		if hasOtherWork || !onlyDeletesOurConfigMaps(finish) {
			work.Finish = finish
		}
		work.Finish = slices.DeleteFunc(append(work.Finish, switchover.finish()...), shared.isEcho)
	}

	journal.Start.Objects = b.World.Objects
	journal.Start.Switches = b.World.Switches
	journal.Objects = shared.written
	journal.Replacement = switchover.journalled()
	work.Journal = b.Earlier.Then(journal)
	return work
}

// move is a change on its way through a runbook.
type move struct {
	goal.Change
	switchover  *switchover
	labels      layout.Labels // when the node's turn comes
	between     layout.Labels // from the old proxy's end to the new one's start
	secret      string        // of the token that it gives the node, if any
	puttingBack bool          // it undoes a failed handover, and so assumes nothing of the node
}

// planNode lists a node's steps. Only its Phases run in its turn: Early comes before the cluster's first step, and Late
// after its last.
func (m *move) planNode(shared *shared) *plan.NodePlan {
	n := &plan.NodePlan{Node: m.Node, To: m.To.State, Source: m.Wish.Source, Swaps: m.Swaps}
	if m.Node.Access == facts.Unread || m.Node.LeftAlone() {
		return n
	}
	// The order matters. The first call sets m.labels and m.Safe's label, the second reads m.labels and sets m.To's
	// label, and the runbook is made from all three.
	n.Early = slices.Concat(m.decideEarlyLabels(shared), m.makeManifestDir(), m.deleteStrayWitness())
	n.Late = slices.Concat(m.decideLateLabels(shared), m.updateAddons())
	m.between = m.labels
	if m.Swaps && m.From.State != layout.None {
		m.between = layout.Labels{Slot: layout.SlotOff}
	}
	if len(m.StaticProxies()) > 0 {
		m.secret = m.TokenSecret()
	}
	n.Phases = choose(m.Change)(*m)
	if last := m.settleUnit(); len(last) > 0 {
		n.Phases = append(n.Phases, settled(last))
	}
	n.Restarts = m.RestartsUnit()
	n.Leads = m.RestartsUnit() && !m.To.Unit.Agent
	m.describe(n)
	return n
}

// describe adds what the operator reads of a node's change.
func (m move) describe(n *plan.NodePlan) {
	if m.Reconfigures() {
		n.Specs = [2]*proxy.Spec{new(m.Specs[m.Safe.Spec]), new(m.Specs[m.To.Spec])}
		n.Differences = m.Diff(m.Safe.Spec, m.To.Spec)
	}
	n.RestartReason = m.Wish.RestartReason
	if n.RestartReason != "" {
		n.Differences = append(slices.Clip(n.Differences), n.RestartReason)
	}
	for _, count := range m.Leftovers().Counts {
		n.Leftovers = append(n.Leftovers, count.String())
	}
}

func (m move) stopsProxyForGood() bool {
	if !m.Node.Managed() || !m.Removes() {
		return false
	}
	return len(m.Node.Seen.Proxies.Processes) > 0 || m.From.Unit.HasProxy()
}

// addToJournal notes how a node is now, and which manifests the run may write there.
func addToJournal(journal *record.Journal, c goal.Change) {
	journal.Start.Nodes[c.Node.UID] = c.From
	for _, id := range append(c.From.OwnSpecs(), c.From.Spec) {
		if spec, known := c.Specs[id]; known {
			journal.Start.Specs[id] = spec
		}
	}
	for _, manifest := range slices.Concat(c.To.Manifests, c.Fallback) {
		journal.Files[manifest.Digest()] = true
	}
}

// onlyDeletesOurConfigMaps recognises the work left when an upgrade has replaced adopted pods: nothing mounts their
// pool's ConfigMap any more. That is no drift, so the deletion waits for a run that has other work.
func onlyDeletesOurConfigMaps(list steps) bool {
	for _, step := range list {
		object, _ := step.Task.(tasks.Object)
		if object.Ref.Kind != kube.ConfigMaps || object.After != nil || !layout.Ours(object.Before) {
			return false
		}
	}
	return true
}
