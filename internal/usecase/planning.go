package usecase

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/act/savedplan"
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
	"github.com/kpmigrate/kpmigrate/internal/observe/apiservers"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/rbac"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// plan returns no plan when there is nothing to undo.
func (s *Session) plan(ctx context.Context, r *Request) (w *facts.World, planned *plan.Plan, err error) {
	if r.Rollback {
		w, planned, err = s.planRollback(ctx, r)
	} else {
		needs := func(w *facts.World) facts.Needs { return goal.NeedsOf(w, r.Options) }
		if w, err = s.load(ctx, facts.Source{Cleans: r.MayClean, Needs: needs}); err == nil {
			planned = s.planRun(ctx, w, r)
			s.checkConsent(w, r, planned)
		}
	}
	if planned == nil {
		return w, nil, err
	}
	if r.Saved != nil {
		r.Saved.Compare(savedplan.New(r.SaveAs, s.address(w), w, planned), planned)
	}
	if r.DryRun && s.Attempt.Scheduled { // a job that only reports has no rights to write, and needs none
		return w, planned, nil
	}
	return w, planned, s.checkPermissions(ctx, planned)
}

// withoutEchoes drops the updates that the server would turn into what it already has, as where a webhook rewrites
// images. Every run would otherwise make them again.
func (s *Session) withoutEchoes(ctx context.Context, w *facts.World, steps []tasks.Step) []tasks.Step {
	return slices.DeleteFunc(steps, func(step tasks.Step) bool {
		update, isObject := step.Task.(tasks.Object)
		if !isObject || update.Ref.Kind != kube.DaemonSets || !update.Before.Equal(w.Objects[update.Ref]) || update.Before == nil {
			return false
		}
		live, err := s.API.Fetch(ctx, update.Ref)
		return err == nil && s.API.Became(ctx, update.Ref, live, update.Before, update.After)
	})
}

// apiServers keeps the answers that ended a wait: a server that restarts just after it must not refuse the run.
func (s *Session) apiServers(ctx context.Context) (map[string]string, error) {
	if s.awaitedServers != nil {
		return s.awaitedServers, nil
	}
	return apiservers.Versions(ctx, s.API.Reader, apiservers.NewRoutes(s.Config, s.dialFromNode, s.Log))
}

// awaitControlPlane waits until every API server answers, and allows the versions that the inventory names. For auto
// it waits until they agree, which is when an upgrade of the control plane has ended.
func (s *Session) awaitControlPlane(ctx context.Context, timeout time.Duration) error {
	var wanted []string
	for _, host := range s.Hosts {
		if version := host.Version.Value; version != "" && !slices.Contains(wanted, version) {
			wanted = append(wanted, version)
		}
	}
	defer s.Waiting("wait for the control plane")()
	var said string
	return wait.Until(ctx, timeout, 2*time.Second, func(ctx context.Context) error {
		servers, err := s.apiServers(ctx)
		for _, version := range wanted {
			if err == nil && version == "auto" {
				err = agree(servers)
			} else if err == nil {
				err = skew.Check(version, "", servers)
			}
		}
		if err == nil {
			s.awaitedServers = servers
			return nil
		}
		if said != err.Error() {
			said = err.Error()
			s.Errs.Say("Waiting for the control plane: %s", said)
		}
		return wait.Pending(err)
	})
}

func agree(servers map[string]string) error {
	var lines, versions []string
	for name, version := range servers {
		lines, versions = append(lines, name+" is at "+version), append(versions, version)
	}
	if slices.Sort(versions); len(slices.Compact(versions)) == 1 {
		return nil
	}
	slices.Sort(lines)
	return errors.New(strings.Join(lines, ", "))
}

func (s *Session) checkPermissions(ctx context.Context, planned *plan.Plan) error {
	if planned.Idle() {
		return nil
	}
	var kinds []kube.Kind
	for _, step := range planned.Steps() {
		for _, kind := range step.Describe().Writes {
			if !slices.Contains(kinds, kind) {
				kinds = append(kinds, kind)
			}
		}
	}
	missing, err := rbac.Missing(ctx, s.API.Reader, kinds)
	if len(missing) > 0 && err == nil {
		planned.Add(plan.Refusal, "", "%s", s.lacking(missing))
	}
	if err != nil {
		return err
	}
	return s.tryPods(ctx, planned)
}

func (s *Session) lacking(permissions []string) string {
	return fmt.Sprintf("the API does not let us %s: `%s` prints the role that we need", strings.Join(permissions, ", "), s.Command("rbac"))
}

// details reads the rules of one host in each group, since the facts hold only their number.
func (s *Session) details(ctx context.Context) report.Details {
	return func(n *plan.NodePlan) (before, after, rules string) {
		for _, step := range n.Steps() {
			if clean, isClean := step.Task.(tasks.Clean); isClean {
				s.Visit(*n.Node.Host, func(host remote.Runner) {
					var err error
					if rules, err = netfilter.Describe(ctx, host, clean.Scope); err != nil {
						rules = "(cannot read the rules: " + err.Error() + ")\n"
					}
				})
			}
		}
		if n.Specs[0] != nil && n.Specs[1] != nil {
			before, after = n.Specs[0].Text(), n.Specs[1].Text()
		}
		return before, after, rules
	}
}
