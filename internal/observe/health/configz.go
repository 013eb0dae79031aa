package health

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
)

// NodePortRanges is the nodePortAddresses that the proxy runs with, as ranges. It is empty where that is not known.
//
// Up to 1.35, /configz shows kube-proxy's internal type, with names such as NodePortAddresses and with "primary" already
// resolved. From 1.36 it shows the file's type, with small initials and the keywords as they were written
// (newProxyServer in Kubernetes' cmd/kube-proxy/app/server.go). encoding/json ignores the case of names.
func (e Evidence) NodePortRanges() Ranges {
	var page map[string]struct{ NodePortAddresses []string }
	if e.Host == nil || json.Unmarshal(e.Host.Exam.Settings, &page) != nil {
		return nil
	}
	var ranges Ranges
	for _, word := range page["kubeproxy.config.k8s.io"].NodePortAddresses {
		if word == "primary" {
			for _, address := range e.Addresses {
				ranges = append(ranges, netip.PrefixFrom(address, address.BitLen()))
			}
		}
		for _, text := range proxy.ExpandNodePortWord(word) {
			prefix, err := netip.ParsePrefix(text)
			if err != nil {
				return nil // a keyword that is newer than we are
			}
			ranges = append(ranges, prefix)
		}
	}
	return ranges
}

// Ranges limits the addresses on which NodePorts are served.
type Ranges []netip.Prefix

// Serve follows kube-proxy, for which an IP family without a range has no limit.
func (r Ranges) Serve(address netip.Addr) bool {
	limited := false
	for _, prefix := range r {
		if prefix.Contains(address) {
			return true
		}
		limited = limited || prefix.Addr().Is4() == address.Is4()
	}
	return !limited
}

func (r Ranges) String() string {
	texts := make([]string, len(r))
	for i, prefix := range r {
		texts[i] = prefix.String()
	}
	return strings.Join(texts, ", ")
}

func servesNodePorts(e Evidence) Verdict {
	if len(e.Host.Addresses) == 0 {
		return Verdict{}
	}
	ranges := e.NodePortRanges()
	for _, address := range e.Addresses {
		servesInstead := func(other hostscript.Address) bool {
			// A pod's veth or a bridge is in range under nodePortAddresses: [10.244.0.0/16], and no client can reach it.
			ip := other.Prefix.Addr()
			return ip.Is4() == address.Is4() && ranges.Serve(ip) && !dataplane.IsInternalInterface(other.Interface)
		}
		if !ranges.Serve(address) && !slices.ContainsFunc(e.Host.Addresses, servesInstead) {
			verdict := fault(Settings, "no NodePort answers, since nodePortAddresses (%s) matches no address of the node, such as %s: correct it in kube_proxy_config",
				ranges, address)
			verdict.lost = &lostWays{ids: []ways.ID{{Kind: ways.NodePort}}}
			return verdict
		}
	}
	return Verdict{}
}
