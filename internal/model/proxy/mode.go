package proxy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/model/skew"
)

const (
	modeIPTables = "iptables"
	modeIPVS     = "ipvs"
	modeNFTables = "nftables"
)

// modeSince holds the minor version from which each mode works without a feature gate.
var modeSince = map[string]uint{modeIPTables: 2, modeIPVS: 11, modeNFTables: 31}

// CheckMode refuses a mode that does not exist, or that this version of kube-proxy lacks. An unknown version passes.
func CheckMode(mode, proxyVersion string) error {
	since, ok := modeSince[mode]
	if !ok {
		return fmt.Errorf("unknown mode %q: use iptables, ipvs or nftables", mode)
	}
	if skew.OlderThan(proxyVersion, since) {
		return fmt.Errorf("%s mode needs kube-proxy v1.%d or newer, not %s: raise kube_proxy_version first", mode, since, proxyVersion)
	}
	return nil
}

// effective is empty for the zero Spec.
func (s Spec) effective() values {
	d, err := s.draft()
	if err != nil {
		return nil
	}
	p, err := d.process()
	if err != nil {
		return nil
	}
	return p.effective()
}

// modeField is where a mode reads one of the settings that every mode has.
func modeField(mode, name string) string {
	if mode == modeIPVS && strings.HasPrefix(name, "masquerade") {
		mode = modeIPTables
	}
	return mode + "." + name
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
	nodePorts := before.list("nodePortAddresses")
	onLoopback := len(nodePorts) == 0 || slices.ContainsFunc(nodePorts, func(cidr string) bool {
		return strings.HasPrefix(cidr, "127.") || cidr == "0.0.0.0/0"
	})
	warn(oldMode == modeIPTables && before["iptables.localhostNodePorts"] == "true" && onLoopback,
		"NodePorts stop answering on localhost (127.0.0.1)")
	warn(newMode == modeNFTables && after["nodePortAddresses"] == "" && before["nodePortAddresses"] != "primary",
		"NodePorts stop answering on secondary addresses; set nodePortAddresses in kube_proxy_config to keep them")
	warn(newMode == modeNFTables, "kube-proxy no longer opens a host firewall for NodePorts and forwarded traffic")
	warn(oldMode == modeIPTables && newMode == modeNFTables && after["conntrack.tcpBeLiberal"] == "",
		"kernels before 6.1 may reset long-lived connections; set conntrack.tcpBeLiberal in kube_proxy_config")
	scheduler := before["ipvs.scheduler"]
	warn(oldMode == modeIPVS && scheduler != "" && scheduler != "rr",
		fmt.Sprintf("the IPVS scheduler %q no longer applies; endpoints are picked at random", scheduler))
	warn(newMode == modeIPVS, "IPVS mode is deprecated from Kubernetes 1.35")
	for _, name := range []string{"masqueradeAll", "masqueradeBit", "syncPeriod", "minSyncPeriod"} {
		oldField, newField := modeField(oldMode, name), modeField(newMode, name)
		warn(before[oldField] != configDefaults[oldField] && before[oldField] != after[newField] && after[newField] == configDefaults[newField],
			fmt.Sprintf("%s (%s) no longer applies; set %s in kube_proxy_config", oldField, before[oldField], newField))
	}
	return warnings
}
