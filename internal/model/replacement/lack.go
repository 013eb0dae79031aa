package replacement

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
)

// Want is a state of one node's agent that a run can wait for.
type Want int

const (
	// Ready is an agent that works, whatever it does with Services.
	Ready Want = iota
	// Direct is a ready one that does not reach the API through the kubernetes Service.
	Direct
	// Serving is a ready one that carries Services.
	Serving
	// Answering is a serving one that also holds port 10256, if its settings ask for that.
	Answering
	// Reconfigured is a serving one that has read its latest Options.
	Reconfigured
	// Harmless is one that leaves kube-proxy's rules alone.
	Harmless
	// Off is a ready one that has left Services to kube-proxy, unless its own settings say otherwise.
	Off
)

// Lack is why an agent is not as wanted. It is zero when it is.
type Lack struct {
	Reason  string
	Passing bool // the agent is on its way there
	Restart bool // a new pod would be as wanted
}

// Anonymous takes the node's name out of a reason, so that nodes with the same one can share a line.
func Anonymous(reason, node string) string {
	return strings.Replace(reason, " on "+node, " on the node", 1)
}

// answer is what a process says of its own settings.
type answer int

const (
	unsaid answer = iota
	yes
	no
)

// Question says how to ask the node's agent. It is nil where we have no way to.
func (r *Replacement) Question(node string) *hostscript.AgentQuestion { return r.nodes[node].question }

// Hear takes the answer to a Question. What a process says outranks what the objects imply.
func (r *Replacement) Hear(node string, agent *hostscript.Agent) {
	v := r.nodes[node]
	v.heard = agent
	v.says = r.plugin.hear(v.settings, agent)
	if v.says == yes && v.opaque {
		v.off = "" // a source of settings that we do not read has switched it on
	}
	// Felix restarts inside its container, so the process is younger than the pod says.
	if r.plugin.restartsItself && !agent.Started.IsZero() {
		v.started = latest(v.started, agent.Started)
		if agent.Server != "" && v.server != unreadable {
			v.server, v.serverChanged = agent.Server, v.started
		}
	}
	agent.Response = "" // too much to keep for each of thousands
	r.nodes[node] = v
}

// NotReady says why the replacement does not serve a node and will not without help, or nothing.
func (r *Replacement) NotReady(node string) string {
	if lack := r.Lacks(node, Serving); !lack.Passing {
		return lack.Reason
	}
	return ""
}

// Failing says why a node cannot rely on the replacement any longer, or nothing. An agent that is merely older than its
// settings does not count: after a move each of Cilium's is, since the settings go to cilium-config with no restart.
func (r *Replacement) Failing(node string) string {
	if v := r.nodes[node]; v.ready && v.off == "" && v.says == unsaid {
		return ""
	}
	return r.NotReady(node)
}

// IsOff reports whether the node has an agent whose settings leave Services to kube-proxy.
func (r *Replacement) IsOff(node string) bool { return r.nodes[node].off != "" }

// Serves reports whether the node's agent itself says that it carries Services.
func (r *Replacement) Serves(node string) bool { return r.nodes[node].says == yes }

// RunsSince reports whether the process that the node's agent has answered from is older than a moment of our clock.
func (r *Replacement) RunsSince(node string, moment time.Time) bool {
	heard := r.nodes[node].heard
	return heard != nil && !heard.Started.IsZero() && heard.Started.Before(moment)
}

// HasCutOff reports whether the node says that the agent's programs have cut it off from the network.
func (r *Replacement) HasCutOff(node string) bool {
	heard := r.nodes[node].heard
	return heard != nil && heard.CutOff
}

// Lacks compares the node's agent with what is wanted, and returns the first thing that is missing.
func (r *Replacement) Lacks(node string, want Want) Lack {
	v, hasPod := r.nodes[node]
	a := judged{verdict: v, Replacement: r, node: node}
	switch {
	case !hasPod && want == Harmless:
		return Lack{}
	case !hasPod:
		return a.lack("has no pod on %s")
	}
	for _, check := range checksFor[want] {
		if lack := check(a); lack.Reason != "" {
			return lack
		}
	}
	return Lack{}
}

// checksFor lists what each Want takes, with the most telling first.
var checksFor = map[Want][]func(judged) Lack{
	Ready:        {judged.works},
	Direct:       {judged.goesDirect, judged.works},
	Serving:      {judged.isOn, judged.sparesNetwork, judged.works, judged.hasSwitchedOn},
	Answering:    {judged.isOn, judged.works, judged.hasSwitchedOn, judged.hasReadOptions, judged.holdsHealthPort},
	Reconfigured: {judged.isOn, judged.works, judged.hasSwitchedOn, judged.hasRestartedSinceOptions},
	Harmless:     {judged.sparesRules},
	Off:          {judged.hasSwitchedOff, judged.works},
}

// judged is one agent under the checks of a Want.
type judged struct {
	verdict
	*Replacement
	node string
}

// lack words a reason that starts with the plugin's name. The format's first verb takes the node's name.
func (a judged) lack(format string, args ...any) Lack {
	return Lack{Reason: a.Name + " " + fmt.Sprintf(format, append([]any{a.node}, args...)...)}
}

func (a judged) passing(format string) Lack {
	lack := a.lack(format+": see `kubectl -n %s logs %s`", a.pod.Namespace, a.pod.Name)
	lack.Passing = true
	return lack
}

func (a judged) needsRestart(format string) Lack {
	lack := a.lack(format+": run `kubectl -n %s delete pod %s`", a.pod.Namespace, a.pod.Name)
	lack.Restart = true
	return lack
}

func (a judged) works() Lack {
	switch {
	case !a.ready:
		return a.lack("is not ready on %s: see `kubectl -n %s describe pod %s`", a.pod.Namespace, a.pod.Name)
	case a.heard == nil:
	case a.heard.Started.IsZero():
		return a.passing("has a ready pod on %s, but no process")
	case a.heard.Asked && !a.heard.Ready:
		return a.passing("has a ready pod on %s, but its own endpoint says that it is not ready")
	}
	return Lack{}
}

func (a judged) isOn() Lack {
	if a.off != "" {
		return a.lack("does not serve Services on %s: %s", a.off)
	}
	return Lack{}
}

// sparesNetwork is for a run that follows one which was killed. Felix says that it is ready, also without its programs.
func (a judged) sparesNetwork() Lack {
	if a.HasCutOff(a.node) {
		return a.lack("has cut the network off on %s, and its programs were detached: roll back")
	}
	return Lack{}
}

func (a judged) hasSwitchedOn() Lack {
	stale := a.says == no || a.says == unsaid && a.started.Before(a.changed)
	switch {
	case stale && !a.plugin.restartsItself:
		return a.needsRestart("started on %s before its configuration last changed")
	case stale && a.heard != nil: // the pod's age says nothing of the process's
		return a.passing("has not yet restarted on %s with its new configuration")
	}
	return Lack{}
}

// hasReadOptions is for Cilium, whose agent keeps a file of each option as it was at its start.
func (a judged) hasReadOptions() Lack {
	if a.heard == nil || !a.namesMode {
		return Lack{}
	}
	const longest = 64 // what AskAgent reads of a file
	for _, name := range a.question.Keys {
		wanted, isOption := a.options[name]
		wanted = strings.TrimSpace(wanted[:min(len(wanted), longest)])
		if isOption && wanted != "" && !slices.Contains(a.outranked, name) && a.heard.Settings[name] != wanted {
			return a.needsRestart("started on %s before " + name + " was set")
		}
	}
	return Lack{}
}

// hasRestartedSinceOptions is for Felix, which restarts by itself a moment after a change.
func (a judged) hasRestartedSinceOptions() Lack {
	if a.heard == nil || !a.started.Before(a.optionsChanged) {
		return Lack{}
	}
	lack := a.needsRestart("has not yet restarted on %s with its new options")
	lack.Passing = true
	return lack
}

func (a judged) hasSwitchedOff() Lack {
	switch {
	case a.plugin.restartsItself && (a.says == yes || a.off == ""):
		return a.passing("still serves Services on %s")
	case a.says == yes && a.off != "":
		return a.needsRestart("still serves Services on %s")
	}
	return Lack{}
}

func (a judged) goesDirect() Lack {
	const text = "reaches the API through the kubernetes Service on %s"
	switch {
	case !a.viaClusterIP(a.verdict):
		return Lack{}
	case a.operated || a.TemplateViaClusterIP():
		return a.passing(text)
	}
	return a.needsRestart(text)
}

// holdsHealthPort is for a node whose proxy has gone. Cilium tries the port once, when it starts
// (daemon/healthz/kube_proxy_healthz.go).
func (a judged) holdsHealthPort() Lack {
	if a.answersHealthPort && a.heard != nil && a.heard.Asked && !a.heard.HealthPort {
		return a.needsRestart("does not answer on port 10256 of %s")
	}
	return Lack{}
}

// sparesRules is for Felix, which deletes kube-proxy's chains unless it has started with its clean-up off.
func (a judged) sparesRules() Lack {
	const text = "deletes kube-proxy's rules on %s"
	switch {
	case a.off != "" && a.says != yes:
	case a.deletesChains:
		return a.passing(text)
	case a.heard != nil && !a.heard.Started.IsZero() && a.started.Before(a.cleanUpChanged):
		lack := a.needsRestart(text)
		lack.Passing = true
		return lack
	}
	return Lack{}
}
