package machine

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
)

// AgentSettings is what the agent of a network plugin finds when it starts.
type AgentSettings struct {
	Serves, DeletesRules, HealthPort bool
	NoHealthChecks                   bool   // it leaves each healthCheckNodePort silent
	Server                           string // read when its container starts
	// Options are the plugin's other settings that bear on Services, as sorted lines of "NAME=VALUE".
	Options string
}

// agent is the process of Cilium or Felix. Its pod is ready all along, as Calico's is while Felix restarts.
type agent struct {
	AgentSettings
	pod                   uid
	felix                 bool // it restarts by itself when its settings change, and keeps trying the health port
	born, readyAt, exitAt time.Duration
	ready, holdsPort      bool
	lostTunnel            bool
}

// Felix takes this long to exit, to be started again, and to program the kernel. Cilium is given the last.
const (
	agentExit  = 2 * time.Second
	agentPause = time.Second
	agentStart = 4 * time.Second
)

func runsAgent(w workload) bool {
	return w.pod != nil && w.phase == running && slices.Contains([]string{"cilium-agent", "calico-node"}, w.pod.Spec.Containers[0].Name)
}

// runAgent leaves the data plane as it is while there is no process, since BPF programs outlive one.
func (m *Machine) runAgent(api API) {
	a := &m.agent
	at := slices.IndexFunc(m.workloads, runsAgent)
	if at < 0 {
		*a = agent{}
		return
	}
	pod := m.workloads[at].pod
	if a.pod != pod.UID {
		m.startAgent(api, pod)
	}
	if a.felix {
		m.followSettings(api, pod)
	}
	stuck := a.Serves && (m.AgentHangs || m.AgentCannotLoad)
	if !a.ready && a.readyAt <= m.now && !stuck {
		a.ready = true
		switch {
		case m.Replacement == BrokenReplacement:
		case a.Serves:
			m.Replacement = WorkingReplacement
		default:
			m.Replacement = NoReplacement
		}
	}
	if a.ready && a.Serves && m.AgentCutsOff && m.lifeline.runs {
		m.lifeline.fired = true
	}
	if a.ready && a.DeletesRules && slices.Contains(m.kernel.modes, "iptables") {
		m.Stats.RulesDeleted++
		m.ChangeRules((*netfiltertest.Node).Flush)
	}
}

func (m *Machine) startAgent(api API, pod *corev1.Pod) {
	a := &m.agent
	*a = agent{AgentSettings: api.AgentSettings(pod), pod: pod.UID, felix: pod.Spec.Containers[0].Name == "calico-node", born: m.now, readyAt: m.now + agentStart}
	a.holdsPort = a.HealthPort && len(m.Processes()) == 0
	if m.Replacement == WorkingReplacement && !a.felix {
		a.readyAt = m.now
	}
}

func (m *Machine) followSettings(api API, pod *corev1.Pod) {
	a, now := &m.agent, api.AgentSettings(pod)
	now.Server = a.Server // a variable, which the container keeps
	switch {
	case a.exitAt == 0 && now != a.AgentSettings:
		a.exitAt = m.now + agentExit
	case a.exitAt != 0 && a.exitAt <= m.now:
		lostTunnel := m.AgentLosesTunnel && now.Serves != a.Serves
		*a = agent{AgentSettings: now, pod: a.pod, felix: true, born: m.now + agentPause, readyAt: m.now + agentPause + agentStart}
		a.lostTunnel = lostTunnel
	}
	a.holdsPort = a.holdsPort || a.ready && a.HealthPort && len(m.Processes()) == 0
}

// Agent returns the settings of the running agent, and whether it holds kube-proxy's health port.
func (m *Machine) Agent() (settings AgentSettings, holdsHealthPort bool) {
	return m.agent.AgentSettings, m.agent.holdsPort
}

// HasTunnel reports whether the host reaches the pods of other nodes.
func (m *Machine) HasTunnel() bool { return !m.agent.lostTunnel }

func (m *Machine) askAgent(out *output) {
	a, response := m.agent, ""
	if a.pod != "" && a.born <= m.now {
		out.line("age", fmt.Sprint(int64((m.now-a.born)/(10*time.Millisecond))))
		out.line("server", a.Server)
		out.line("setting", "kube-proxy-replacement", encode(fmt.Sprint(a.Serves)))
		for option := range strings.Lines(a.Options) {
			name, value, _ := strings.Cut(option, "=")
			out.line("setting", name, encode(value))
		}
		response = "http-status 503\n"
		if a.ready {
			response = "http-status 200\n"
		}
		if a.felix && a.Serves {
			response += "| BPFEndpointManager |"
		}
	}
	out.line("response", encode(response))
	if a.holdsPort || len(m.Processes()) > 0 {
		out.line("health-port")
	}
	if m.lifeline.fired {
		out.line("cut-off")
	}
	out.line("end")
}
