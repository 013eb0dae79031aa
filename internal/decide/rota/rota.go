// Package rota chooses the nodes that a scheduled run reads. Reading a node takes a privileged pod, which is too much
// to ask of every node every quarter of an hour. So the nodes are sorted into classes that look alike in the API and in
// the inventory, and a few of each class take their turn. The planner then judges those, and through them their class.
package rota

import (
	"fmt"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// There are so many turns, each so long. On the default schedule every node is thus read within twelve hours. The
// number is a prime, so that an hourly or a daily job also comes to every turn.
const (
	turns      = 47
	turnLength = 15 * time.Minute
)

// Rota is the hosts that are reached through pods, by class.
type Rota struct {
	classes [][]string // of host names
	turn    int
	// needsAll is set where the API alone shows work for which every Node must be accounted for.
	needsAll bool
}

// New sorts the hosts. w is the cluster as the API alone shows it.
func New(w *facts.World, hosts []inventory.Host) Rota {
	byNode := map[string]inventory.Host{}
	for _, host := range hosts {
		if host.Login.Pod {
			byNode[host.NodeName] = host
		}
	}
	r := Rota{turn: int(w.Now.Unix() / int64(turnLength.Seconds()) % turns), needsAll: installerIsInTheWay(w)}
	if open := w.Record.Unfinished(); open != nil && open.Scheduled() {
		r.needsAll = true
	}
	recorded := w.Record.Wanted.States(w.Names())
	positions := map[string]int{}
	for _, n := range w.Nodes {
		host, known := byNode[n.Name]
		if !known {
			continue
		}
		class := fmt.Sprintln(looksOf(n), wishesOf(host), recorded[n.Name], w.Record.Wanted.Behind[n.Name])
		if _, seen := positions[class]; !seen {
			positions[class] = len(r.classes)
			r.classes = append(r.classes, nil)
		}
		r.classes[positions[class]] = append(r.classes[positions[class]], host.Name)
	}
	return r
}

// installerIsInTheWay holds when the installer's DaemonSet has come back, or shares the cluster with proxies of ours
// that are no operator's canaries.
func installerIsInTheWay(w *facts.World) bool {
	labelled := slices.ContainsFunc(w.Nodes, func(n *facts.Node) bool { return n.Labels.Slot != "" })
	lastingMix := labelled && len(w.Record.Canaries()) == 0
	return len(layout.Active(w.Objects)) > 0 && (w.Record.Wanted.Origin != "" || lastingMix)
}

// looksOf is the same for two nodes of which the API says the same, as far as a plan goes by that.
func looksOf(n *facts.Node) string {
	looks := fmt.Sprintln(n.State, n.Spec, n.Labels, n.ServedBy, n.Unpinned, n.SpareSlot, len(n.Tokens),
		n.KubeletVersion(), n.Cordoned(), n.PassedOver(), n.LeftAlone(), n.Verdict.Healthy())
	for _, pod := range n.Pods {
		looks += fmt.Sprintln(pod.Owner, pod.Mirror, pod.Image, pod.Ready, pod.Leaving)
	}
	return looks
}

func wishesOf(host inventory.Host) string {
	wishes := fmt.Sprintln(host.State.Value, host.Mode.Value, host.Version.Value, string(host.Config))
	for _, patch := range host.Patches {
		wishes += string(patch.JSON)
	}
	return wishes
}

// Sample is the hosts to read first: those whose turn it is, and at least one of each class.
func (r Rota) Sample() map[string]bool {
	sample := map[string]bool{}
	for _, class := range r.classes {
		members := r.onTurn(class)
		if r.needsAll {
			members = class
		}
		for _, name := range members {
			sample[name] = true
		}
	}
	return sample
}

func (r Rota) onTurn(class []string) []string {
	var members []string
	for i := r.turn % min(len(class), turns); i < len(class); i += turns {
		members = append(members, class[i])
	}
	return members
}

// Widened is the hosts that the run is for, given the plan for the Sample:
//
//   - All of them, if shared objects change. Only a run that has read every Node may take one away, or finish with one.
//   - Otherwise also the rest of each class whose sampled hosts all need work. Where some need none, the cause is on the
//     host and not in the class, and the others will have their turns.
func (r Rota) Widened(planned *plan.Plan) map[string]bool {
	changesShared := plan.Changes(slices.Concat(planned.Prepare, planned.Finish)) > 0
	needsWork := planned.Findings.RefusedHosts()
	for _, n := range planned.Nodes {
		if plan.Changes(n.Steps()) > 0 {
			needsWork[n.Node.DisplayName()] = true
		}
	}
	hosts := r.Sample()
	for _, class := range r.classes {
		oneIsFine := slices.ContainsFunc(r.onTurn(class), func(name string) bool { return !needsWork[name] })
		if oneIsFine && !changesShared {
			continue
		}
		for _, name := range class {
			hosts[name] = true
		}
	}
	return hosts
}
