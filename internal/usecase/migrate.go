package usecase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/rollout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/act/savedplan"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// Options is the part of a Request that shapes a plan.
type Options = request.Request

// Request is what run, plan or rollback is asked to do.
type Request struct {
	Options
	Rollback bool
	RunID    string // to roll back

	DryRun, Diff, FailOnDrift bool
	Serial                    rollout.Serial
	Pause                     bool
	Deadline                  time.Time
	RollBackOnFailure         bool
	WaitForControlPlane       time.Duration

	Saved     *savedplan.File // the plan must be this one
	SavedPath string
	Out       string // where to save the plan, with SaveAs
	SaveAs    savedplan.Request

	// What going on with an unfinished run adds.
	earlier                *record.Asked
	inherited              []string // its variables
	goingOn                string   // says so
	lacksHook, lacksVerify bool

	resumed bool // after the first part of the run
}

// Migrate is run, plan and rollback. With a document, any error has been explained.
func (s *Session) Migrate(ctx context.Context, r *Request) (*report.Run, error) {
	document, err := s.attempt(ctx, r)
	if document == nil && r.Rollback && errors.Is(err, kube.ErrUnavailable) {
		return nil, fmt.Errorf("%w\n%s", err, byHand)
	}
	if failed := err != nil && document != nil && document.Run != ""; !failed || !r.RollBackOnFailure || ctx.Err() != nil {
		return document, err
	}
	s.Errs.Say("Rolling back, as --on-failure asks.")
	s.Confirm = func(context.Context, string, string) error { return nil }
	var undoErr error
	document.Rollback, undoErr = s.attempt(ctx, &Request{Rollback: true, RunID: document.Run, Serial: r.Serial, Options: request.Request{Replacement: r.Replacement, Allow: r.Allow}})
	if undoErr != nil && !errors.Is(undoErr, ErrReported) {
		s.Errs.Error(undoErr)
	}
	if undoErr != nil && (document.Rollback == nil || document.Rollback.Run == "") {
		s.Errs.Command("The rollback did not finish. To try it again:", s.Command("rollback", document.Run))
	}
	return document, err
}

// attempt observes, plans, prints and applies.
func (s *Session) attempt(ctx context.Context, r *Request) (*report.Run, error) {
	lease, err := s.readLease(ctx, r.DryRun)
	if err == nil {
		r, err = s.goOn(ctx, *r)
	}
	if err != nil {
		return nil, err
	}
	if r.WaitForControlPlane > 0 {
		if err := s.awaitControlPlane(ctx, r.WaitForControlPlane); err != nil {
			return nil, err
		}
	}
	if err := s.sweep(ctx, r); err != nil {
		return nil, err
	}
	w, planned, err := s.plan(ctx, r)
	if err != nil {
		return nil, err
	}
	if planned == nil {
		return s.nothingToUndo(w)
	}
	if r.DryRun && lease.Holder() != "" {
		planned.Add(plan.Warning, "", "%s, so this plan may soon be out of date", lease)
	}
	if !planned.Refused() {
		for _, cost := range planned.Costs {
			planned.Add(cost.Level, "", "%s", cost.Text)
		}
	}
	var details report.Details
	if r.Diff {
		details = s.details(ctx)
	}
	pace := s.describePace(r, w, planned)
	s.Text.Cluster(s.address(w), w.Version)
	s.Text.Plan(planned, append(effects(w, planned), pace...), details)
	switch {
	case planned.Refused() && r.DryRun:
		return new(report.NewPlan(planned)), ErrReported
	case planned.Refused():
		return new(report.NewRun(planned, executor.NewResult(planned))), ErrReported
	case r.DryRun:
		return s.endDryRun(r, w, planned)
	}
	result := executor.NewResult(planned)
	if !planned.Idle() {
		if len(planned.Steps()) > 0 {
			var unattended string
			if planned.Removes {
				unattended = "removing a running proxy"
			}
			if err := s.Confirm(ctx, "Go ahead?", unattended); err != nil {
				return nil, err
			}
		}
		result = s.execute(ctx, r, lease, w, planned)
	}
	document, err := s.conclude(ctx, r, planned, result)
	if err != nil || !planned.Continues {
		return document, err
	}
	return s.secondPart(ctx, *r, document)
}

// secondPart plans and applies the rest of a run whose first part is done. The operator has agreed to both.
func (s *Session) secondPart(ctx context.Context, r Request, first *report.Run) (*report.Run, error) {
	if r.resumed {
		return first, errors.New("some proxy is still in IPVS mode, so the replacement was not switched on")
	}
	r.Saved, r.resumed = nil, true
	s.Confirm = func(context.Context, string, string) error { return nil }
	return s.attempt(ctx, &r)
}

func (s *Session) endDryRun(r *Request, w *facts.World, planned *plan.Plan) (*report.Run, error) {
	if r.Out != "" {
		if err := savedplan.New(r.SaveAs, s.address(w), w, planned).Write(r.Out); err != nil {
			return nil, fmt.Errorf("--out: %w", err)
		}
		s.Text.Command("Saved. To do exactly this:", s.Command("run", r.Out))
	}
	document := report.NewPlan(planned)
	if r.FailOnDrift && (document.Changed > 0 || planned.Disagrees || len(planned.Unhealthy()) > 0) {
		return &document, ErrPending
	}
	return &document, nil
}

func (s *Session) execute(ctx context.Context, r *Request, lease record.Lease, w *facts.World, planned *plan.Plan) executor.Result {
	defer context.AfterFunc(ctx, func() { s.Errs.Say("Finishing the nodes in flight. Press Ctrl-C again to exit at once.") })()
	progress := report.StartProgress(s.Screen, s.Errs.Colour, report.Work{Steps: len(planned.Steps())})
	defer progress.Close()
	config := executor.Config{
		API: s.API, Visit: s.Visit, Lease: lease, Attempt: s.Attempt,
		Forks: s.workers(), Timeout: s.Timeout, Ask: func(question string) bool { return s.Ask(ctx, question) },
		Report: func(event executor.Event) {
			s.logEvent(event)
			progress.Event(event)
		},
	}
	config.Schedule, config.Times = s.schedule(r, w, planned)
	if config.Asked, config.PartOfAsked = s.asked(r); s.Management != nil {
		config.Management = *s.Management
	}
	config.PartOfAsked = config.PartOfAsked || planned.Continues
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

// MayClean reports, before a host is read, whether the run could clean the rules of a proxy that runs there.
func (r *Request) MayClean(stored record.Record, host inventory.Host) bool {
	return plan.MayClean(r.Options, stored, host)
}
