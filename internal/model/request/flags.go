package request

import (
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// DefaultDrainTimeout is that of --drain-timeout.
const DefaultDrainTimeout = 10 * time.Minute

// DefaultIPVSDrainTimeout is that of --ipvs-drain-timeout.
const DefaultIPVSDrainTimeout = 5 * time.Minute

// flags pairs each option with its flag. The value is empty at the default, and "true" for a flag that takes none.
func (o Request) flags() [][2]string {
	on := func(set bool) string { return map[bool]string{true: "true"}[set] }
	duration := func(value, usual time.Duration) string {
		return map[bool]string{true: value.String()}[value != 0 && value != usual]
	}
	return [][2]string{
		{"to", string(o.To)}, {"change-mode", on(o.ChangeMode)}, {"restore-proxy", on(o.RestoreProxy)},
		{"hand-back", on(o.HandBack)}, {"installer-off", on(o.InstallerOff)}, {"cordon", on(o.Cordon)},
		{"drain", on(o.Drain)}, {"drain-timeout", duration(o.DrainTimeout, DefaultDrainTimeout)},
		{"ipvs-drain-timeout", duration(o.IPVSDrainTimeout, DefaultIPVSDrainTimeout)}, {"delete-emptydir-data", on(o.DeleteEmptyDir)},
		{"replacement", o.Replacement}, {"allow", strings.Join(o.Allow, ",")}, {"force", on(o.Force)},
		{"enable-replacement", on(o.EnableReplacement)},
		{"soak", map[bool]string{true: o.Soak.String()}[o.Soak > 0]},
	}
}

// FlagNames lists the flags whose options are stored.
func FlagNames() (names []string) {
	for _, flag := range (Request{}).flags() {
		names = append(names, flag[0])
	}
	return names
}

// Args spells the stored options as flags.
func (o Request) Args() (args []string) {
	for _, flag := range o.flags() {
		if name, value := "--"+flag[0], flag[1]; value == "true" {
			args = append(args, name)
		} else if value != "" {
			args = append(args, name, value)
		}
	}
	return args
}

// HasGoal reports whether the options say where to go, and not only how.
func (o Request) HasGoal() bool {
	givesBack := o.RestoreProxy || o.HandBack
	return o.To != "" || o.ChangeMode || givesBack
}

// Over returns stored options, with those of o that are not at their default laid over them.
func (o Request) Over(stored json.RawMessage) (Request, error) {
	merged := Request{NodeHook: o.NodeHook, Verify: o.Verify, DrainTimeout: o.DrainTimeout}
	if o.DrainTimeout == DefaultDrainTimeout {
		o.DrainTimeout = 0
	}
	err := errors.Join(json.Unmarshal(stored, &merged), json.Unmarshal(kube.Encode(o), &merged))
	return merged, err
}
