package machine

import (
	"slices"
	"time"
)

// restart is what the kubelet remembers of a static pod that has run before. A manifest that comes back has the same
// UID, and its start counts as a restart for as long as the dead container is there.
type restart struct {
	diedAt  time.Duration
	dead    bool          // the container has not been removed
	backOff time.Duration // for the next restart; zero before the first
}

func (m *Machine) noteDeath(id uid) {
	if m.restarts == nil {
		m.restarts = map[uid]restart{}
	}
	m.restarts[id] = restart{diedAt: m.now, dead: true, backOff: m.restarts[id].backOff}
}

// remembers reports whether the dead container is still there. The garbage collection comes at each full minute.
func (m *Machine) remembers(r restart) bool {
	return r.dead && m.now.Truncate(time.Minute) <= r.diedAt
}

// backOff delays the start of a pod that the kubelet takes for one that has crashed again.
func (m *Machine) backOff(api API, w *workload) {
	const first, longest = 10 * time.Second, 5 * time.Minute
	r := m.restarts[w.pod.UID]
	if !m.remembers(r) {
		return
	}
	if r.diedAt+r.backOff > w.due {
		w.due = r.diedAt + r.backOff
		w.reason, w.message = "CrashLoopBackOff", "back-off "+r.backOff.String()+" restarting failed container"
		api.Warn(w.pod, "BackOff", "Back-off restarting failed container")
	}
	r.backOff = min(max(first, 2*r.backOff), longest)
	m.restarts[w.pod.UID] = r
}

func (m *Machine) hasDeadContainers() bool {
	for id, r := range m.restarts {
		runs := slices.ContainsFunc(m.Processes(), func(p Process) bool { return p.PodUID == string(id) })
		if m.remembers(r) && !runs {
			return true
		}
	}
	return false
}

func (m *Machine) forget(out *output) {
	if m.NoCRIClient {
		if m.hasDeadContainers() {
			out.line("remembered")
		}
		return
	}
	for id, r := range m.restarts {
		r.dead = false
		m.restarts[id] = r
	}
}
