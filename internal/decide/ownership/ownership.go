// Package ownership decides who looks after kube-proxy once a run has ended, the installer or we, and how the cluster
// gets from one to the other.
//
// The installer keeps the proxy whenever it can hold what the nodes are to run, since its upgrades then keep the proxy
// current with no run of ours. It cannot hold a mix of forms, a patch or a pinned version: `kubeadm upgrade` replaces
// its DaemonSet whole (kubeadm, app/phases/addons/proxy), and would start its own proxy on every node.
//
// There are two stages. FitOf asks whether the installer can hold the wishes. When the nodes have their places, Decide
// picks a move from the table below and derives the objects that it leaves.
package ownership

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// State says who looks after the proxy.
type State string

// The states.
const (
	// Installer: the proxies are the installer's own arrangement, and nothing of ours holds it back.
	Installer State = "installer"
	// Gated: the installer is still in charge, but our labels or shadow manifests keep its proxy off some nodes. An
	// upgrade overwrites the gate on its DaemonSet, so there this state is for a change that is under way.
	Gated State = "gated"
	// Retired: the installer's DaemonSet is gone, its switch is set, and a policy refuses its pods if it returns.
	Retired State = "retired"
)

// Move is what a run does about the owner.
type Move string

// The moves.
const (
	// Leave: nothing that the run leaves needs protection from an upgrade.
	Leave Move = "leave"
	// Keep: the installer's DaemonSet is to serve every node, so our gate, policy and default DaemonSet go.
	Keep Move = "keep"
	// Transit: as Keep, but the installer's own proxy changes, say to nftables mode. Its one ConfigMap cannot be tried on
	// a canary, so each node first moves to a pool of ours with the new settings. Then the ConfigMap is written, and the
	// installer's DaemonSet is made anew and adopts the pool's pods, so that none restarts a second time.
	Transit Move = "transit"
	// Gate: the result needs protection, but the installer cannot be retired yet, as when some Nodes were not read
	// or a canary's change is not finished.
	Gate Move = "gate"
	// Hide: the installer has no DaemonSet to retire. It writes static pods, as kops does, and shadow manifests hide them.
	Hide Move = "hide"
	// Retire: we take the proxy over, or see to it that the installer stays retired.
	Retire Move = "retire"
	// Restore: a rollback returns to the owner that its journal shows.
	Restore Move = "restore"
)

const (
	takenOver  = "The installer no longer manages kube-proxy: its upgrades neither change nor start a proxy."
	handedBack = "The installer manages kube-proxy again, and its upgrades replace it."

	onlyTheGate = "only a gate keeps the installer's DaemonSet off the nodes that have moved, " +
		"and an upgrade of the cluster would undo that and start a second proxy there"
	partlyBack = "the proxy may be partly back with the installer, and some pods may have no DaemonSet that would replace them"
)

// transition is one row of the table.
type transition struct {
	from []State
	move Move
	to   State
	// effect tells the operator of a change of owner.
	effect string
	// afterKill is what holds if the run stops half way. Every proxy that ran keeps running, and the next run goes on:
	// basis/orphans.go covers a kill between the end of one DaemonSet and the start of the next.
	afterKill string
}

func table() []transition {
	notRetired := []State{Installer, Gated}
	retired := []State{Retired}
	return []transition{
		{from: notRetired, move: Leave, to: Installer},
		{from: notRetired, move: Keep, to: Installer},
		{from: notRetired, move: Transit, to: Installer, afterKill: onlyTheGate},
		{from: notRetired, move: Gate, to: Gated, afterKill: onlyTheGate},
		{from: notRetired, move: Hide, to: Gated},
		// The record says Retired from before the first step, so after a kill the next run is Retire from Retired.
		{from: notRetired, move: Retire, to: Retired, effect: takenOver, afterKill: onlyTheGate},

		{from: retired, move: Leave, to: Retired},
		{from: retired, move: Keep, to: Installer, effect: handedBack, afterKill: partlyBack},
		{from: retired, move: Transit, to: Installer, effect: handedBack, afterKill: partlyBack},
		{from: retired, move: Gate, to: Retired},
		{from: retired, move: Retire, to: Retired},
	}
}

// Decision is the result of the stage.
type Decision struct {
	From, To State
	Move     Move
	// Effect and AfterKill are sentences for the operator, from the table. Either may be empty.
	Effect, AfterKill string
	// Obstacle says why the installer cannot hold the result. It is empty if it can.
	Obstacle string
	// CouldHandBack is set when the installer could hold the proxy, and we keep it because nobody has asked otherwise.
	CouldHandBack bool
	// AwaitsCanary is set when the nodes differ only because a change under --limit is not finished. That is no reason to
	// take the proxy from the installer.
	AwaitsCanary bool
	// TransitSpec is the proxy of the pool that the nodes pass through in the move Transit.
	TransitSpec string

	// Layout is the nodes as they were placed, with the objects, switches and labels that the move leaves.
	Layout   layout.Layout
	Record   record.Update
	Findings finding.List
}

// InstallerKeeps reports whether the installer's DaemonSet serves every node in the end.
func (d Decision) InstallerKeeps() bool { return d.Move == Keep || d.Move == Transit }

// HoldsInstallerBack reports whether the run leaves something that the installer's proxy must not come back to.
func (d Decision) HoldsInstallerBack() bool {
	return d.Move == Gate || d.Move == Hide || d.Move == Retire
}

// StateOf is the state of a cluster whose record and nodes are these.
func StateOf(wanted record.Wanted, nodes map[types.UID]layout.Node) State {
	switch {
	case wanted.Origin != "":
		return Retired
	case layout.AnyLabelled(nodes):
		return Gated
	}
	return Installer
}

// Decide picks the move for the nodes as they are placed.
func Decide(b *basis.Basis, wishes wish.Wishes, fit Fit, placed layout.Layout) Decision {
	s := &endState{Basis: b, wishes: wishes, end: basis.Copy(placed)}
	d := Decision{
		From:          StateOf(b.World.Record.Wanted, b.World.Layout().Nodes),
		Obstacle:      fit.Obstacle,
		CouldHandBack: fit.Obstacle == "" && !fit.InstallerKeeps && !wish.HasFlaggedSettings(b.World.Record.Wanted),
	}
	if fit.InstallerKeeps {
		d.TransitSpec = s.transitSpec(fit)
	}
	d.AwaitsCanary = d.From != Retired && !fit.NeverFits && s.leavesChangeUnfinished()
	awaitsNode := d.From != Retired && !fit.NeverFits && s.passesOverLabelledNode()
	d.Move = s.chooseMove(fit, d.TransitSpec, d.AwaitsCanary || awaitsNode)
	for _, row := range table() {
		if row.move == d.Move && slices.Contains(row.from, d.From) {
			d.To = row.to
			d.Effect = row.effect
			d.AfterKill = row.afterKill
		}
	}
	switch d.Move {
	case Retire:
		s.refuseInstaller(s.replaceInstaller())
	case Hide:
		s.replaceInstaller()
	default:
		s.gateInstaller()
	}
	d.Layout = s.end
	d.Record = recordAfter(d, b, wishes.Record)
	d.Findings = s.findings
	return d
}

// OfRollback describes a rollback that leaves the record as end says. Its objects come from the journal.
func OfRollback(b *basis.Basis, end record.Wanted, nodes map[types.UID]layout.Node) Decision {
	d := Decision{From: StateOf(b.World.Record.Wanted, b.World.Layout().Nodes), To: StateOf(end, nodes), Move: Restore}
	switch {
	case d.From != Retired && d.To == Retired:
		d.Effect = takenOver
	case d.From == Retired && d.To != Retired:
		d.Effect = handedBack
	}
	return d
}

// endState is the layout that a move leaves, while it is being worked out.
type endState struct {
	*basis.Basis
	wishes   wish.Wishes
	end      layout.Layout
	findings finding.List
}

func (s *endState) chooseMove(fit Fit, transitSpec string, differsForNow bool) Move {
	mustOutlastUpgrades := layout.AnyLabelled(s.end.Nodes) || s.wishes.Record.Ahead.Owned || s.wishes.RemovesEverywhere()
	switch {
	case transitSpec != "":
		return Transit
	case fit.InstallerKeeps:
		return Keep
	case !mustOutlastUpgrades:
		return Leave
	case !s.canRetire(), differsForNow, s.Request.KeepsOwner && s.World.Record.Wanted.Origin == "":
		return Gate
	case !s.installerMakesDaemonSet() && !s.wishes.RemovesEverywhere():
		return Hide
	}
	return Retire
}

func (s *endState) leavesChangeUnfinished() bool {
	stays := func(begun basis.Begun) bool { return begun.StaysIn(s.end) }
	return s.installerMakesDaemonSet() && slices.ContainsFunc(s.Begun(), stays)
}

// passesOverLabelledNode holds while a node that a run has moved is not ready, as when a canary has died. Only its return
// shows whether the installer can have it back.
func (s *endState) passesOverLabelledNode() bool {
	awaited := func(n *facts.Node) bool { return n.PassedOver() && n.Labels.Slot != "" }
	return s.installerMakesDaemonSet() && slices.ContainsFunc(s.World.Nodes, awaited)
}

// transitSpec is the installer's proxy if the nodes must reach it by way of a pool, and otherwise empty.
func (s *endState) transitSpec(fit Fit) string {
	daemons := layout.Active(fit.Objects)
	if len(daemons) != 1 || !daemons[0].NeedsGate() {
		return ""
	}
	target := s.SpecOf(daemons[0], fit.Objects)
	changesUnder := func(n *facts.Node) bool { return n.OnDefault() && n.Spec != "" && n.Spec != target }
	if fit.Rewritten && slices.ContainsFunc(s.World.Nodes, changesUnder) {
		return target
	}
	// A canary or a killed run has made the pool already. A retired installer serves no node, so there the nodes go to
	// it directly, and nothing of ours is left.
	pool := s.World.Daemons[layout.Pool(layout.PoolName(target))]
	begun := pool != nil && pool.SpecID == target && pool.Adoptable()
	if begun && s.World.Record.Wanted.Origin == "" {
		return target
	}
	return ""
}

// recordAfter adds the owner to what the wishes have the record say.
func recordAfter(d Decision, b *basis.Basis, update record.Update) record.Update {
	switch {
	case d.InstallerKeeps():
		update.Needed = update.Needed || b.World.Record.Wanted.Owned
		update.Ahead.Owned = false
		update.AtEnd.Owned = false
		update.AtEnd.Origin = "" // until the end, a retry needs the origin's copy of the installer's objects
	case d.Move == Retire:
		update.Ahead.Origin = cmp.Or(update.Ahead.Origin, b.RunID)
		update.AtEnd.Origin = update.Ahead.Origin
	}
	return update
}
