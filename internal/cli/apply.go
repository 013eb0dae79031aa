package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/act/record"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

const byHand = `Until the API is back, proxies that run keep their rules. On a node without one:
  ls /var/lib/kpmigrate/backup/v1/*/    # an installer's manifest, if we removed one
  ls /var/lib/kpmigrate/proxy/*/        # manifest.yaml is our static pod
Copying either into the kubelet's manifest directory starts a proxy. Then repeat this command.`

// migrate is run, plan and rollback.
func (a *app) migrate(ctx context.Context, r *request) error {
	if err := r.validate(); err != nil {
		return err
	}
	s, err := a.open(ctx, true)
	if err != nil {
		return err
	}
	document, err := s.attempt(ctx, r)
	if document != nil && document.Run != "" && err != nil && r.onFailure == "rollback" && ctx.Err() == nil {
		s.errs.Say("Rolling back, as --on-failure asks.")
		s.yes = true
		var undoErr error
		document.Rollback, undoErr = s.attempt(ctx, &request{rollback: true, serial: r.serial, Options: plan.Options{Replacement: r.Replacement, Allow: r.Allow}})
		if undoErr != nil && !errors.Is(undoErr, errReported) {
			s.errs.Error(undoErr)
		}
		if undoErr != nil {
			s.errs.Command("The rollback did not finish. To try it again:", s.command("rollback"))
		}
	}
	if document == nil {
		if r.rollback && errors.Is(err, kube.ErrUnavailable) {
			err = fmt.Errorf("%w\n%s", err, byHand)
		}
		return err
	}
	if a.json() {
		if printErr := report.JSON(a.out, document); printErr != nil {
			return printErr
		}
	}
	return err
}

// text is where the readable output goes: with JSON on stdout, it is progress.
func (a *app) text() report.Printer {
	if a.json() {
		return a.errs
	}
	return a.out
}

// attempt observes, plans, prints and applies. With a document, any error has been explained.
func (s *session) attempt(ctx context.Context, r *request) (*report.Run, error) {
	if r.waitForControlPlane > 0 {
		if err := s.awaitControlPlane(ctx, r.waitForControlPlane); err != nil {
			return nil, err
		}
	}
	lease, err := s.readLease(ctx, r.dryRun)
	if err != nil {
		return nil, err
	}
	w, planned, err := s.plan(ctx, r)
	if err != nil {
		return nil, err
	}
	if planned == nil {
		s.text().Say("Nothing to roll back.")
		return new(report.NewRun(&plan.Plan{}, executor.Result{})), nil
	}
	if r.dryRun && lease.Holder() != "" {
		planned.Add(plan.Warning, "", "%s, so this plan may soon be out of date", lease)
	}
	var details report.Details
	if r.diff {
		details = s.details(ctx)
	}
	s.introduce(w)
	s.text().Plan(planned, details)
	switch {
	case planned.Refused() && r.dryRun:
		return new(report.NewPlan(planned)), errReported
	case planned.Refused():
		return new(report.NewRun(planned, executor.NewResult(planned))), errReported
	case r.dryRun:
		return s.endDryRun(r, planned)
	}
	result := executor.NewResult(planned)
	if !planned.Idle() {
		if len(planned.Steps()) > 0 {
			var unattended string
			if planned.Removes {
				unattended = "removing a running proxy"
			}
			if err := s.confirm(ctx, "Go ahead?", unattended); err != nil {
				return nil, err
			}
		}
		result = s.execute(ctx, r, lease, w, planned)
	}
	return s.conclude(ctx, r, planned, result)
}

// readLease waits for the lock to be free, unless asItIs.
func (s *session) readLease(ctx context.Context, asItIs bool) (record.Lease, error) {
	defer s.waiting("read the lock from the API")()
	if asItIs {
		return record.ReadLease(ctx, s.api.Reader)
	}
	return record.AwaitFree(ctx, s.api.Reader, func(lease record.Lease) { s.errs.Say("%s. Waiting to see whether that run is alive.", lease) })
}

func (s *session) plan(ctx context.Context, r *request) (w *facts.World, planned *plan.Plan, err error) {
	cleans := r.MayClean
	if r.rollback {
		cleans = nil
	}
	if w, err = s.gather(ctx, cleans); err != nil {
		return nil, nil, err
	}
	if r.rollback {
		planned, err = s.planRollback(ctx, w, r)
	} else {
		planned, err = s.planRun(ctx, w, r.Options)
	}
	if planned == nil {
		return nil, nil, err
	}
	if r.saved != nil {
		r.saved.compare(planned)
	}
	return w, planned, s.checkPermissions(ctx, planned)
}

func (s *session) endDryRun(r *request, planned *plan.Plan) (*report.Run, error) {
	if r.out != "" {
		if err := s.savePlan(r, planned); err != nil {
			return nil, err
		}
		s.text().Command("Saved. To do exactly this:", s.command("run", r.out))
	}
	document := report.NewPlan(planned)
	if r.detailedExit && document.Changed > 0 {
		return &document, errPending
	}
	return &document, nil
}

func (s *session) execute(ctx context.Context, r *request, lease record.Lease, w *facts.World, planned *plan.Plan) executor.Result {
	defer context.AfterFunc(ctx, func() { s.errs.Say("Finishing the nodes in flight. Press Ctrl-C again to exit at once.") })()
	progress := report.StartProgress(s.screen, s.errs.Colour, report.Work{Steps: len(planned.Steps())})
	defer progress.Close()
	config := executor.Config{
		API: s.api, Visit: s.connections.Visit, Lease: lease, Who: s.who(),
		Serial: r.serial, Forks: s.forks, Timeout: s.waitTimeout,
		Report: func(event executor.Event) {
			s.logEvent(event)
			progress.Event(event)
		},
	}
	if s.management != nil {
		config.Management = *s.management
	}
	return executor.Execute(ctx, config, w, planned)
}

func (a *app) logEvent(event executor.Event) {
	log := a.log.With("host", cmp.Or(event.Host, "(cluster)"))
	if event.Text != "" {
		log = log.With("step", event.Text)
	}
	if event.Took > 0 {
		log = log.With("took", event.Took.Round(time.Millisecond))
	}
	if event.Err != nil {
		log = log.With("error", event.Err)
	}
	log.Info(string(event.Kind))
}

// conclude prints the recap and, after a failure, where things stand and the ways on and back.
func (s *session) conclude(ctx context.Context, r *request, planned *plan.Plan, result executor.Result) (*report.Run, error) {
	document := report.NewRun(planned, result)
	s.text().Recap(result)
	unreachable := slices.ContainsFunc(planned.Nodes, func(n *plan.NodePlan) bool { return n.Node.Err != nil })
	if result.Err == nil && planned.Rollback && !planned.Complete && (unreachable || !s.limited) {
		result.Err = errors.New("the rollback is not finished, because some hosts could not be restored")
	}
	if result.Err == nil {
		return &document, nil
	}
	document.Error = report.ErrorText(result.Err)
	fmt.Fprintln(s.errs)
	s.errs.Error(result.Err)
	if !result.Started && !planned.Rollback {
		return &document, errReported
	}
	defer s.nextSteps(r, planned, ctx.Err() != nil)
	// Look again instead of inferring, but do not make the operator wait for a dead API twice.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	if errors.Is(result.Err, kube.ErrUnavailable) {
		s.errs.Say("\n%s", byHand)
	} else if w, err := s.gather(ctx, nil); err == nil {
		s.errs.Say("\nThe nodes now:")
		status := report.NewStatus(w, nil)
		s.errs.Fleet(status.Nodes)
		states := map[string]layout.State{}
		for _, n := range status.Nodes {
			states[n.Node] = n.State
		}
		for i := range document.Hosts {
			document.Hosts[i].State = states[document.Hosts[i].Node]
		}
	}
	return &document, errReported
}

func (s *session) nextSteps(r *request, planned *plan.Plan, interrupted bool) {
	first := "remove the cause and "
	if interrupted {
		first = ""
	}
	switch {
	case r.onFailure == "rollback" && !interrupted:
		return
	case r.saved != nil:
		s.errs.Say("To go on, %splan again: the saved plan is partly done.", first)
	default:
		s.errs.Say("To go on, %srepeat the same command.", first)
	}
	if !planned.Rollback {
		s.errs.Command("To go back:", s.command("rollback"))
	}
}

// command spells out another command against the same cluster. Variables from -e are left out: they may be secret.
func (a *app) command(name string, args ...string) string {
	words := []string{name}
	for _, source := range a.inventory.Sources {
		words = append(words, "-i", source)
	}
	for _, file := range a.inventory.VaultPasswordFiles {
		words = append(words, "--vault-password-file", file)
	}
	for _, flag := range [][2]string{
		{"--playbook-dir", a.inventory.PlaybookDir}, {"-u", a.inventory.User}, {"--private-key", a.inventory.KeyFile},
		{"--kubeconfig", a.kubeconfig.path}, {"--context", a.kubeconfig.context}, {"--management-kubeconfig", a.kubeconfig.management},
	} {
		if flag[1] != "" {
			words = append(words, flag[:]...)
		}
	}
	for _, flag := range []struct {
		name string
		set  bool
	}{{"-b", a.inventory.Become}, {"-k", a.ask.password}, {"-K", a.ask.becomePassword}, {"--ask-vault-pass", a.ask.vaultPassword}, {"--api-via-ssh", a.viaSSH}} {
		if flag.set {
			words = append(words, flag.name)
		}
	}
	text := []string{a.name, shellquote.Join(append(words, args...)...)}
	if len(a.inventory.ExtraVars) > 0 {
		text = append(text, " # and your -e options")
	}
	return strings.Join(text, " ")
}
