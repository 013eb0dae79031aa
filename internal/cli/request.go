package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kpmigrate/kpmigrate/internal/decide/rollout"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/usecase"
)

// invocation is the flags of run, plan and rollback.
type invocation struct {
	usecase.Request
	serial, deadline, onFailure string
}

func (a *app) migrate(ctx context.Context, r *invocation) error {
	if err := r.validate(); err != nil {
		return err
	}
	s, err := a.open(ctx, true)
	if err != nil {
		return err
	}
	r.SaveAs = a.toSave(r)
	result, err := s.Migrate(ctx, &r.Request)
	if result == nil {
		return err
	}
	return document(a, result, err)
}

func (r *invocation) goalFlags(flags *pflag.FlagSet) {
	flags.StringVar((*string)(&r.To), "to", "", "the `state` for every host: daemonset, static or none (default: kube_proxy_state)")
	flags.BoolVar(&r.ChangeMode, "change-mode", false, "apply kube_proxy_mode, which can break connections")
	flags.BoolVar(&r.EnableReplacement, "enable-replacement", false, "with a removal, first switch Calico to eBPF, or Cilium to replacing kube-proxy")
	flags.BoolVar(&r.RestoreProxy, "restore-proxy", false, "bring a proxy back to nodes that it was removed from")
	flags.BoolVar(&r.HandBack, "hand-back", false, "give version and settings back to the installer's DaemonSet")
	flags.BoolVar(&r.InstallerOff, "installer-off", false, "say that kops, RKE2 or kube-up no longer writes a static kube-proxy")
	flags.DurationVar(&r.WaitForControlPlane, "wait-for-control-plane", 0, "wait this long for every API server to allow kube_proxy_version")
	flags.StringVar(&r.Out, "out", "", "with a dry run, save the plan to this `file`")
}

func (r *invocation) planFlags(flags *pflag.FlagSet) {
	flags.BoolVarP(&r.Diff, "diff", "D", false, "show each step's reason, and each change to an object, a manifest, the settings and the rules")
	flags.BoolVar(&r.FailOnDrift, "detailed-exitcode", false, "with a dry run, exit 2 when changes are pending")
	r.paceFlags(flags)
	flags.BoolVar(&r.Cordon, "cordon", false, "keep each node unschedulable until its new proxy has synced")
	flags.BoolVar(&r.Drain, "drain", false, "drain each node before its proxy is removed")
	flags.DurationVar(&r.DrainTimeout, "drain-timeout", request.DefaultDrainTimeout, "how long a drain may take")
	flags.BoolVar(&r.DeleteEmptyDir, "delete-emptydir-data", false, "let a drain evict pods whose emptyDir data is then lost")
	flags.DurationVar(&r.IPVSDrainTimeout, "ipvs-drain-timeout", request.DefaultIPVSDrainTimeout, "how long open connections get to end when a node leaves IPVS")
	flags.StringVar(&r.Replacement, "replacement", "", "the `kind` of replacement for a removal: other (one that we do not recognise) or none (Services will stop)")
	flags.StringVar(&r.NodeHook, "node-hook", "", "a shell `command` to run here after a proxy to be removed has stopped, with $KPMIGRATE_NODE set")
	flags.StringSliceVar(&r.Allow, "allow", nil, "accept a known `trap`: "+strings.Join(request.Traps(), ", "))
	flags.BoolVar(&r.Force, "force", false, "overwrite what someone else has changed")
}

func (a *app) applyFlags(flags *pflag.FlagSet, r *invocation) {
	a.dryRunFlags(flags, &r.DryRun)
	flags.StringVar(&a.attempt.Reason, "reason", "", "a `text` for the history and the Nodes' Events, such as a ticket's number")
}

func (a *app) dryRunFlags(flags *pflag.FlagSet, dryRun *bool) {
	flags.BoolVar(dryRun, "dry-run", false, "print the plan and change nothing")
	flags.BoolVarP(dryRun, "check", "C", false, "the same as --dry-run")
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

func (r *invocation) validate() (err error) {
	r.To = layout.State(strings.ToLower(string(r.To)))
	problems := []error{
		oneOf("to", string(r.To), states()...),
		oneOf("replacement", r.Replacement, request.ReplacementOther, request.ReplacementNone),
		oneOf("on-failure", r.onFailure, "stop", "rollback"),
	}
	if r.EnableReplacement && r.Replacement != "" {
		problems = append(problems, errors.New("--enable-replacement is for Calico and Cilium, and --replacement for the others: pass one of them"))
	}
	for _, trap := range r.Allow {
		problems = append(problems, oneOf("allow", trap, request.Traps()...))
	}
	if !r.DryRun && (r.Out != "" || r.FailOnDrift) {
		problems = append(problems, errors.New("--out and --detailed-exitcode go with plan or --dry-run"))
	}
	if r.IPVSDrainTimeout < 0 {
		problems = append(problems, fmt.Errorf("--ipvs-drain-timeout %s: give a time such as 10m, or 0 for no wait", r.IPVSDrainTimeout))
	}
	r.IPVSDrainTimeout = max(r.IPVSDrainTimeout, time.Millisecond) // in the options, 0 stands for the default
	r.RollBackOnFailure = r.onFailure == "rollback"
	if r.Soak < 0 {
		problems = append(problems, errors.New("--soak takes a duration such as 10m"))
	}
	r.Deadline, err = parseDeadline(r.deadline, time.Now())
	problems = append(problems, err)
	r.Serial, err = rollout.ParseSerial(r.serial)
	return errors.Join(append(problems, err)...)
}
