package usecase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/act/savedplan"
	"github.com/kpmigrate/kpmigrate/internal/base/variables"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

// Invocation is one call of run, plan or rollback: its request, and what to do with the plan.
type Invocation struct {
	request.Request
	Given    request.Flags // the command line that Request came from, which may also waive what a run inherits
	Rollback bool
	RunID    string // to roll back

	DryRun      bool
	Diff        bool
	FailOnDrift bool

	Saved     *savedplan.File // the plan must be this one
	SavedPath string
	Out       string // where to save the plan, with SaveAs
	SaveAs    savedplan.Request

	// What going on with an unfinished run adds.
	earlier        *record.Asked
	inherited      []string      // its variables
	goingOn        string        // says so
	lacksFlags     request.Flags // its secrets that were neither given again nor waived
	lacksVariables []string      // the same for -e, by name

	secondPart bool // the first part of the run is done
	replans    int  // how often the run has been planned again because an installer interfered
}

func (r *Invocation) rollsBackOnFailure() bool { return r.OnFailure == request.OnFailureRollback }

// Migrate is run, plan and rollback. With a document, any error has been explained.
func (s *Session) Migrate(ctx context.Context, r *Invocation) (*report.Run, error) {
	document, err := s.attempt(ctx, r)
	if document == nil && r.Rollback && errors.Is(err, kube.ErrUnavailable) {
		return nil, fmt.Errorf("%w\n%s", err, byHand)
	}
	failed := err != nil && document != nil && document.Run != ""
	if failed && r.rollsBackOnFailure() && ctx.Err() == nil {
		document.Rollback = s.undoFailed(ctx, r, document.Run)
	}
	return document, err
}

// undoFailed rolls a run back without asking.
func (s *Session) undoFailed(ctx context.Context, r *Invocation, id string) *report.Run {
	s.Errs.Say("Rolling back, as --on-failure asks.")
	s.Confirm = agreed
	document, err := s.attempt(ctx, &Invocation{Rollback: true, RunID: id, Request: r.ForUndo()})
	if err != nil && !errors.Is(err, ErrReported) {
		s.Errs.Error(err)
	}
	explained := document != nil && document.Run != ""
	if err != nil && !explained {
		s.Errs.Command("The rollback did not finish. To try it again:", s.Command("rollback", id))
	}
	return document
}

func agreed(context.Context, string, string) error { return nil }

// settle completes the request with what it inherits, and makes the session follow it.
func (s *Session) settle(ctx context.Context, r *Invocation) error {
	if r.secondPart || r.replans > 0 {
		return nil
	}
	whole, err := s.goOn(ctx, *r)
	if err != nil {
		return err
	}
	*r = *whole
	if s.Attempt.Scheduled && !r.Rollback {
		r.Scheduled = true
		r.JobDeclares = wish.DigestInventory(s.Hosts)
	}
	s.Attempt.Reason = r.Reason
	s.Timeout = r.WaitTimeout
	if r.Forks > 0 {
		s.Forks = min(s.Forks, r.Forks)
	}
	return nil
}

// attempt observes, plans, prints and applies.
func (s *Session) attempt(ctx context.Context, r *Invocation) (*report.Run, error) {
	lease, err := s.readLease(ctx, r.DryRun)
	if err != nil {
		return nil, err
	}
	if err := s.settle(ctx, r); err != nil {
		return nil, err
	}
	if r.WaitForControlPlane > 0 {
		if err := s.awaitControlPlane(ctx, r.WaitForControlPlane); err != nil {
			return nil, err
		}
	}
	if err := s.preparePods(ctx, r); err != nil {
		return nil, err
	}
	observeAndPlan := s.plan
	if r.Scheduled && s.Pods != nil && !s.limited() {
		observeAndPlan = s.planScheduled
	}
	w, planned, err := observeAndPlan(ctx, r, lease)
	if err != nil {
		return nil, err
	}
	if planned == nil {
		return s.nothingToUndo(w)
	}
	if err := r.checkComplete(planned); err != nil {
		return nil, err
	}
	s.printPlan(ctx, r, w, planned)
	switch {
	case planned.Refused() && r.DryRun:
		return new(report.NewPlan(planned)), ErrReported
	case planned.Refused():
		return new(report.NewRun(planned, executor.NewResult(planned))), ErrReported
	case r.DryRun:
		return s.endDryRun(r, w, planned)
	}
	if err := s.confirm(ctx, planned); err != nil {
		return nil, err
	}
	result := executor.NewResult(planned)
	if !planned.Idle() {
		result = s.execute(ctx, r, lease, w, planned)
	}
	if result.CanPlanAgain() && r.replans < maxReplans && ctx.Err() == nil {
		return s.planAgain(ctx, *r, planned)
	}
	document, err := s.conclude(ctx, r, planned, result)
	if err != nil || !planned.Continues {
		return document, err
	}
	return s.secondPart(ctx, *r, document)
}

// confirm asks before a plan with steps. One that only updates the record goes ahead.
func (s *Session) confirm(ctx context.Context, planned *plan.Plan) error {
	if len(planned.Steps()) == 0 {
		return nil
	}
	var unattended string
	if planned.Removes {
		unattended = "removing a running proxy"
	}
	return s.Confirm(ctx, "Go ahead?", unattended)
}

// maxReplans ends a run whose installer keeps writing its DaemonSet, as a controller would.
const maxReplans = 2

// planAgain goes on with a run after an installer has started a second proxy on its nodes. The goal is the one that the
// operator has agreed to.
func (s *Session) planAgain(ctx context.Context, r Invocation, earlier *plan.Plan) (*report.Run, error) {
	s.Errs.Say("The installer has interfered, so the run looks at the nodes again.")
	r.KeepsOwner = earlier.OwnerEffect == ""
	r.Saved = nil
	r.replans++
	s.Confirm = agreed
	return s.attempt(ctx, &r)
}

// secondPart plans and applies the rest of a run whose first part is done. The operator has agreed to both.
func (s *Session) secondPart(ctx context.Context, r Invocation, first *report.Run) (*report.Run, error) {
	if r.secondPart {
		return first, errors.New("some proxy is still in IPVS mode, so the replacement was not switched on")
	}
	r.Saved = nil
	r.secondPart = true
	s.Confirm = agreed
	return s.attempt(ctx, &r)
}

func (s *Session) endDryRun(r *Invocation, w *facts.World, planned *plan.Plan) (*report.Run, error) {
	if r.Out != "" {
		r.SaveAs.Flags = r.Flags()
		inherited, _ := variables.Shown(r.inherited)
		r.SaveAs.Variables = slices.Concat(inherited, r.SaveAs.Variables)
		if err := savedplan.New(r.SaveAs, s.address(w), w, planned).Write(r.Out); err != nil {
			return nil, fmt.Errorf("--out: %w", err)
		}
		s.Text.Command("Saved. To do exactly this:", s.Command("run", append(r.Flags().Withheld().Args(), r.Out)...))
	}
	document := report.NewPlan(planned)
	if r.FailOnDrift && planned.Pending() {
		return &document, ErrPending
	}
	return &document, nil
}

func (s *Session) execute(ctx context.Context, r *Invocation, lease record.Lease, w *facts.World, planned *plan.Plan) executor.Result {
	defer context.AfterFunc(ctx, func() { s.Errs.Say("Finishing the nodes in flight. Press Ctrl-C again to exit at once.") })()
	progress := report.StartProgress(s.Screen, s.Errs.Colour, report.Work{Steps: len(planned.Steps())})
	defer progress.Close()
	config := executor.Config{
		API: s.API, Visit: s.Visit, Outsiders: s.outsiders(), Lease: lease, Attempt: s.Attempt,
		Forks: s.workers(), Timeout: s.Timeout, Ask: func(question string) bool { return s.Ask(ctx, question) },
		Report: func(event executor.Event) {
			s.logEvent(event)
			progress.Event(event)
		},
	}
	config.Attempt.APIUser = s.apiUser(ctx)
	config.Schedule, config.Times = s.schedule(r, w, planned)
	config.Asked, config.PartOfAsked = s.asked(r)
	config.PartOfAsked = config.PartOfAsked || planned.Continues
	if s.Management != nil {
		config.Management = *s.Management
	}
	return executor.Execute(ctx, config, w, planned)
}

func (s *Session) logEvent(event executor.Event) {
	log := s.Log.With("host", cmp.Or(event.Host, "(cluster)"))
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
