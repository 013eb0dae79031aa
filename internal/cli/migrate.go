package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
)

// request is what run, plan and rollback were asked to do.
type request struct {
	plan.Options
	rollback bool
	runID    string // to roll back
	saved    *savedPlan

	dryRun, diff, detailedExit bool
	out                        string
	serialText                 string
	serial                     executor.Serial
	onFailure                  string
	waitForControlPlane        time.Duration
}

func (a *app) runCommand() *cobra.Command {
	r := &request{}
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
			return a.migrate(command.Context(), r)
		},
	}
	r.goalFlags(command.Flags())
	r.planFlags(command.Flags())
	a.applyFlags(command.Flags(), r)
	command.Flags().StringVar(&r.onFailure, "on-failure", "stop", "the `action` after a failure: stop, or rollback the whole run; the failing node gets its old proxy back either way")
	return command
}

func (a *app) planCommand() *cobra.Command {
	r := &request{dryRun: true}
	command := &cobra.Command{
		Use:   "plan",
		Short: "Print what run would do, and change nothing",
		Example: `  kpmigrate plan -i hosts.yaml --to static --diff
  kpmigrate plan -i hosts.yaml --detailed-exitcode   # exits 2 on drift
  kpmigrate plan -i hosts.yaml --to none --out plan.json`,
		Args: noArguments,
		RunE: func(command *cobra.Command, _ []string) error { return a.migrate(command.Context(), r) },
	}
	r.goalFlags(command.Flags())
	r.planFlags(command.Flags())
	command.Flags().BoolVarP(&a.yes, "yes", "y", false, "accepted so that run's arguments work unchanged")
	return command
}

func (a *app) rollbackCommand() *cobra.Command {
	r := &request{rollback: true}
	command := &cobra.Command{
		Use:   "rollback [RUN]",
		Short: "Return to where the last run, or an older one, started",
		Example: `  kpmigrate rollback -i hosts.yaml --dry-run
  kpmigrate rollback -i hosts.yaml
  kpmigrate rollback -i hosts.yaml 20261225-031500-k3xq   # and every run since`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			r.runID = strings.Join(args, "")
			return a.migrate(command.Context(), r)
		},
	}
	r.planFlags(command.Flags())
	a.applyFlags(command.Flags(), r)
	return command
}

func (r *request) goalFlags(flags *pflag.FlagSet) {
	flags.StringVar((*string)(&r.To), "to", "", "the `state` for every host: daemonset, static or none (default: kube_proxy_state)")
	flags.BoolVar(&r.ChangeMode, "change-mode", false, "apply kube_proxy_mode, which can break connections")
	flags.BoolVar(&r.RestoreProxy, "restore-proxy", false, "bring a proxy back to nodes that it was removed from")
	flags.BoolVar(&r.HandBack, "hand-back", false, "give version and settings back to the installer's DaemonSet")
	flags.BoolVar(&r.InstallerOff, "installer-off", false, "say that kops, RKE2 or kube-up no longer writes a static kube-proxy")
	flags.DurationVar(&r.waitForControlPlane, "wait-for-control-plane", 0, "wait this long for every API server to allow kube_proxy_version")
	flags.StringVar(&r.out, "out", "", "with a dry run, save the plan to this `file`")
}

func (r *request) planFlags(flags *pflag.FlagSet) {
	flags.BoolVarP(&r.diff, "diff", "D", false, "show each change to an object, a manifest, the settings and the rules")
	flags.BoolVar(&r.detailedExit, "detailed-exitcode", false, "with a dry run, exit 2 when changes are pending")
	flags.StringVar(&r.serialText, "serial", "", "how many `nodes` to change at once, such as 1,5,20% (default: one canary, then up to 10%)")
	flags.BoolVar(&r.Cordon, "cordon", false, "keep each node unschedulable until its new proxy has synced")
	flags.BoolVar(&r.Drain, "drain", false, "drain each node before its proxy is removed")
	flags.DurationVar(&r.DrainTimeout, "drain-timeout", 10*time.Minute, "how long a drain may take")
	flags.StringVar(&r.Replacement, "replacement", "", "the `kind` of replacement for a removal: other (one that we do not recognise) or none (Services will stop)")
	flags.StringVar(&r.NodeHook, "node-hook", "", "a shell `command` to run here after a proxy to be removed has stopped, with $KPMIGRATE_NODE set")
	flags.StringSliceVar(&r.Allow, "allow", nil, "accept a known `trap`: "+strings.Join(plan.Traps(), ", "))
	flags.BoolVar(&r.Force, "force", false, "overwrite what someone else has changed")
}

func (a *app) applyFlags(flags *pflag.FlagSet, r *request) {
	flags.BoolVar(&r.dryRun, "dry-run", false, "print the plan and change nothing")
	flags.BoolVarP(&r.dryRun, "check", "C", false, "the same as --dry-run")
	flags.BoolVarP(&a.yes, "yes", "y", false, "do not ask")
}

func oneOf(flag, value string, choices ...string) error {
	if value == "" || slices.Contains(choices, value) {
		return nil
	}
	return fmt.Errorf("--%s %s: the choices are %s", flag, value, strings.Join(choices, ", "))
}

func states() []string {
	return []string{string(layout.DaemonSet), string(layout.Static), string(layout.None)}
}

func (r *request) validate() (err error) {
	r.To = layout.State(strings.ToLower(string(r.To)))
	problems := []error{
		oneOf("to", string(r.To), states()...),
		oneOf("replacement", r.Replacement, plan.ReplacementOther, plan.ReplacementNone),
		oneOf("on-failure", r.onFailure, "stop", "rollback"),
	}
	for _, trap := range r.Allow {
		problems = append(problems, oneOf("allow", trap, plan.Traps()...))
	}
	if !r.dryRun && (r.out != "" || r.detailedExit) {
		problems = append(problems, errors.New("--out and --detailed-exitcode go with plan or --dry-run"))
	}
	r.serial, err = executor.ParseSerial(r.serialText)
	return errors.Join(append(problems, err)...)
}
