package proxy

import (
	"fmt"

	"github.com/kpmigrate/kpmigrate/internal/model/skew"
)

const (
	modeIPTables = "iptables"
	modeIPVS     = "ipvs"
	modeNFTables = "nftables"
)

// modeSince holds the minor version from which each mode works without a feature gate.
var modeSince = map[string]uint{modeIPTables: 2, modeIPVS: 11, modeNFTables: 31}

// What Kubernetes has planned, by minor version (KEP-5343, KEP-5495, KEP-6032).
const (
	loopbackKeywordsSince = 37 // nodePortAddresses takes "localhost" and "all"
	nftablesDefaultSince  = 40
	ipvsGatedSince        = 40
	ipvsDeletedSince      = 43
)

// IPVSFate says what becomes of IPVS mode.
func IPVSFate() string {
	return fmt.Sprintf("IPVS mode is deprecated: from Kubernetes 1.%d it needs a feature gate, and 1.%d deletes it", ipvsGatedSince, ipvsDeletedSince)
}

// since is false for an unknown version.
func since(proxyVersion string, minor uint) bool {
	return proxyVersion != "" && !skew.OlderThan(proxyVersion, minor)
}

// defaultMode is what a configuration without a mode means.
func defaultMode(proxyVersion string) string {
	if since(proxyVersion, nftablesDefaultSince) {
		return modeNFTables
	}
	return modeIPTables
}

// CheckMode refuses a proxy that would exit because its version has no such mode.
func (s Spec) CheckMode() error {
	const gate = "KubeProxyIPVS"
	version := s.settings.Version
	switch {
	case s.settings.Mode != modeIPVS:
	case since(version, ipvsDeletedSince):
		return fmt.Errorf("kube-proxy %s has no IPVS mode: set kube_proxy_mode: nftables and pass --change-mode", version)
	case since(version, ipvsGatedSince) && s.effective()["featureGates."+gate] != "true":
		return fmt.Errorf("kube-proxy %s exits in IPVS mode: set kube_proxy_mode: nftables and pass --change-mode, or set featureGates.%s in kube_proxy_config", version, gate)
	}
	return checkModeExists(s.settings.Mode, version)
}

// checkModeExists refuses a mode that does not exist, or that is newer than this version of kube-proxy. An unknown version passes.
func checkModeExists(mode, proxyVersion string) error {
	first, ok := modeSince[mode]
	if !ok {
		return fmt.Errorf("unknown mode %q: use iptables, ipvs or nftables", mode)
	}
	if skew.OlderThan(proxyVersion, first) {
		return fmt.Errorf("%s mode needs kube-proxy v1.%d or newer, not %s: raise kube_proxy_version first", mode, first, proxyVersion)
	}
	return nil
}

// effective is empty for the zero Spec.
func (s Spec) effective() values {
	p, err := s.process()
	if err != nil {
		return nil
	}
	return p.effective()
}

// LosesLocalhost reports whether from serves NodePorts on 127.0.0.1, and to does not.
func LosesLocalhost(from, to Spec) bool {
	return from.effective().servesLocalhost() && !to.effective().servesLocalhost()
}

// ModeWarnings lists the behaviour that is lost when to runs in another mode than from.
func ModeWarnings(from, to Spec) []string {
	before, after := from.effective(), to.effective()
	oldMode, newMode := before["mode"], after["mode"]
	if oldMode == newMode || oldMode == "" || newMode == "" {
		return nil
	}
	var warnings []string
	warn := func(applies bool, text string) {
		if applies {
			warnings = append(warnings, text)
		}
	}
	warn(LosesLocalhost(from, to), "NodePorts stop answering on localhost (127.0.0.1)")
	warn(newMode == modeNFTables && after["nodePortAddresses"] == "" && before["nodePortAddresses"] != "primary",
		"NodePorts stop answering on secondary addresses; set nodePortAddresses in kube_proxy_config to keep them")
	warn(newMode == modeNFTables, "kube-proxy no longer opens a host firewall for NodePorts and forwarded traffic")
	warn(oldMode == modeIPTables && newMode == modeNFTables && after["conntrack.tcpBeLiberal"] == "",
		"kernels before 6.1 may reset long-lived connections; set conntrack.tcpBeLiberal in kube_proxy_config")
	scheduler := before["ipvs.scheduler"]
	warn(oldMode == modeIPVS && scheduler != "" && scheduler != "rr",
		fmt.Sprintf("the IPVS scheduler %q no longer applies; endpoints are picked at random", scheduler))
	warn(newMode == modeIPVS, IPVSFate())
	for _, name := range []string{"masqueradeAll", "masqueradeBit", "syncPeriod", "minSyncPeriod"} {
		oldField, newField := modeField(oldMode, name), modeField(newMode, name)
		warn(before[oldField] != configDefaults[oldField] && before[oldField] != after[newField] && after[newField] == configDefaults[newField],
			fmt.Sprintf("%s (%s) no longer applies; set %s in kube_proxy_config", oldField, before[oldField], newField))
	}
	return warnings
}
