package migrations

import (
	"maps"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// settling is how long the nodes get to agree after they have all changed their data plane.
const settling = 20 * time.Second

// switchover plans the steps on the replacement's own settings. Whatever turns a replacement on comes before the nodes,
// and whatever turns it off after them, so a run, a rollback and a restore share one order.
//
// Each method notes in now what its steps leave, so the order of the calls matters.
type switchover struct {
	*basis.Basis
	goal *goal.Goal
	r    *replacement.Replacement
	now  replacement.Values
	// selecting has the nodes that get our label in this run.
	selecting map[*facts.Node]bool
	// written has the controls that some step writes, as they were before the run.
	written replacement.Values
	// healthPorts names the Service of each healthCheckNodePort.
	healthPorts map[uint16]string
	// podOn has a pod of each node that has one, by which the others try their tunnels to it.
	podOn map[string]tasks.RemotePod
}

func newSwitchover(b *basis.Basis, g *goal.Goal) *switchover {
	s := &switchover{
		Basis:       b,
		goal:        g,
		r:           b.World.Replacement,
		now:         b.World.Replacement.Values(),
		selecting:   map[*facts.Node]bool{},
		written:     replacement.Values{},
		healthPorts: healthCheckPorts(b.World.Ways),
		podOn:       podOfEachNode(b.World),
	}
	for _, c := range g.Changes {
		if c.Selects() {
			s.selecting[c.Node] = true
		}
	}
	return s
}

// prepare comes before any proxy stops or starts.
func (s *switchover) prepare() steps {
	if !s.r.Has(replacement.Serve) {
		return nil
	}
	return slices.Concat(s.giveAddress(), s.enableEverywhere(), s.openOverride(), s.spareRules())
}

// finish comes after the last node, and so switches nothing off before every proxy has synced.
func (s *switchover) finish() steps {
	if !s.r.Has(replacement.Serve) {
		return s.returnHealthPorts(s.restoredNodes())
	}
	return slices.Concat(s.disable(), s.settle())
}

// set writes those controls of the roles that differ, or of all roles, with one write for each object.
func (s *switchover) set(to replacement.Values, why string, roles ...replacement.Role) (list steps) {
	var writes []tasks.Configure
	for _, c := range s.r.Controls(roles...) {
		key := c.Key()
		if s.now[key].Equal(to[key]) {
			continue
		}
		s.written[key] = c.Now
		c.Now = s.now[key] // as the earlier steps leave it
		s.now[key] = to[key]
		if len(writes) == 0 || writes[len(writes)-1].Controls[0].Ref != c.Ref {
			writes = append(writes, tasks.Configure{To: to})
		}
		last := &writes[len(writes)-1]
		last.Controls = append(last.Controls, c)
	}
	for _, write := range writes {
		list = append(list, step(write, why)...)
	}
	return list
}

// aside returns a copy in which to plan steps that are taken only after a failure, and so must not change now.
func (s *switchover) aside() *switchover {
	other := *s
	other.now = maps.Clone(s.now)
	return &other
}

// agents lists the nodes with an agent that the filter picks, control planes last. A node that is out of reach, and
// whose agent is not ready even now, would only hold up the rest.
func (s *switchover) agents(pick func(*facts.Node) bool) []string {
	var workers, controlPlanes []string
	for _, n := range s.World.Nodes {
		counts := n.Access != facts.Unread || s.r.Lacks(n.Name, replacement.Ready).Reason == ""
		switch {
		case s.r.Pod(n.Name).Name == "" || !counts || !pick(n):
		case n.ControlPlane:
			controlPlanes = append(controlPlanes, n.Name)
		default:
			workers = append(workers, n.Name)
		}
	}
	return slices.Concat(workers, controlPlanes)
}

func (s *switchover) lacking(want replacement.Want) func(*facts.Node) bool {
	return func(n *facts.Node) bool { return s.r.Lacks(n.Name, want).Reason != "" }
}

func everyNode(*facts.Node) bool { return true }

// await is a wait for the agents on the task's nodes, if it has any.
func (s *switchover) await(task tasks.Agents, why string) steps {
	task.Name = s.r.Name
	return when(len(task.Nodes) > 0, step(task, why))
}

// awaitOff waits until the agents have left Services to the proxies, and has those take each health port that
// comes free meanwhile.
func (s *switchover) awaitOff(nodes []string, why string) steps {
	task := tasks.Agents{Want: replacement.Off, Nodes: nodes, Restart: !s.r.RestartsItself(), ForcesSyncs: len(s.healthPorts) > 0}
	return s.await(task, why)
}

// seeThrough marks the steps that prove a write, and gives them what undoes it if they fail.
func seeThrough(proof, undo steps) steps {
	for i := range proof {
		proof[i].SeesThrough = true
		proof[i].Undo = undo
	}
	return proof
}

// giveAddress lets the agents start without kube-proxy. If they do not come up with the new address, it is taken back.
func (s *switchover) giveAddress() steps {
	if !s.goal.Switchover.Enables || !s.r.Has(replacement.Address) || s.r.ViaClusterIP() == "" {
		return nil
	}
	write := s.set(s.goal.Switchover.To, "without kube-proxy it could not start through the kubernetes Service", replacement.Address)
	nodes := s.agents(s.lacking(replacement.Direct))
	undo := slices.Concat(s.aside().set(s.goal.Switchover.Start, "the address does not work", replacement.Address),
		s.await(tasks.Agents{Want: replacement.Ready, Nodes: nodes, Restart: true}, "it must start as it did before"))
	restart := s.await(tasks.Agents{Want: replacement.Direct, Nodes: nodes, Restart: true}, "the address is read when a container starts")
	return slices.Concat(write, seeThrough(restart, undo))
}

// enableEverywhere is for Calico. With VXLAN, about half of all connections fail for as long as its nodes differ.
func (s *switchover) enableEverywhere() steps {
	if !s.goal.Switchover.Enables || s.r.Has(replacement.Override) {
		return nil
	}
	// An agent that serves already gives no sign of new options but its restart.
	reconfigures := s.r.On && !s.r.HasOptions(s.goal.Switchover.Options)
	write := s.set(s.goal.Switchover.To, "on all nodes at once; kube-proxy keeps its rules meanwhile",
		replacement.CleanUp, replacement.HealthPort, replacement.Behaviour, replacement.Serve)
	if len(write)+len(s.agents(s.lacking(replacement.Serving))) == 0 {
		return nil
	}
	nodes := s.agents(everyNode)
	why := "if it fails, it is switched off again"
	undo := s.aside().disableAgain(nodes)
	if len(undo) == 0 {
		why = "Services depend on it"
	}
	serving := tasks.Agents{Want: replacement.Serving, Nodes: nodes}
	if reconfigures {
		serving.Want = replacement.Reconfigured
		serving.Restart = true
	}
	// With no way back, to stop waiting or to detach the programs would help nobody.
	var guarded []string
	if len(undo) > 0 {
		serving.Guard = tasks.Verify{Losses: acceptedLosses(s.Basis), OnlyEssentials: true}
		guarded = nodes
	}
	proof := slices.Concat(s.await(serving, "its pods stay ready while it restarts"), s.mendTunnels(nodes, replacement.Serving),
		s.probeAfter(nodes, why), endLifelines(guarded, true))
	undo = slices.Concat(undo, endLifelines(guarded, false))
	// With nothing left to write, an earlier attempt has started lifelines already. New ones would forget if those have fired.
	start := when(len(write) > 0, s.startLifelines(guarded))
	return slices.Concat(s.probeBefore(nodes), s.noteTunnels(nodes), start, write, seeThrough(proof, undo))
}

// disableAgain undoes enableEverywhere, as long as every node still has its proxy.
func (s *switchover) disableAgain(nodes []string) steps {
	without := func(n *facts.Node) bool { return n.State == layout.None || n.Labels.Slot == layout.SlotOff }
	if slices.ContainsFunc(s.World.Nodes, without) || s.r.IsSet(s.goal.Switchover.Start, replacement.Serve) {
		return nil
	}
	const why = "kube-proxy still has its rules"
	return slices.Concat(s.set(s.goal.Switchover.Start, why, replacement.Serve), s.awaitOff(nodes, why), s.returnHealthPorts(nodes),
		s.mendTunnels(nodes, replacement.Off))
}

func (s *switchover) probeBefore(nodes []string) steps {
	check := tasks.ProbeBefore{PeersChange: true}
	return when(len(nodes) > 0, step(tasks.Everywhere{Check: check, Nodes: nodes}, "to know what works now"))
}

func (s *switchover) probeAfter(nodes []string, why string) steps {
	check := tasks.Verify{Losses: acceptedLosses(s.Basis)}
	return when(len(nodes) > 0, step(tasks.Everywhere{Check: check, Nodes: nodes, Patience: settling}, why))
}

// openOverride is for Cilium, which moves node by node (Documentation/configuration/per-node-config.rst).
func (s *switchover) openOverride() steps {
	if len(s.selecting) == 0 && !s.r.IsSet(s.goal.Switchover.To, replacement.Override) {
		return nil
	}
	to := maps.Clone(s.goal.Switchover.To)
	if !s.r.IsSet(to, replacement.Override) {
		s.r.SetOverride(to, s.goal.Switchover.Options) // it serves only during the run
	}
	return s.set(to, "it switches the replacement on for each node that gets our label", replacement.Override)
}

// spareRules comes before a proxy starts: under an agent that deletes its rules, it would look healthy and serve nothing.
func (s *switchover) spareRules() steps {
	var nodes []string
	for _, c := range s.goal.Changes {
		if c.Starts() {
			nodes = append(nodes, c.Node.Name)
		}
	}
	if len(nodes) == 0 || !s.r.On || !s.r.Has(replacement.CleanUp) {
		return nil
	}
	return s.stopCleanUp(nodes)
}

func (s *switchover) stopCleanUp(nodes []string) steps {
	spared := replacement.Values{}
	s.r.Set(spared, replacement.CleanUp)
	return append(s.set(spared, "it would delete the proxy's rules", replacement.CleanUp),
		step(tasks.Agents{Name: s.r.Name, Want: replacement.Harmless, Nodes: nodes, Restart: true}, "it reads that setting when it starts")...)
}

// disable leaves Services to the proxies. Felix's clean-up may return only in the same write as the switch, or in
// settle: any earlier, and it would delete the rules of the proxies that are about to take over.
func (s *switchover) disable() steps {
	if !s.goal.Switchover.Disables {
		return s.returnHealthPorts(s.restoredNodes())
	}
	const why = "every node that needs one has a synced proxy"
	roles := []replacement.Role{replacement.Serve}
	for _, c := range s.r.Controls(replacement.CleanUp, replacement.HealthPort, replacement.Behaviour, replacement.Override) {
		if c.Role == replacement.Override || c.Ref == s.r.Controls(replacement.Serve)[0].Ref {
			roles = append(roles, c.Role)
		}
	}
	switched := s.r.IsSet(s.now, replacement.Serve)
	hasProxy := func(n *facts.Node) bool { return n.Managed() && !s.goal.LacksProxy(n) }
	nodes := s.agents(func(n *facts.Node) bool { return hasProxy(n) && (switched || selected(n) || s.r.Serves(n.Name)) })
	takers := nodes
	if s.Earlier != nil {
		takers = s.agents(hasProxy) // an attempt may have been killed after the agents let go of the ports
	}
	// A run that was killed in enableEverywhere has left its lifelines.
	strays := when(!s.r.Has(replacement.Override), endLifelines(s.agents(hasProxy), false))
	write := s.set(s.goal.Switchover.To, why, roles...)
	proof := slices.Concat(s.unselect(), s.awaitOff(nodes, why), strays, s.returnHealthPorts(takers), s.mendTunnels(nodes, replacement.Off),
		s.probeAfter(nodes, "kube-proxy must carry what worked"))
	if len(write) > 0 {
		proof = seeThrough(proof, nil)
	}
	return slices.Concat(s.probeBefore(nodes), s.noteTunnels(nodes), write, proof)
}

// settle moves the settings to where they last, and takes away what only the move needed.
func (s *switchover) settle() steps {
	const why = "the move is over"
	return slices.Concat(
		s.set(s.goal.Switchover.To, "nodes that join or restart need it too", replacement.HealthPort, replacement.Behaviour, replacement.Serve),
		s.set(s.goal.Switchover.To, why), when(!s.goal.Switchover.Disables, s.unselect()))
}

// unselect takes our label from the nodes that no Override is to select.
func (s *switchover) unselect() steps {
	var nodes []string
	for _, n := range s.World.Nodes {
		keeps := s.r.IsSet(s.goal.Switchover.To, replacement.Override) && !s.goal.Nodes[n.UID].State.Runs()
		if !keeps && (selected(n) || s.selecting[n]) {
			nodes = append(nodes, n.Name)
		}
	}
	return when(len(nodes) > 0, step(tasks.Select{Nodes: nodes}, "it has done its work"))
}

func selected(n *facts.Node) bool { return n.Object.Labels[replacement.Label] != "" }

// journalled is what a rollback needs: the present value of each control that the run may write.
func (s *switchover) journalled() replacement.Values {
	if s.goal.Switchover.Drives() {
		return s.r.Values()
	}
	return s.written
}
