// Package request holds what a command line asks of a run. One table, in flags.go, describes every such flag. The
// command line, the journal, a saved plan, a printed command and the CronJob all go by that table.
package request

import (
	"encoding/json"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// Request is what the operator asks for beyond the inventory. Each field is set by the flag of its name.
type Request struct {
	To           layout.State
	Mode         string
	ProxyVersion string
	Set          []string // each FIELD=VALUE
	Prune        bool
	ChangeMode   bool // also set by Mode
	RestoreProxy bool
	HandBack     bool

	Serial              Serial
	MaxFailures         Amount
	Soak                time.Duration
	Pause               bool
	Verify              string
	Deadline            time.Time // zero for none
	OnFailure           string
	WaitForControlPlane time.Duration
	IPVSDrainTimeout    time.Duration
	Reason              string
	Forks               int // zero for the default
	WaitTimeout         time.Duration

	EnableReplacement bool
	Replacement       string
	NodeHook          string
	Cordon            bool
	Drain             bool
	DrainTimeout      time.Duration
	DeleteEmptyDir    bool

	Allow        []string // each TRAP or broken-services=LOSS
	InstallerOff bool
	Force        bool

	// These two are set for a run of the CronJob's. They are in no table, since no other run may inherit them.
	Scheduled bool
	// JobDeclares is a digest of the job's whole inventory, of which the run may read only a few hosts.
	JobDeclares map[string]string

	// KeepsOwner forbids taking the proxy from its installer. It is set when a run plans again after the operator has
	// agreed to a plan without such a takeover.
	KeepsOwner bool

	deadlineAsTyped string // such as 90m
}

// The defaults of --drain-timeout and --ipvs-drain-timeout.
const (
	DefaultDrainTimeout     = 10 * time.Minute
	DefaultIPVSDrainTimeout = 5 * time.Minute
)

// The values of Request.Replacement besides the default, which looks for one that we recognise.
const (
	ReplacementOther = "other"
	ReplacementNone  = "none"
)

// The values of Request.OnFailure.
const (
	OnFailureStop     = "stop"
	OnFailureRollback = "rollback"
)

// MaxReason is the longest --reason, in bytes. Every reason is kept in the record, which is one ConfigMap.
const MaxReason = 300

// HasGoal reports whether the request says where to go, and not only how.
func (r Request) HasGoal() bool { return len(r.Flags().OfPart(Wish)) > 0 }

// Args spells the request as a command line, with Masked for each secret.
func (r Request) Args() []string { return r.Flags().Args() }

// WithFixedDeadline returns the request with its deadline spelled as a full time. Whoever continues a run that was
// given --deadline 90m thus gets the rest of those 90 minutes, and not 90 more.
func (r Request) WithFixedDeadline() Request {
	r.deadlineAsTyped = ""
	return r
}

// HasFixedDeadline reports whether the deadline was given as a full time, which passes once and for all.
func (r Request) HasFixedDeadline() bool {
	_, err := time.Parse(time.RFC3339, r.deadlineAsTyped)
	return err == nil
}

// ForUndo is the request of the rollback that --on-failure starts. It is as narrow and as patient as the run, but no
// deadline, pause or check of the run's may hold up the way back.
func (r Request) ForUndo() Request {
	return Request{
		Serial:           r.Serial,
		IPVSDrainTimeout: r.IPVSDrainTimeout,
		Reason:           r.Reason,
		Forks:            r.Forks,
		WaitTimeout:      r.WaitTimeout,
		Replacement:      r.Replacement,
		Allow:            r.Allow,
	}
}

// Declared is what --mode, --proxy-version and --set ask of every host.
func (r Request) Declared() inventory.FromFlags {
	var configs []json.RawMessage
	for _, assignment := range r.Set {
		config, _ := configOf(assignment) // Parse has checked it
		configs = append(configs, config)
	}
	return inventory.FromFlags{Mode: r.Mode, Version: r.ProxyVersion, Configs: configs}
}
