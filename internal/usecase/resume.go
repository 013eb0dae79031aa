package usecase

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/variables"
	"github.com/kpmigrate/kpmigrate/internal/decide/advice"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/inventory"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// goOn returns the request together with what it inherits from the unfinished run:
//
//   - A request without a wish continues that run, and takes its flags, its variables and its hosts.
//   - A request that repeats the run's wish takes its pace, so that a retry is never wider or less checked.
//     That also holds after a run that changed nothing, as when its canary failed, although its wish is forgotten.
//   - A request with another wish takes nothing. Nor does the CronJob's, which says all of it every time.
func (s *Session) goOn(ctx context.Context, given Invocation) (*Invocation, error) {
	r := &given
	open, earlier, err := s.remembered(ctx)
	if err != nil || earlier == nil {
		return r, err
	}
	sameDirection := r.Rollback == (open.Outcome == record.RollingBack)
	sameRun := r.RunID == "" || r.RunID == open.ID
	if !sameDirection || !sameRun || s.Attempt.Scheduled {
		return r, nil
	}
	if open.Remembers {
		r.earlier = earlier
	}
	if open.Remembers && !r.HasGoal() {
		return r, s.continueRun(ctx, r, open)
	}
	if s.repeats(r, earlier) {
		return r, r.inherit(open, earlier.AllFlags().OfPart(request.Pace), nil)
	}
	return r, nil
}

// repeats reports whether a request asks for the same as an earlier one. Where neither has a wish, the variables tell.
func (s *Session) repeats(r *Invocation, earlier *record.Asked) bool {
	if r.HasGoal() {
		return r.Flags().OfPart(request.Wish).Equal(earlier.AllFlags().OfPart(request.Wish))
	}
	stored, _ := variables.Stored(s.Variables)
	return earlier.SameChange(&record.Asked{Variables: stored})
}

// continueRun gives the request all that the run was asked, and narrows the session to that run's hosts.
func (s *Session) continueRun(ctx context.Context, r *Invocation, open *record.Run) error {
	earlier := r.earlier
	outside := func(host inventory.Host) bool {
		_, within := slices.BinarySearch(earlier.Hosts, host.Name)
		return !within && len(earlier.Hosts) > 0 && !r.Rollback
	}
	within := func(host inventory.Host) bool { return !outside(host) }
	if len(s.Hosts) > 0 && !slices.ContainsFunc(s.Hosts, within) {
		return nil // this command is about other hosts
	}
	// The variables come from the cluster, so they pass the same filter as on their way there.
	kept, _ := variables.Stored(earlier.Variables)
	kept = variables.NotSetBy(kept, s.Variables)
	flags, acceptedEveryLoss := earlier.AllFlags().WithoutBlanketConsent()
	if err := r.inherit(open, flags, kept); err != nil {
		return err
	}
	r.lacksVariables = variables.Lacking(earlier.Unstored, s.Variables)
	if len(s.Hosts) > 0 && (len(kept) > 0 || !r.Declared().IsZero()) {
		hosts, err := s.Reload(ctx, kept, r.Declared())
		if err != nil {
			return err
		}
		s.Hosts = hosts
	}

	var remarks []string
	if slices.ContainsFunc(s.Hosts, outside) && !s.keepsHosts {
		s.Hosts = slices.DeleteFunc(s.Hosts, outside)
		s.narrowed = true
		remarks = append(remarks, fmt.Sprintf("It was limited to %s; the run after it covers every host", report.Names(s.hostNames())))
	}
	if acceptedEveryLoss && !r.Allows(request.TrapBrokenServices) {
		remarks = append(remarks, "Its --allow broken-services held for that one command; a named loss, as in broken-services=shop/cart, is kept")
	}
	if earlier.Withheld {
		remarks = append(remarks, "Its other -e variables were not stored: pass them again if they matter")
	}
	if len(remarks) > 0 && r.goingOn == "" {
		r.goingOn = "going on with run " + open.ID
	}
	r.goingOn = strings.Join(append([]string{r.goingOn}, remarks...), ". ")
	return nil
}

// inherit lays the command line over flags of the unfinished run.
func (r *Invocation) inherit(open *record.Run, flags request.Flags, assignments []string) error {
	merged := r.Given.Over(flags)
	whole, err := request.Parse(merged)
	if err != nil {
		return fmt.Errorf("cannot go on with the flags of run %s: %w", open.ID, err)
	}
	if !r.Deadline.IsZero() {
		whole.Deadline = r.Deadline // 90m counts from the command's start, not from the end of a wait for the lock
	}
	r.Request = whole
	r.inherited = assignments
	r.lacksFlags = merged.Withheld()
	taken := flags.Where(func(flag request.Flag) bool { return r.Given[flag.Name] == nil || flag.Repeats() })
	if len(taken) > 0 || len(assignments) > 0 {
		r.goingOn = fmt.Sprintf("going on with run %s, which was given %s", open.ID, spellFlags(taken, assignments))
	}
	return nil
}

// checkComplete refuses to go on without something that the unfinished run had, and that could not be stored.
func (r *Invocation) checkComplete(planned *plan.Plan) error {
	var problems []error
	var lacking []string
	runsCommand := func(step tasks.Step) bool {
		_, isHook := step.Task.(tasks.Hook)
		return isHook
	}
	// A run with no node to change can do without the operator's commands.
	if planned.Continues || slices.ContainsFunc(planned.Steps(), runsCommand) {
		lacking = r.lacksFlags.Names()
	}
	for _, name := range lacking {
		problems = append(problems, fmt.Errorf("the unfinished run had a --%s command, which is not stored because it may hold a secret: "+
			"pass it again, or --%[1]s '' to go on without", name))
	}
	if len(r.lacksVariables) > 0 {
		problems = append(problems, fmt.Errorf("the unfinished run had -e for %s, which is not stored because it may be secret: "+
			"pass that again, or -e '%s' to go on without", report.Names(r.lacksVariables), variables.Waiver))
	}
	return errors.Join(problems...)
}

// blanks are arguments for the secrets that checkComplete would ask for, each with a blank for its value.
func (r *Invocation) blanks() []string {
	return append(r.lacksFlags.Args(), variables.Args(variables.BlanksFor(r.lacksVariables))...)
}

// againArgs are the flags and the inherited variables with which a run that has ended early is tried again. A run that
// changed nothing remembers nothing, so they say it all.
func (r *Invocation) againArgs(stopped bool) []string {
	if r.Rollback {
		return nil // the way on is the rollback, which does remember, or a plain repair
	}
	// After a failure the window still ends when it did. A run that was stopped goes on in a later one.
	again := r.Request
	if !stopped && r.Saved == nil {
		again = again.WithFixedDeadline()
	}
	assignments, _ := variables.Printed(r.inherited, true)
	return append(again.Args(), variables.Args(assignments)...)
}

// commandsForThisRun keeps the limit that this run has inherited, if any.
func (s *Session) commandsForThisRun() advice.Commands {
	commands := s.commands()
	if s.narrowed {
		commands.Limit = strings.Join(s.hostNames(), ",")
	}
	return commands
}

// remembered returns the unfinished run and what it was asked, or nothing.
func (s *Session) remembered(ctx context.Context) (*record.Run, *record.Asked, error) {
	stored, err := s.Record(ctx)
	open := stored.Unfinished()
	if err != nil || open == nil || !open.Remembers && !open.ChangedNothing {
		return nil, nil, err
	}
	journal, err := record.LoadJournal(ctx, s.API.Reader, *open)
	if errors.Is(err, record.ErrLost) || errors.Is(err, record.ErrDamaged) {
		return nil, nil, nil // the plan says so
	}
	if err != nil {
		return nil, nil, err
	}
	return open, journal.Asked, nil
}

// spellFlags is for the middle of a sentence.
func spellFlags(flags request.Flags, assignments []string) string {
	args := flags.Args()
	for _, assignment := range assignments {
		args = append(args, "-e", variables.Masked(assignment))
	}
	if len(args) == 0 {
		return "no options"
	}
	return "`" + request.Spell(args) + "`"
}

func (s *Session) hostNames() (names []string) {
	for _, host := range s.Hosts {
		names = append(names, host.Name)
	}
	slices.Sort(names)
	return names
}

// asked is what the run will remember, or nil if the inventory says it all. partly is set when this attempt covers
// only some of the hosts that were asked for, as when one is out of reach and is left out with --limit.
func (s *Session) asked(r *Invocation) (asked *record.Asked, partly bool) {
	asked = &record.Asked{Flags: r.WithFixedDeadline().Flags()}
	asked.Variables, asked.Unstored = variables.Stored(slices.Concat(r.inherited, s.Variables))
	if s.Attempt.Scheduled {
		// Neither the job's window nor its choice of nodes binds the operator who takes over.
		delete(asked.Flags, "deadline")
		return asked, false
	}
	if s.limited() {
		asked.Hosts = s.hostNames()
	}
	if len(asked.Flags)+len(asked.Variables)+len(asked.Unstored)+len(asked.Hosts) == 0 {
		return nil, false
	}
	if !s.limited() || r.earlier == nil || !asked.SameChange(r.earlier) {
		return asked, false
	}
	if len(r.earlier.Hosts) == 0 {
		asked.Hosts = nil
		return asked, true
	}
	all := slices.Concat(r.earlier.Hosts, asked.Hosts)
	slices.Sort(all)
	asked.Hosts = slices.Compact(all)
	return asked, len(asked.Hosts) > len(s.Hosts)
}
