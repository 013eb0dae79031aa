package machine

import (
	"fmt"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
)

// healthChecks is who holds the Services' healthCheckNodePorts. As seen beside real Calico, kube-proxy and an agent each
// try them when they start and whenever a Service comes or goes, and never in between.
type healthChecks struct {
	holder                 string // a process, or empty
	proxyTried, agentTried string // which process tried last, and among how many Services
	// proxyRetriesAt is when a proxy that has found port 10256 taken by the agent tries it again.
	proxyRetriesAt time.Duration
}

func (m *Machine) passHealthChecks(api API) {
	proxy, agent := "", ""
	for _, process := range m.Processes() {
		if process.Synced {
			proxy = fmt.Sprint("proxy ", process.PID)
		}
	}
	if m.agent.ready && m.agent.Serves && !m.agent.NoHealthChecks {
		agent = fmt.Sprint("agent ", m.agent.pod, " ", m.agent.born)
	} else if m.agent.pod == "" && m.Replacement == WorkingReplacement {
		agent = "agent without a pod"
	}
	h := &m.healthChecks
	if m.agent.holdsPort && proxy != "" {
		h.proxyRetriesAt = m.now + 5*time.Second
	}
	if h.holder != proxy && h.holder != agent {
		h.holder = ""
	}
	try := func(process string, tried *string) {
		attempt := fmt.Sprint(process, " ", len(api.Services()))
		if h.holder == "" && attempt != *tried {
			h.holder = process
		}
		*tried = attempt
	}
	try(proxy, &h.proxyTried)
	try(agent, &h.agentTried)
}

// HealthCheckHolder says who answers on the Services' healthCheckNodePorts: "proxy", "agent", or "" for nobody.
func (m *Machine) HealthCheckHolder() string {
	holder, _, _ := strings.Cut(m.healthChecks.holder, " ")
	return holder
}

func (m *Machine) listeners(out *output, api API) {
	for _, service := range api.Services() {
		if port := service.Spec.HealthCheckNodePort; port != 0 && m.healthChecks.holder != "" {
			out.line("listens", fmt.Sprintf("%04X", port))
		}
	}
	if m.AnswersHealthPort() {
		out.line("listens", fmt.Sprintf("%04X", 10256))
	}
	out.line("end")
}

func (m *Machine) firewall(out *output) {
	for rule := range strings.Lines(m.FilterRules) {
		out.line("rule", strings.TrimSpace(rule))
	}
	for _, file := range m.Files("/etc/iptables") {
		if savesProxyChains(file) {
			out.line("saved", file.Path)
		}
	}
	out.line("end")
}

func savesProxyChains(file hostscript.File) bool {
	return strings.Contains(string(file.Data), ":KUBE-SERVICES ")
}
