package usecase

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

// fresh is the age up to which a run is the likely cause of a broken proxy that it started. Later a restart comes first.
const fresh = 24 * time.Hour

// situation is all that advice goes by.
type situation struct {
	*Session
	world   *facts.World
	request *Request   // of a plain run, with what an unfinished one remembers
	planned *plan.Plan // what that would do
}

// way is a command that leads out of a situation.
type way struct{ purpose, command string }

func (s *Session) survey(ctx context.Context) (*situation, error) {
	r, err := s.goOn(ctx, Request{})
	if err != nil {
		return nil, err
	}
	w, err := s.load(ctx, facts.Source{Cleans: r.MayClean, Needs: func(w *facts.World) facts.Needs {
		needs := goal.NeedsOf(w, r.Options)
		if hosts, _ := wantedBack(w, true); len(hosts) > 0 {
			needs.Journals = w.Record.Wanted.Removals
		}
		if w.Record.Unfinished() != nil || slices.ContainsFunc(w.Nodes, broken) {
			undo := undoNeeds(w, "")
			needs.Undo, needs.APIServers = undo.Undo, needs.APIServers || undo.APIServers
		}
		return needs
	}})
	if err != nil {
		return nil, err
	}
	return &situation{s, w, r, s.planRun(ctx, w, r)}, nil
}

// scoped spells a command for the same hosts, but those left out.
func (s *Session) scoped(name string, args []string, leftOut ...string) string {
	const most = 20
	limit := s.Limit
	if len(leftOut) > 0 && len(leftOut) <= most {
		limit = cmp.Or(limit, "all") + ",!" + strings.Join(leftOut, ",!")
	}
	if len(s.Hosts) == 0 {
		args = append(args, "-i", "INVENTORY")
	} else if limit != "" {
		args = append(args, "--limit", limit)
	}
	return s.Command(name, args...)
}

// onward is the run that does all it can: it leaves out the hosts that would have it refused.
func (s *situation) onward(args ...string) string {
	refused, implied := refusedHosts(s.planned), impliedRemovals(s.world, s.request, s.planned)
	var leftOut []string
	others := false
	for _, n := range s.planned.Nodes {
		if host := n.Node.DisplayName(); (refused[host] || slices.Contains(implied, host)) && !n.Node.APIOnly() {
			leftOut = append(leftOut, host)
		} else {
			others = others || len(n.Steps()) > 0
		}
	}
	if !others {
		leftOut = nil
	}
	command := s.scoped("run", args, leftOut...)
	if s.request.lacksHook {
		command += "  # and your --node-hook"
	}
	if s.request.lacksVerify {
		command += "  # and your --verify"
	}
	return command
}

// unlessRefused drops the plain run if it could do nothing but repeat its refusal, which says what to do.
func (s *situation) unlessRefused(ways []way) []way {
	general := slices.ContainsFunc(s.planned.Findings, func(f plan.Finding) bool { return f.Level == plan.Refusal && len(f.Hosts) == 0 })
	if whole := s.scoped("run", nil); general || s.planned.Refused() && s.onward() == whole {
		return slices.DeleteFunc(ways, func(w way) bool { return w.command == s.onward() })
	}
	return ways
}

// back is the rollback to the start of a run, if its plan holds and leaves no node worse off.
func (s *situation) back(target *record.Run) []way {
	if target == nil {
		return nil
	}
	var options request.Request
	if !s.world.Blind {
		undo := planUndo(s.world, options, target)
		if undo.Refused() {
			// The way back is to a version that ran before, which is better than no proxy.
			options.Allow = []string{request.TrapSkew}
			undo = planUndo(s.world, options, target)
		}
		if undo.Refused() || undo.Complete && len(undo.Unhealthy()) > 0 {
			return nil
		}
	}
	return []way{{"undo run " + target.ID, s.scoped("rollback", append(options.Args(), target.ID))}}
}

// ways is the one place that decides the next command after a run has failed or a node has broken. The best comes
// first. again is the run that goes on.
func (s *situation) ways(again string) []way {
	open, harm := s.world.Record.Unfinished(), culprit(s.world)
	target, _ := undoTarget(s.world, "") // without an ID there is no error
	anyBroken := len(brokenHosts(s.world)) > 0
	switch {
	case open != nil && open.Outcome == record.RollingBack && s.world.Lost[open.ID] != nil:
		return []way{{"settle the nodes without its start state", again}}
	case open != nil && open.Outcome == record.RollingBack:
		finish := way{"finish the rollback", s.scoped("rollback", []string{open.ID})}
		if anyBroken && s.back(open) == nil {
			return []way{{"repair", again}, finish}
		}
		return []way{finish}
	case open != nil && harm != nil && open.Outcome == record.Failed:
		return append(s.back(target), way{"try again", again})
	case open != nil:
		return append([]way{{"go on", again}}, s.back(target)...)
	case harm != nil && s.world.Now.Sub(harm.Started) < fresh:
		return append(s.back(s.world.Record.ChangeOf(harm)), way{"restart the proxy", again})
	case harm != nil:
		return append([]way{{"restart the proxy", again}}, s.back(s.world.Record.ChangeOf(harm))...)
	case anyBroken:
		return []way{{"repair", again}}
	}
	return nil
}

func advice(text string, hosts []string, ways ...way) report.Advice {
	a := report.Advice{Finding: plan.Finding{Level: plan.Warning, Hosts: hosts, Text: text}}
	for _, way := range ways {
		a.Commands = append(a.Commands, way.command)
	}
	if len(ways) > 1 {
		a.Text += fmt.Sprintf(". Either %s, or %s:", ways[0].purpose, ways[1].purpose)
	} else if len(ways) == 1 && ways[0].purpose != "" {
		a.Text += ". To " + ways[0].purpose + ":"
	}
	return a
}

// trouble is the advice on broken nodes and on an unfinished run, which is one thing to decide.
func (s *situation) trouble() []report.Advice {
	var parts []string
	hosts := brokenHosts(s.world)
	if harm := culprit(s.world); harm != nil && s.world.Now.Sub(harm.Started) < fresh {
		parts = append(parts, "broken since "+report.RunTitle(*harm))
	} else if harm != nil {
		parts = append(parts, "broken, and last changed by "+report.RunTitle(*harm))
	} else if len(hosts) > 0 {
		parts = append(parts, "needs repair")
	}
	ways := s.unlessRefused(s.ways(s.onward()))
	if open := s.world.Record.Unfinished(); open != nil {
		parts = append(parts, unfinished(open, s.request))
		// There is nothing to go on to, and what it prepared is all that is left of it.
		if back := s.back(open); open.ChangedNothing && len(hosts) == 0 && back != nil && !s.swaps() {
			ways = []way{{"clear away what it prepared", back[0].command}}
		}
	}
	if len(parts) == 0 {
		return nil
	}
	return []report.Advice{advice(strings.Join(parts, "; "), hosts, ways...)}
}

func (s *situation) swaps() bool {
	return slices.ContainsFunc(s.planned.Nodes, func(n *plan.NodePlan) bool { return n.Swaps })
}

func unfinished(open *record.Run, r *Request) string {
	how := map[record.Outcome]string{
		record.Running: "is under way, or was killed", record.Failed: "failed", record.Stopped: "was stopped",
		record.Partial: "has not reached every node", record.RollingBack: "is partly rolled back",
	}
	text := report.RunTitle(*open) + " " + how[open.Outcome]
	if open.ChangedNothing {
		text += ", and left every proxy as it was"
	} else if r.goingOn != "" {
		text += ", and goes on with " + spell(r.Options, r.inherited)
	}
	return text
}
