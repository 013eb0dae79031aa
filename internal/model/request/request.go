// Package request holds what a command line asks of a run.
package request

import (
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
)

// Request is what the operator asks for beyond the inventory.
type Request struct {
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
	NodeHook          string        `json:"-"` // it may hold a secret
	Verify            string        `json:"-"` // as may this
	Soak              time.Duration `json:"soak,omitempty"`
}

// The values of Request.Replacement besides the default, which looks for one that we recognise.
const (
	ReplacementOther = "other"
	ReplacementNone  = "none"
)

// The traps that Request.Allow can accept.
const (
	TrapIPVSToCalico   = "ipvs-to-calico"
	TrapHealthPort     = "no-health-port"
	TrapClusterIP      = "api-via-cluster-ip"
	TrapForeignIPVS    = "wipe-foreign-ipvs"
	TrapBrokenServices = "broken-services"
	TrapPodRefused     = "pod-refused"
	TrapServiceRestart = "service-restart"
	TrapLocalhost      = "localhost-nodeports"
	TrapDNSCache       = "node-local-dns"
	TrapPluginMode     = "plugin-mode"
	TrapSkew           = "version-skew"
)

// Traps lists the values of Request.Allow.
func Traps() []string {
	return []string{TrapClusterIP, TrapBrokenServices, TrapIPVSToCalico, TrapLocalhost, TrapHealthPort, TrapDNSCache, TrapPluginMode, TrapPodRefused, TrapServiceRestart, TrapSkew, TrapForeignIPVS}
}
