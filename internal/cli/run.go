package cli

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kpmigrate/kpmigrate/internal/act/savedplan"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/usecase"
)

func (a *app) runCommand() *cobra.Command {
	r := &usecase.Invocation{}
	command := &cobra.Command{
		Use:   "run [PLAN_FILE]",
		Short: "Bring every node to its wanted state",
		Example: `  kpmigrate run -i hosts.yaml --mode nftables
  kpmigrate run -i hosts.yaml --proxy-version v1.34.3 --limit w1   # a canary
  kpmigrate run -i hosts.yaml --set conntrack.maxPerCore=65536
  kpmigrate run -i hosts.yaml --to static   # or none, beside a replacement
  kpmigrate run -i hosts.yaml               # as declared; or finish a run`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 1 {
				if err := a.loadPlan(args[0], r); err != nil {
					return err
				}
			}
			a.yes = a.yes || a.attempt.Scheduled
			return a.migrate(command.Context(), r)
		},
	}
	flags := command.Flags()
	addRequestFlags(flags, runTakes)
	a.dryRunFlags(flags, &r.DryRun)
	addPlanFlags(flags, r)
	flags.BoolVar(&a.attempt.Scheduled, "scheduled", false, "run as the CronJob does: unasked, and with its limits")
	return command
}

// loadPlan fills in the command line from a saved plan.
func (a *app) loadPlan(path string, r *usecase.Invocation) error {
	saved, err := savedplan.Read(path)
	if err != nil {
		return fmt.Errorf("%w\n`plan --out FILE` saves a plan, and an inventory goes after -i", err)
	}
	// The pace may change after the review, and a secret must be given again. All else is what was reviewed.
	withheld := saved.Flags.Withheld()
	reviewed := a.given.Where(func(flag request.Flag) bool { return flag.Part != request.Pace && withheld[flag.Name] == nil }).Names()
	if a.limit != "" {
		reviewed = append(reviewed, "limit")
	}
	if len(reviewed) > 0 {
		return fmt.Errorf("--%s is part of the saved plan %s: leave it out, or plan again", reviewed[0], path)
	}

	r.Saved = saved
	r.SavedPath = path
	a.limit = saved.Limit
	a.inventory.ExtraVars = slices.Concat(saved.Variables, a.inventory.ExtraVars)
	a.inventory.PlaybookDir = cmp.Or(a.inventory.PlaybookDir, saved.PlaybookDir)
	if len(a.inventory.Sources) == 0 {
		a.inventory.Sources = saved.Inventory
	}
	flags := a.given.Over(saved.Flags)
	if !saved.Comparable() {
		return fmt.Errorf("an earlier release saved %s, and its steps cannot be compared with ours. To plan it again:\n%s", path, a.planAgain(flags, path))
	}
	if lacking := flags.Withheld().Names(); len(lacking) > 0 {
		return fmt.Errorf("the plan had a --%s command, which %s does not hold because it may be secret: pass it again, or --%[1]s '' to do without", lacking[0], path)
	}
	return a.setRequest(flags)
}

func (a *app) planAgain(flags request.Flags, path string) string {
	args := flags.WithoutSecrets().Args()
	if a.limit != "" {
		args = append(args, "--limit", a.limit)
	}
	return a.command("plan", append(args, "--out", path)...)
}
