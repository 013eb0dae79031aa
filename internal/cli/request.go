package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/kpmigrate/kpmigrate/internal/base/variables"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/usecase"
)

// addRequestFlags registers the rows of the table that a command takes. They are registered as plain text, and
// request.Parse reads that text, as it reads what a journal or a saved plan holds.
func addRequestFlags(flags *pflag.FlagSet, takes func(request.Flag) bool) {
	for _, row := range request.Table() {
		if !takes(row) {
			continue
		}
		switch {
		case row.IsBool():
			flags.BoolP(row.Name, row.Shorthand, false, row.Usage)
		case row.Repeats():
			flags.StringArrayP(row.Name, row.Shorthand, nil, row.Usage)
		default:
			flags.StringP(row.Name, row.Shorthand, row.Default, row.Usage)
		}
		setHeading(flags, headingOf(row.Part), row.Name)
	}
}

func everyCommandTakes(row request.Flag) bool { return row.Also == request.Everywhere }

func runTakes(row request.Flag) bool { return !everyCommandTakes(row) }

func alsoTakenBy(command request.Commands) func(request.Flag) bool {
	return func(row request.Flag) bool { return runTakes(row) && row.Also&command != 0 }
}

// givenFlags collects the table's flags that are on the command line.
func givenFlags(flags *pflag.FlagSet) request.Flags {
	given := request.Flags{}
	flags.Visit(func(flag *pflag.Flag) {
		if _, inTable := request.Lookup(flag.Name); inTable {
			given[flag.Name] = valuesOf(flag)
		}
	})
	return given
}

func valuesOf(flag *pflag.Flag) []string {
	if list, isList := flag.Value.(pflag.SliceValue); isList {
		return list.GetSlice()
	}
	return []string{flag.Value.String()}
}

// setRequest makes the flags this command's request. It refuses a printed command that was pasted with its blanks.
func (a *app) setRequest(flags request.Flags) error {
	parsed, err := request.Parse(flags)
	problems := []error{err}
	for _, name := range flags.Withheld().Names() {
		problems = append(problems, fmt.Errorf("--%s: %s stands for a command that may hold a secret, and so is never stored or printed. "+
			"Put the command in its place, or pass --%[1]s '' to do without", name, request.Masked))
	}
	for _, name := range variables.Blanks(a.inventory.ExtraVars) {
		problems = append(problems, fmt.Errorf("-e %s: %s stands for a value that may be secret, and so is never printed. "+
			"Put the value in its place, or leave the variable out", name, request.Masked))
	}
	a.sharedFlags.VisitAll(func(flag *pflag.Flag) {
		if takesSSHArguments(flag) && flag.Value.String() == request.Masked {
			problems = append(problems, fmt.Errorf("--%s: %s stands for arguments that may hold a secret, and so are never printed. "+
				"Put the arguments in its place", flag.Name, request.Masked))
		}
	})
	a.given = flags
	a.request = parsed
	return errors.Join(problems...)
}

// addPlanFlags adds the flags that say what to do with a plan, and do not shape it.
func addPlanFlags(flags *pflag.FlagSet, r *usecase.Invocation) {
	flags.BoolVarP(&r.Diff, "diff", "D", false, "show each change to settings, objects and rules")
	flags.BoolVar(&r.FailOnDrift, "detailed-exitcode", false, "with a dry run, exit 2 when changes are pending")
	if !r.Rollback {
		flags.StringVar(&r.Out, "out", "", "with a dry run, save the plan to this `file`")
	}
}

func (a *app) dryRunFlags(flags *pflag.FlagSet, dryRun *bool) {
	flags.BoolVar(dryRun, "dry-run", false, "print the plan and change nothing (also -C, --check)")
	flags.BoolVarP(dryRun, "check", "C", false, "the same as --dry-run")
	setHeading(flags, notInHelp, "check")
	flags.BoolVarP(&a.yes, "yes", "y", false, "do not ask")
}

// migrate is run, plan and rollback.
func (a *app) migrate(ctx context.Context, r *usecase.Invocation) error {
	if !r.DryRun && (r.Out != "" || r.FailOnDrift) {
		return errors.New("--out and --detailed-exitcode go with plan or --dry-run")
	}
	s, err := a.open(ctx, true)
	if err != nil {
		return err
	}
	r.Request = a.request
	r.Given = a.given
	r.SaveAs = a.toSave()
	result, err := s.Migrate(ctx, r)
	if result == nil {
		return err
	}
	return document(a, result, err)
}
