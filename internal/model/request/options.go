package request

import (
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
)

// Options is how saved plans up to version 2, and the journals of the same releases, hold a request. It is only read,
// and gets no new field.
type Options struct {
	To                layout.State  `json:"to,omitempty"`
	ChangeMode        bool          `json:"changeMode,omitempty"`
	RestoreProxy      bool          `json:"restoreProxy,omitempty"`
	HandBack          bool          `json:"handBack,omitempty"`
	InstallerOff      bool          `json:"installerOff,omitempty"`
	Cordon            bool          `json:"cordon,omitempty"`
	Drain             bool          `json:"drain,omitempty"`
	DrainTimeout      time.Duration `json:"drainTimeout,omitempty"`
	IPVSDrainTimeout  time.Duration `json:"ipvsDrainTimeout,omitempty"`
	DeleteEmptyDir    bool          `json:"deleteEmptyDir,omitempty"`
	Force             bool          `json:"force,omitempty"`
	Replacement       string        `json:"replacement,omitempty"`
	EnableReplacement bool          `json:"enableReplacement,omitempty"`
	Allow             []string      `json:"allow,omitempty"`
	Soak              time.Duration `json:"soak,omitempty"`
}

// Flags converts the options. Those formats say beside the options whether there was a --node-hook.
func (o Options) Flags(hadNodeHook bool) Flags {
	r := Request{
		To:                o.To,
		ChangeMode:        o.ChangeMode,
		RestoreProxy:      o.RestoreProxy,
		HandBack:          o.HandBack,
		InstallerOff:      o.InstallerOff,
		Cordon:            o.Cordon,
		Drain:             o.Drain,
		DrainTimeout:      o.DrainTimeout,
		IPVSDrainTimeout:  o.IPVSDrainTimeout,
		DeleteEmptyDir:    o.DeleteEmptyDir,
		Force:             o.Force,
		Replacement:       o.Replacement,
		EnableReplacement: o.EnableReplacement,
		Allow:             o.Allow,
		Soak:              o.Soak,
	}
	if hadNodeHook {
		r.NodeHook = Masked
	}
	return r.Flags()
}
