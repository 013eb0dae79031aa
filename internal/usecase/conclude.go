package usecase

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/base/variables"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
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
func (s *Session) shortfall(ctx context.Context, r *Request, planned *plan.Plan) error {
	unreachable := slices.ContainsFunc(planned.Nodes, func(n *plan.NodePlan) bool { return n.Node.Err != nil })
	if planned.Rollback && !planned.Complete && (unreachable || planned.LeavesOut || !s.limited()) {
		return errors.New("the rollback is not finished, because some hosts could not be restored")
	}
	hosts := planned.Unhealthy()
	if len(hosts) == 0 {
		return nil
	}
	// A node that the run left alone may have recovered meanwhile.
	if w, err := s.load(ctx, facts.Source{}); err == nil {
		if slices.Contains(r.Allow, request.TrapBrokenServices) {
			w.Nodes = slices.DeleteFunc(w.Nodes, func(n *facts.Node) bool { return n.Verdict.Acceptable() })
		}
		hosts = brokenHosts(w)
	}
	return unhealthy(hosts)
}

// conclude prints the recap and, after a failure, where things stand and the ways on and back.
func (s *Session) conclude(ctx context.Context, r *Request, planned *plan.Plan, result executor.Result) (*report.Run, error) {
	document := report.NewRun(planned, result)
	s.Text.Recap(planned, result)
	err := result.Err
	if err == nil {
		err = s.shortfall(ctx, r, planned)
	}
	if err == nil {
		return &document, nil
	}
	document.Error = report.ErrorText(err)
	if fmt.Fprintln(s.Errs); result.Stopped {
		s.Errs.Say("Stopped, as asked.")
	} else {
		s.Errs.Error(err)
	}
	if result.Err != nil && !result.Started {
		return &document, ErrReported
	}
	ways := s.lookAgain(ctx, r, &document, err)
	if r.RollBackOnFailure && result.Started && ctx.Err() == nil {
		return &document, ErrReported
	}
	for _, way := range ways {
		if way.purpose == "go on" && !result.Stopped {
			way.purpose += ", once the cause is removed"
		}
		s.Errs.Command("To "+way.purpose+":", way.command)
	}
	return &document, ErrReported
}

// lookAgain shows the nodes as they are instead of inferring that, and returns the ways from there.
func (s *Session) lookAgain(ctx context.Context, r *Request, document *report.Run, cause error) []way {
	again := r.Args()
	if r.Pause {
		again = append(again, "--pause")
	}
	blind := []way{{"go on", s.scoped("run", again)}, {"go back", s.scoped("rollback", nil)}}
	if r.Rollback {
		again, blind = nil, []way{{"go on", s.scoped("rollback", append(again, document.Run))}}
	}
	// Do not make the operator wait for a dead API twice.
	if errors.Is(cause, kube.ErrUnavailable) {
		s.Errs.Say("\n%s", byHand)
		return blind
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	now, err := s.survey(ctx)
	if err != nil {
		return blind
	}
	s.Errs.Say("\nThe nodes now:")
	nodes := report.NewStatus(now.world, nil).Nodes
	s.Errs.Fleet(nodes)
	states := map[string]layout.State{}
	for _, n := range nodes {
		states[n.Node] = n.State
	}
	for i := range document.Hosts {
		document.Hosts[i].State = states[document.Hosts[i].Node]
	}
	if r.Saved != nil {
		return now.ways(s.scoped("plan", append(again, "--out", r.SavedPath)))
	}
	// A run that changed nothing remembers nothing, so the command says it all.
	for _, assignment := range r.inherited {
		if shown, withheld := variables.Shown([]string{assignment}); !withheld {
			again = append(again, "-e", shown[0])
		}
	}
	if s.narrowed {
		s.Limit = strings.Join(s.hostNames(), ",")
	}
	now.request.lacksHook, now.request.lacksVerify = r.NodeHook != "", r.Verify != ""
	return now.ways(now.onward(again...))
}
