package advice

import (
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/planner"
	"github.com/kpmigrate/kpmigrate/internal/decide/preflight"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// GoOn is the purpose of the command that continues an unfinished run.
const GoOn = "go on"

// fresh is the age up to which a run is the likely cause of a broken proxy that it started. Later a restart comes first.
const fresh = 24 * time.Hour

// Onward is the run that does all it can: it leaves out the hosts that would have it refused.
func (s Situation) Onward(args ...string) string {
	blocked := s.Plan.Findings.RefusedHosts()
	for _, host := range s.Plan.Findings.HostsOf(preflight.CodeRemovalImplied) {
		blocked[host] = true
	}
	var leftOut []string
	othersHaveWork := false
	for _, n := range s.Plan.Nodes {
		// A node without a shell has no host of its own that a limit could name.
		if blocked[n.Node.DisplayName()] && !n.Node.APIOnly() {
			leftOut = append(leftOut, n.Node.DisplayName())
		} else if len(n.Steps()) > 0 {
			othersHaveWork = true
		}
	}
	if !othersHaveWork {
		leftOut = nil
	}
	return s.Commands.Scoped("run", args, leftOut...)
}

// unlessRefused drops the plain run if it could do nothing but repeat its refusal, which says what to do.
func (s Situation) unlessRefused(fixes ...finding.Fix) []finding.Fix {
	refusals := s.Plan.Findings.Refusals()
	onward := s.Onward()
	aboutCluster := slices.ContainsFunc(refusals, func(f finding.Finding) bool { return len(f.Hosts) == 0 })
	leavesHostsOut := onward != s.Commands.Scoped("run", nil)
	if len(refusals) == 0 || leavesHostsOut && !aboutCluster {
		return fixes
	}
	return slices.DeleteFunc(fixes, func(fix finding.Fix) bool { return fix.Command == onward })
}

// back is the rollback to the start of a run, if its plan holds and leaves no node worse off.
func (s Situation) back(target *record.Run) []finding.Fix {
	if target == nil {
		return nil
	}
	var r request.Request
	if !s.world().Blind {
		undo := planner.ForRollback(s.world(), r, target).Plan
		if undo.Refused() {
			// The way back is to a version that ran before, which is better than no proxy.
			r.Allow = []string{request.TrapSkew}
			undo = planner.ForRollback(s.world(), r, target).Plan
		}
		if undo.Refused() || undo.Complete && len(undo.Unhealthy()) > 0 {
			return nil
		}
	}
	return []finding.Fix{{Purpose: "undo run " + target.ID, Command: s.Commands.Scoped("rollback", append(r.Args(), target.ID))}}
}

// Ways is the one place that decides the next command after a run has failed or a node has broken. The best comes
// first. again is the run that goes on.
func (s Situation) Ways(again string) []finding.Fix {
	w := s.world()
	run := func(purpose string) []finding.Fix { return []finding.Fix{{Purpose: purpose, Command: again}} }
	open := w.Record.Unfinished()
	suspect := planner.LastToChangeBrokenNode(w)
	target, _ := planner.RollbackTarget(w, "") // without an ID there is no error
	anyBroken := len(w.UnsoundHosts()) > 0
	rollingBack := open != nil && open.Outcome == record.RollingBack
	switch {
	case rollingBack && w.Lost[open.ID] != nil:
		return run("settle the nodes without its start state")
	case rollingBack:
		finish := finding.Fix{Purpose: "finish the rollback", Command: s.Commands.Scoped("rollback", []string{open.ID})}
		if anyBroken && s.back(open) == nil {
			return append(run("repair"), finish)
		}
		return []finding.Fix{finish}
	case open != nil && suspect != nil && open.Outcome == record.Failed:
		return slices.Concat(s.back(target), run("try again"))
	case open != nil:
		return slices.Concat(run(GoOn), s.back(target))
	case suspect != nil && w.Now.Sub(suspect.Started) < fresh:
		return slices.Concat(s.back(w.Record.ChangeOf(suspect)), run("restart the proxy"))
	case suspect != nil:
		return slices.Concat(run("restart the proxy"), s.back(w.Record.ChangeOf(suspect)))
	case anyBroken:
		return run("repair")
	}
	return nil
}

// trouble is the advice on broken nodes and on an unfinished run, which are one thing to decide.
func (s Situation) trouble() finding.List {
	w := s.world()
	hosts := w.UnsoundHosts()
	open := w.Record.Unfinished()
	suspect := planner.LastToChangeBrokenNode(w)
	code := finding.Code("node-broken")
	var parts []string
	switch {
	case suspect != nil && suspect.Outcome == record.Succeeded:
		parts = append(parts, "is broken, and was healthy at the end of "+suspect.Title()+", which changed it last")
	case suspect != nil:
		parts = append(parts, "is broken, and was last changed by "+suspect.Title())
	case len(hosts) > 0:
		parts = append(parts, "needs repair")
	case open != nil:
		code = "run-unfinished"
	default:
		return nil
	}
	fixes := s.unlessRefused(s.Ways(s.Onward())...)
	if open != nil {
		parts = append(parts, s.describeUnfinished(open))
	}
	// All that is left to do is on dead nodes, and no command can hasten their return.
	if open != nil && len(hosts) == 0 && s.Plan.Idle() && s.Plan.Findings.Has(preflight.CodeNotReady) {
		parts = append(parts, "it can end once the nodes that are not ready are back, or deleted")
		fixes = nil
	}
	// There is nothing to go on to, and what the run prepared is all that is left of it.
	if open != nil && open.ChangedNothing && len(hosts) == 0 && !s.Goal.Swaps() {
		if back := s.back(open); back != nil {
			fixes = []finding.Fix{{Purpose: "clear away what it prepared", Command: back[0].Command}}
		}
	}
	return advise(code, hosts, strings.Join(parts, "; "), fixes...)
}

func (s Situation) describeUnfinished(open *record.Run) string {
	how := map[record.Outcome]string{
		record.Running:     "was killed, or has lost the API",
		record.Failed:      "failed",
		record.Stopped:     "was stopped",
		record.Partial:     "has not reached every node",
		record.RollingBack: "is partly rolled back",
	}
	text := open.Title() + " " + how[open.Outcome]
	switch {
	case open.ChangedNothing:
		text += ", and left every proxy as it was"
	case s.Remembered != "":
		text += ", and goes on with " + s.Remembered
	}
	return text
}
