package cli

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kpmigrate/kpmigrate/internal/act/savedplan"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
)

func (a *app) runCommand() *cobra.Command {
	r := &invocation{}
	command := &cobra.Command{
		Use:   "run [PLAN_FILE]",
		Short: "Bring every node to its wanted state",
		Long: "Observe the cluster, print the plan, apply it node by node and verify each new\n" +
			"proxy. After a failure or a crash, the same command goes on where it stopped.",
		Example: `  kpmigrate run -i hosts.yaml              # what the inventory says
  kpmigrate run -i hosts.yaml --to static --limit w1
  kpmigrate run -i hosts.yaml --to none    # a replacement has taken over
  kpmigrate run plan.json                  # exactly what plan --out saved`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 1 {
				if err := a.loadPlan(args[0], r, command.Flags()); err != nil {
					return err
				}
			}
			a.yes = a.yes || a.attempt.Scheduled
			return a.migrate(command.Context(), r)
		},
	}
	r.goalFlags(command.Flags())
	r.planFlags(command.Flags())
	a.applyFlags(command.Flags(), r)
	command.Flags().StringVar(&r.onFailure, "on-failure", "stop", "the `action` after a failure: stop, or rollback the whole run; the failing node gets its old proxy back either way")
	command.Flags().BoolVar(&a.attempt.Scheduled, "scheduled", false, "run as the CronJob does: do not ask, start no first removal, and redo nothing that was rolled back")
	return command
}

// loadPlan fills in the command line from a saved plan.
func (a *app) loadPlan(path string, r *invocation, flags *pflag.FlagSet) error {
	for _, name := range append(request.FlagNames(), "limit") {
		if flags.Changed(name) {
			return fmt.Errorf("--%s is part of the saved plan %s: leave it out, or plan again", name, path)
		}
	}
	saved, err := savedplan.Read(path)
	if err != nil {
		return fmt.Errorf("%w\n`plan --out FILE` saves a plan, and an inventory goes after -i", err)
	}
	if saved.NodeHook != (r.NodeHook != "") {
		return fmt.Errorf("%s holds no --node-hook command, which may be secret: pass the same one as to plan, or none if that had none", path)
	}
	saved.Options.NodeHook, saved.Options.Verify, r.SavedPath = r.NodeHook, r.Verify, path
	a.inventory.ExtraVars = append(slices.Clip(saved.Variables), a.inventory.ExtraVars...)
	r.Saved, r.Options, r.serial, a.limit = saved, saved.Options, cmp.Or(r.serial, saved.Serial), saved.Limit
	if a.inventory.PlaybookDir = cmp.Or(a.inventory.PlaybookDir, saved.PlaybookDir); len(a.inventory.Sources) == 0 {
		a.inventory.Sources = saved.Inventory
	}
	if saved.Version == savedplan.Version {
		return nil
	}
	again := r.Args()
	for _, flag := range [][2]string{{"--limit", a.limit}, {"--serial", r.serial}, {"--out", path}} {
		if flag[1] != "" {
			again = append(again, flag[:]...)
		}
	}
	return fmt.Errorf("an earlier release saved %s, and its steps cannot be compared with ours. To plan it again:\n%s", path, a.command("plan", again...))
}
