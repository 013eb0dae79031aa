package machine

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
)

// Loss is traffic to Services that something other than the proxy drops on the host.
type Loss int

// The losses.
const (
	LosesNothing Loss = iota
	LosesUDP
	LosesHalf
	// ReplacementLacksBalancers loses the addresses of load balancers once the proxy's rules are gone.
	ReplacementLacksBalancers
)

// An address is told by its range. Any other, unless it is a node's, is an endpoint's and answers.
const (
	clusterIPs    = "10.96."
	podIPs        = "10.244."
	balancerIPs   = "192.0.2."
	firstNodePort = 30000
)

// probe answers probe.sh. Every pod that the API shows has a network that can be entered.
func (m *Machine) probe(out *output, api API, s Script) {
	for _, origin := range []string{"node", "pod"} {
		words := []string{origin, "answers"}
		made := map[probe.Try]int{}
		for line := range strings.Lines(s.vars[origin+"_tries"]) {
			try := parseTry(line)
			made[try]++
			words = append(words, string(m.connect(api, try, made[try])))
		}
		out.line(words...)
	}
	out.line("end")
}

func parseTry(line string) probe.Try {
	words := strings.Fields(line)
	port, _ := strconv.ParseUint(words[2], 10, 16)
	return probe.Try{Protocol: probe.Protocol(words[0]), To: netip.AddrPortFrom(netip.MustParseAddr(words[1]), uint16(port))}
}

// connect is the nth such try. A Service's own addresses go through this host's kernel.
func (m *Machine) connect(api API, try probe.Try, nth int) probe.Answer {
	address := try.To.Addr().String()
	var works bool
	switch {
	case address == "127.0.0.1":
		works = slices.Contains(m.kernel.modes, "iptables")
	case strings.HasPrefix(address, balancerIPs):
		works = m.Serves() && (m.Loss != ReplacementLacksBalancers || len(m.kernel.modes) > 0)
	case strings.HasPrefix(address, clusterIPs):
		lost := m.Loss == LosesUDP && try.Protocol == probe.DNS || m.Loss == LosesHalf && nth%2 == 0
		works = m.Serves() && !lost
	case strings.HasPrefix(address, podIPs):
		works = m.HasTunnel()
	default:
		return ConnectFromOutside(api, try)
	}
	if !works {
		return probe.Silent
	}
	return probe.Connected
}

// ConnectFromOutside is a try that passes no data plane but that of the node whose address it goes to.
func ConnectFromOutside(api API, try probe.Try) probe.Answer {
	address := try.To.Addr().String()
	serves, isNode := api.Serves(try.To.Addr())
	switch {
	case strings.HasPrefix(address, clusterIPs), strings.HasPrefix(address, balancerIPs):
		return probe.Silent
	case try.Protocol == probe.HTTP:
		return api.Health(try.To)
	case isNode && (try.To.Port() == 1 || try.To.Port() >= firstNodePort && !serves):
		return probe.Refused
	}
	return probe.Connected
}

// ServesNodePorts is Serves for one of the host's addresses.
func (m *Machine) ServesNodePorts(address netip.Addr) bool {
	excluded := func(w workload) bool {
		covers := func(text string) bool {
			prefix, err := netip.ParsePrefix(text)
			return err != nil || prefix.Contains(address)
		}
		return w.process.Synced && len(w.config.NodePortAddresses) > 0 && !slices.ContainsFunc(w.config.NodePortAddresses, covers)
	}
	if !m.reaches(address) {
		return false
	}
	return m.Replacement == WorkingReplacement || m.Serves() && !slices.ContainsFunc(m.workloads, excluded)
}

// AnswersHealthPort reports whether the proxy or a replacement holds port 10256.
func (m *Machine) AnswersHealthPort() bool {
	podless := m.agent.pod == "" && m.Replacement == WorkingReplacement
	proxyHolds := len(m.Processes()) > 0 && m.now >= m.healthChecks.proxyRetriesAt
	return proxyHolds || m.agent.holdsPort || podless
}
