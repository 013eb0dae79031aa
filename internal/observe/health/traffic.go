package health

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/host/probe"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// FailingServices tries the ClusterIPs of a few Services from the host, and their NodePorts where its proxy is set to serve them.
func FailingServices(ctx context.Context, api kube.Reader, host remote.Runner, e Evidence, few ways.List) ([]probe.Finding, error) {
	ranges := nodePortRanges(e.Host.Exam)
	expected := func(way ways.Way) bool {
		return way.Kind.IsClusterIP() || way.Kind == ways.NodePort && serves(ranges, way.To.Addr())
	}
	return probe.Failing(ctx, api, probe.Vantage{Name: e.Node, Node: host, Addresses: e.Addresses}, few, expected)
}

// nodePortRanges leaves out words such as "primary", which always match.
func nodePortRanges(exam hostscript.Exam) (ranges []netip.Prefix) {
	for _, settings := range *kube.As[map[string]struct{ NodePortAddresses []string }](exam.Settings) {
		for _, text := range settings.NodePortAddresses {
			prefix, err := netip.ParsePrefix(text)
			if err != nil {
				return nil
			}
			ranges = append(ranges, prefix)
		}
	}
	return ranges
}

// serves follows kube-proxy, for which a family without a range has no limit.
func serves(ranges []netip.Prefix, address netip.Addr) bool {
	limited := false
	for _, prefix := range ranges {
		if prefix.Contains(address) {
			return true
		}
		limited = limited || prefix.Addr().Is4() == address.Is4()
	}
	return !limited
}

func servesNodePorts(e Evidence) Verdict {
	ranges, all := nodePortRanges(e.Host.Exam), e.Host.Exam.Addresses
	for _, address := range e.Addresses {
		elsewhere := func(other netip.Addr) bool { return other.Is4() == address.Is4() && serves(ranges, other) }
		if len(all) > 0 && !serves(ranges, address) && !slices.ContainsFunc(all, elsewhere) {
			texts := make([]string, len(ranges))
			for i, prefix := range ranges {
				texts[i] = prefix.String()
			}
			verdict := fault(Settings, "no NodePort answers, since nodePortAddresses (%s) matches no address of the node, such as %s: correct it in kube_proxy_config",
				strings.Join(texts, ", "), address)
			verdict.lost = &lostWays{ids: []ways.ID{{Kind: ways.NodePort}}}
			return verdict
		}
	}
	return Verdict{}
}
