package machine

import (
	"path"
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
)

const (
	standbyRecord = hostscript.Home + "/standby"
	standbyUnit   = hostscript.Home + "/standby-unit" // the simulator writes it only at the reboot, when it takes effect
)

func (m *Machine) removeStandby() (existed bool) {
	m.RemoveAll(standbyUnit)
	return m.RemoveAll(standbyRecord)
}

// watchdog follows arm.sh, with a round each second.
type watchdog struct {
	orders    Script
	tick      time.Duration
	firstPIDs []int

	beat, alive       bool
	unserved, unheard int
	standbyEmpty      bool

	fired          string // the path that it installed, or the unit that it started
	judged         bool   // it has fired because the new proxy never synced
	hasRules       bool
	rulesWithdrawn bool
}

func (w *watchdog) armed() bool { return w.tick != 0 }

func (w *watchdog) fallback() hostscript.File {
	vars := w.orders.vars
	return hostscript.File{Path: vars["path"], Mode: vars["mode"], Owner: vars["owner"], Data: decode(vars["content"])}
}

// Armed reports whether a watchdog is running.
func (m *Machine) Armed() bool { return m.watchdog.armed() }

func (m *Machine) proxyPIDs() (pids []int) {
	for _, p := range m.Processes() {
		pids = append(pids, p.PID)
	}
	return pids
}

func (m *Machine) arm(s Script) {
	earlier := m.watchdog
	m.watchdog = watchdog{
		orders:    s,
		tick:      m.now + time.Second,
		firstPIDs: m.proxyPIDs(),
		beat:      earlier.beat,
		fired:     earlier.fired,
		hasRules:  earlier.hasRules || s.vars["rules"] != "",
	}
	m.removeStandby()
	if s.vars["standby"]+s.vars["unit"] != "" && !m.DiskFull {
		m.mkdir(hostscript.Home, "700")
		m.Put(hostscript.Private(standbyRecord, []byte("the path\n")))
	}
}

// wakeStandby does what a reboot does to the stand-by.
func (m *Machine) wakeStandby() {
	w := &m.watchdog
	if !w.armed() || w.standbyEmpty || !m.exists(standbyRecord) {
		return
	}
	if w.orders.vars["unit"] == "" {
		file := w.fallback()
		file.Path = w.orders.vars["standby"]
		m.Put(file)
	} else {
		m.Put(hostscript.Private(standbyUnit, []byte(m.Unit.Name)))
	}
}

func (m *Machine) heartbeat(out *output, s Script) {
	w := &m.watchdog
	if !w.armed() {
		return
	}
	w.alive = true
	w.beat = w.beat || s.vars["signal"] == "beat"
	if w.rulesWithdrawn {
		out.line("rules-withdrawn")
	}
}

func (m *Machine) tickWatchdog() {
	w := &m.watchdog
	if !w.armed() || w.tick > m.now {
		return
	}
	w.tick += time.Second
	processes := m.Processes()
	w.listen(len(processes) > 0)
	newProxyRuns := len(processes) > 0 && !slices.Equal(m.proxyPIDs(), w.firstPIDs)
	daemonRuns := slices.ContainsFunc(processes, func(p Process) bool { return p.Form == DaemonSet })
	switch {
	case w.unserved >= w.orders.number("quiet"):
		m.startFallback()
	case w.fired != "":
		if daemonRuns && !w.judged {
			m.withdraw(new(output))
		}
	case w.unheard >= w.orders.number("sync_quiet") && !w.judged && len(processes) > 0 && !processes[0].Synced:
		w.judged = true
		m.startFallback()
	}
	if w.hasRules && w.unheard == w.orders.number("rules_quiet") {
		w.rulesWithdrawn = true
		m.ChangeRules((*netfiltertest.Node).WithdrawOurRules)
	}
	w.standbyEmpty = newProxyRuns
	if w.unheard >= w.orders.number("lifetime") {
		m.removeStandby()
		*w = watchdog{}
	}
}

func (w *watchdog) listen(proxyRuns bool) {
	w.unserved++
	w.unheard++
	if w.beat || proxyRuns {
		w.unserved = 0
	}
	if w.beat || w.alive {
		w.unheard = 0
	}
	w.beat, w.alive = false, false
}

func (m *Machine) startFallback() {
	w := &m.watchdog
	unit, fallback := w.orders.vars["unit"], w.fallback()
	if unit != "" {
		w.fired = unit
		_ = m.turnUnit(new(output), true) // only turning off can fail
		return
	}
	w.fired = fallback.Path
	if fallback.Path == "" || m.File(fallback.Path).Digest() == fallback.Digest() {
		return
	}
	delete(m.files, w.orders.vars["replaces"])
	m.forget(new(output))
	if !m.DiskFull && m.isDir(path.Dir(fallback.Path)) {
		m.Put(fallback)
		m.Stats.Fallbacks++
	}
}

func (m *Machine) withdraw(out *output) {
	fired := m.watchdog.fired
	if fired == "" {
		return
	}
	delete(m.files, fired)
	if fired == m.Unit.Name {
		_ = m.turnUnit(new(output), false) // the real one has nobody to tell either
	}
	m.watchdog.fired = ""
	out.line("changed")
}
