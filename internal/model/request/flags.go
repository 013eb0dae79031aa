package request

import (
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
)

// Part is the role of a flag. It decides the flag's heading in the help, and which later commands inherit it.
type Part string

// The parts.
const (
	// Wish says where the nodes are to end. A command with a wish of its own does not take an unfinished run's.
	Wish Part = "wish"
	// Pace says how fast and how carefully. It changes no goal, so it may be given beside a saved plan.
	Pace Part = "pace"
	// Method says what else is done around a node's change.
	Method Part = "method"
	// Consent accepts a risk or a loss.
	Consent Part = "consent"
)

// Commands is a set of the commands that take a flag, besides run and plan, which take all.
type Commands int

// Its members.
const (
	Rollback Commands = 1 << iota
	CronJob
	Everywhere = Rollback | CronJob | 1<<iota // also status, history and the rest
)

// Flag is a row of the table.
type Flag struct {
	Name      string
	Shorthand string
	Part      Part
	Also      Commands
	// Secret is set for a value that is never stored or printed. Masked takes its place, and is refused as a value, so
	// that whoever goes on must give the flag again or waive it.
	Secret  bool
	Default string
	Choices []string // empty for free text
	Usage   string   // the word in backquotes names the value
	value   func(*Request) value
}

// Table describes every flag that shapes a run, in the order of the help. To add one, add a field to Request and a
// row here. TestEveryFlagSurvives then asks for a sample value.
func Table() []Flag {
	return []Flag{
		{
			Name: "to", Part: Wish, Choices: []string{string(layout.DaemonSet), string(layout.Static), string(layout.None)},
			Usage: "every node's `state`: daemonset, static or none",
			value: func(r *Request) value { return (*keyword)(&r.To) },
		},
		{
			Name: "mode", Part: Wish, Also: CronJob, Choices: []string{"iptables", "ipvs", "nftables"},
			Usage: "change the `mode`: iptables, ipvs or nftables",
			value: func(r *Request) value { return (*keyword)(&r.Mode) },
		},
		{
			Name: "proxy-version", Part: Wish, Also: CronJob,
			Usage: "run this `version`, such as v1.34.3, or auto",
			value: func(r *Request) value { return (*version)(&r.ProxyVersion) },
		},
		{
			Name: "set", Part: Wish, Also: CronJob,
			Usage: "configure a `field=value`; null is its default",
			value: func(r *Request) value { return (*settings)(&r.Set) },
		},
		{
			Name: "prune", Part: Wish,
			Usage: "reset what the inventory no longer declares",
			value: func(r *Request) value { return (*toggle)(&r.Prune) },
		},
		{
			Name: "change-mode", Part: Wish, Also: CronJob,
			Usage: "apply the inventory's kube_proxy_mode",
			value: func(r *Request) value { return (*toggle)(&r.ChangeMode) },
		},
		{
			Name: "restore-proxy", Part: Wish,
			Usage: "bring a proxy back to nodes that it was removed from",
			value: func(r *Request) value { return (*toggle)(&r.RestoreProxy) },
		},
		{
			Name: "hand-back", Part: Wish,
			Usage: "give version and settings back to the installer",
			value: func(r *Request) value { return (*toggle)(&r.HandBack) },
		},

		{
			Name: "serial", Part: Pace, Also: Rollback | CronJob,
			Usage: "change so many `nodes` at once, as in 1,5,20%; this replaces the canaries and the growth up to 10%",
			value: func(r *Request) value { return &r.Serial },
		},
		{
			Name: "max-failures", Part: Pace, Also: CronJob,
			Usage: "go past so many put-back `nodes`, as in 3 or 5%",
			value: func(r *Request) value { return &r.MaxFailures },
		},
		{
			Name: "soak", Part: Pace, Also: Rollback | CronJob,
			Usage: "watch for this `time` before the rollout widens",
			value: func(r *Request) value { return (*duration)(&r.Soak) },
		},
		{
			Name: "pause", Part: Pace, Also: Rollback,
			Usage: "ask before the rollout widens",
			value: func(r *Request) value { return (*toggle)(&r.Pause) },
		},
		{
			Name: "verify", Part: Pace, Also: Rollback, Secret: true,
			Usage: "check each $KPMIGRATE_NODE with a `command` run here",
			value: func(r *Request) value { return (*freeText)(&r.Verify) },
		},
		{
			Name: "deadline", Part: Pace, Also: Rollback | CronJob,
			Usage: "end by this `time`: 90m, 05:30 or 2030-01-31T05:30:00Z",
			value: func(r *Request) value { return deadline{&r.Deadline, &r.deadlineAsTyped} },
		},
		{
			Name: "on-failure", Part: Pace, Also: CronJob, Default: OnFailureStop, Choices: []string{OnFailureStop, OnFailureRollback},
			Usage: "the `action`: stop, or rollback it all",
			value: func(r *Request) value { return (*keyword)(&r.OnFailure) },
		},
		{
			Name: "wait-for-control-plane", Part: Pace, Also: CronJob,
			Usage: "`time` to wait until it allows the version",
			value: func(r *Request) value { return (*duration)(&r.WaitForControlPlane) },
		},
		{
			Name: "ipvs-drain-timeout", Part: Pace, Also: Rollback | CronJob, Default: spellDuration(DefaultIPVSDrainTimeout),
			Usage: "`time` for IPVS's connections to end",
			value: func(r *Request) value { return (*timeout)(&r.IPVSDrainTimeout) },
		},
		{
			Name: "reason", Part: Pace, Also: Rollback | CronJob,
			Usage: "a `text` for the history, such as a ticket's number",
			value: func(r *Request) value { return (*reason)(&r.Reason) },
		},
		{
			Name: "forks", Shorthand: "f", Part: Pace, Also: Everywhere,
			Usage: "`hosts` to talk to at once (default 50, or ansible.cfg's)",
			value: func(r *Request) value { return (*count)(&r.Forks) },
		},
		{
			Name: "wait-timeout", Part: Pace, Also: Everywhere, Default: spellDuration(2 * time.Minute),
			Usage: "the `time` to wait for a kubelet, a proxy or an API server that is down",
			value: func(r *Request) value { return (*duration)(&r.WaitTimeout) },
		},

		{
			Name: "enable-replacement", Part: Method,
			Usage: "first let Calico or Cilium replace kube-proxy",
			value: func(r *Request) value { return (*toggle)(&r.EnableReplacement) },
		},
		{
			Name: "replacement", Part: Method, Also: Rollback | CronJob, Choices: []string{ReplacementOther, ReplacementNone},
			Usage: "its `kind`: other (unknown to us) or none (Services stop)",
			value: func(r *Request) value { return (*keyword)(&r.Replacement) },
		},
		{
			Name: "node-hook", Part: Method, Also: Rollback, Secret: true,
			Usage: "a `command` run here once $KPMIGRATE_NODE's proxy is gone",
			value: func(r *Request) value { return (*freeText)(&r.NodeHook) },
		},
		{
			Name: "cordon", Part: Method, Also: Rollback | CronJob,
			Usage: "cordon each node until its new proxy has synced",
			value: func(r *Request) value { return (*toggle)(&r.Cordon) },
		},
		{
			Name: "drain", Part: Method, Also: Rollback,
			Usage: "drain each node before its proxy is removed",
			value: func(r *Request) value { return (*toggle)(&r.Drain) },
		},
		{
			Name: "drain-timeout", Part: Method, Also: Rollback, Default: spellDuration(DefaultDrainTimeout),
			Usage: "the `time` that a drain may take",
			value: func(r *Request) value { return (*timeout)(&r.DrainTimeout) },
		},
		{
			Name: "delete-emptydir-data", Part: Method, Also: Rollback,
			Usage: "let a drain evict pods and lose their emptyDir data",
			value: func(r *Request) value { return (*toggle)(&r.DeleteEmptyDir) },
		},

		{
			Name: "allow", Part: Consent, Also: Rollback | CronJob,
			Usage: "accept a `trap`, such as broken-services=shop/cart",
			value: func(r *Request) value { return (*allowances)(&r.Allow) },
		},
		{
			Name: "installer-off", Part: Consent,
			Usage: "kops or kube-up writes no more proxies, so new nodes get ours; on RKE2, switch its proxy off and restart it",
			value: func(r *Request) value { return (*toggle)(&r.InstallerOff) },
		},
		{
			Name: "force", Part: Consent, Also: Rollback,
			Usage: "overwrite others' edits to objects and files; let a rollback take the proxy from nodes that joined since",
			value: func(r *Request) value { return (*toggle)(&r.Force) },
		},
	}
}

// Lookup returns the row of a flag.
func Lookup(name string) (Flag, bool) {
	table := Table()
	i := slices.IndexFunc(table, func(flag Flag) bool { return flag.Name == name })
	if i < 0 {
		return Flag{}, false
	}
	return table[i], true
}

// IsBool reports whether the flag takes no value.
func (f Flag) IsBool() bool {
	_, isToggle := f.value(&Request{}).(*toggle)
	return isToggle
}

// Repeats reports whether each use of the flag adds to the earlier ones.
func (f Flag) Repeats() bool {
	switch f.value(&Request{}).(type) {
	case *settings, *allowances:
		return true
	}
	return false
}
