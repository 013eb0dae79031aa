package usecase

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/decide/advice"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

const byHand = `Until the API is back, proxies that run keep their rules. On a node without one:
  ls /var/lib/kpmigrate/backup/v1/*/    # an installer's manifest, if we removed one
  ls /var/lib/kpmigrate/proxy/*/        # manifest.yaml is our static pod
Copying either into the kubelet's manifest directory starts a proxy. Then repeat this command.`

// shortfall says why a command whose every step succeeded has still not left every node in scope healthy.
func (s *Session) shortfall(ctx context.Context, r *Invocation, planned *plan.Plan) error {
	unreachable := slices.ContainsFunc(planned.Nodes, func(n *plan.NodePlan) bool { return n.Node.Err != nil || n.Node.PassedOver() })
	if planned.Rollback && !planned.Complete && (unreachable || planned.LeavesOut || !s.limited()) {
		return errors.New("the rollback is not finished, because some hosts could not be restored")
	}
	hosts := planned.Unhealthy()
	if len(hosts) == 0 {
		return nil
	}
	// A node that the run left alone may have recovered meanwhile.
	if w, err := s.load(ctx, facts.Needs{}); err == nil {
		if slices.Contains(r.Allow, request.TrapBrokenServices) {
			w.Nodes = slices.DeleteFunc(w.Nodes, func(n *facts.Node) bool { return n.Verdict.Acceptable() })
		}
		hosts = w.UnsoundHosts()
	}
	return unhealthy(hosts)
}

// conclude prints the recap and, after a failure, where things stand and the ways on and back.
func (s *Session) conclude(ctx context.Context, r *Invocation, planned *plan.Plan, result executor.Result) (*report.Run, error) {
	document := report.NewRun(planned, result)
	s.Text.Recap(planned, result)
	err := result.Err
	if err == nil {
		err = s.shortfall(ctx, r, planned)
	}
	if err == nil {
		s.sayWhatIsLeft(planned)
		return &document, nil
	}
	document.Error = report.ErrorText(err)
	fmt.Fprintln(s.Errs)
	if result.Stopped {
		s.Errs.Say("Stopped, as asked.")
	} else {
		s.Errs.Error(err)
	}
	if result.Err != nil && !result.Started {
		return &document, ErrReported
	}
	ways := s.lookAgain(ctx, r, &document, err, r.againArgs(result.Stopped))
	if r.rollsBackOnFailure() && result.Started && ctx.Err() == nil {
		return &document, ErrReported
	}
	for _, way := range ways {
		if way.Purpose == advice.GoOn && !result.Stopped {
			way.Purpose += ", once the cause is removed"
		}
		s.Errs.Command("To "+way.Purpose+":", way.Command)
	}
	return &document, ErrReported
}

// sayWhatIsLeft names the nodes that the run passed over, since the plan that said so has scrolled away.
func (s *Session) sayWhatIsLeft(planned *plan.Plan) {
	left := slices.Sorted(maps.Keys(planned.WantedAtEnd.Behind))
	if len(left) > 0 && !planned.Idle() {
		s.Text.Say("Left for later: %s. The first run that finds such a Node ready catches it up.", report.Names(left))
	}
}

// lookAgain shows the nodes as they are instead of inferring that, and returns the ways from there.
func (s *Session) lookAgain(ctx context.Context, r *Invocation, document *report.Run, cause error, again []string) []finding.Fix {
	// Do not make the operator wait for a dead API twice.
	if errors.Is(cause, kube.ErrUnavailable) {
		s.Errs.Say("\n%s", byHand)
		return s.waysUnseen(r, document.Run, again)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	now, err := s.survey(ctx)
	if err != nil {
		return s.waysUnseen(r, document.Run, again)
	}
	s.showNodes(now.Basis.World, document)

	now.Commands = s.commandsForThisRun()
	if r.Saved != nil {
		return now.Ways(now.Commands.Scoped("plan", append(again, "--out", r.SavedPath)))
	}
	return now.Ways(now.Onward(again...))
}

// waysUnseen are the ways on and back when the cluster cannot be read.
func (s *Session) waysUnseen(r *Invocation, runID string, again []string) []finding.Fix {
	commands := s.commandsForThisRun()
	if r.Rollback {
		return []finding.Fix{{Purpose: advice.GoOn, Command: commands.Scoped("rollback", []string{runID})}}
	}
	return []finding.Fix{
		{Purpose: advice.GoOn, Command: commands.Scoped("run", again)},
		{Purpose: "go back", Command: commands.Scoped("rollback", nil)},
	}
}

// showNodes prints each node's state, and adds it to the document.
func (s *Session) showNodes(w *facts.World, document *report.Run) {
	nodes := report.NodeStatuses(w)
	s.Errs.Say("\nThe nodes now:")
	s.Errs.Fleet(nodes)
	states := map[string]layout.State{}
	for _, n := range nodes {
		states[n.Node] = n.State
	}
	for i := range document.Hosts {
		document.Hosts[i].State = states[document.Hosts[i].Node]
	}
}

func unhealthy(hosts []string) error {
	if len(hosts) == 0 {
		return nil
	}
	return fmt.Errorf("%s: there is no working proxy, or more than one", report.Names(hosts))
}
