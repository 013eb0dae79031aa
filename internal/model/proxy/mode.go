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
		return fmt.Errorf("kube-proxy %s has no IPVS mode: pass --mode nftables", version)
	case since(version, ipvsGatedSince) && s.effective()["featureGates."+gate] != "true":
		return fmt.Errorf("kube-proxy %s exits in IPVS mode: pass --mode nftables, or set featureGates.%s in kube_proxy_config", version, gate)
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
