package machine

import (
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
)

// Unit is a systemd service that runs kube-proxy itself.
type Unit struct {
	Name          string
	Command       []string
	Version, Mode string
}

// Restarter is an API whose cluster has an installer that runs as a service.
type Restarter interface{ Restarted(m *Machine) }

func (m *Machine) mask() string { return "/etc/systemd/system/" + m.Unit.Name + ".d/zz-kpmigrate.conf" }

func (m *Machine) unitRuns() bool {
	return slices.ContainsFunc(m.workloads, func(w workload) bool { return w.form == Systemd && w.phase != stopping })
}

// StartUnit is `systemctl start`, which a failed condition turns into nothing.
func (m *Machine) StartUnit() {
	mayStart := m.File(m.mask()).Data == nil || m.exists(standbyUnit)
	if mayStart && !m.unitRuns() {
		m.RunExternal(Systemd, m.Unit.Version, m.Unit.Mode)
	}
}

// EndExternal is StopExternal for a caller that waits until the process has gone.
func (m *Machine) EndExternal() {
	m.StopExternal()
	m.reap()
}

func (m *Machine) turnUnit(out *output, on bool) error {
	if masked := m.File(m.mask()).Data != nil; masked != on && m.unitRuns() == on {
		return nil
	}
	switch {
	case on:
		m.RemoveAll(strings.TrimSuffix(m.mask(), "/zz-kpmigrate.conf"))
		m.StartUnit()
	case m.DiskFull:
		return cannotWrite(m.mask())
	default:
		m.Put(hostscript.File{Path: m.mask(), Mode: "644", Owner: "0:0", Data: []byte("[Unit]\n")})
		m.EndExternal()
	}
	out.line("changed")
	return nil
}

func (m *Machine) restart(out *output, api API, s Script) error {
	restarter, can := api.(Restarter)
	if !can || s.vars["unit"] != m.InstallerUnit {
		return &remote.ExitError{Status: 5, Stderr: "Unit " + s.vars["unit"] + " not found.\n"}
	}
	if s.vars["returns"] != "" {
		m.ChangeRules((*netfiltertest.Node).DropSavedList)
	}
	restarter.Restarted(m)
	out.line("changed")
	return nil
}

func (m *Machine) reportEmbedded(out *output) {
	for _, p := range m.Processes() {
		out.line("mode", p.Mode)
		if p.Synced {
			out.line("metric", "kubeproxy_sync_proxy_rules_last_timestamp_seconds 9.466848e+08")
		}
	}
}

func (m *Machine) reportUnits(out *output) {
	if m.Unit.Name != "" {
		out.line("unit-enabled", m.Unit.Name)
		if m.unitRuns() {
			out.line("unit", m.Unit.Name)
			out.line("unit-command", encode(strings.Join(m.Unit.Command, "\x00")+"\x00"))
		}
		if m.File(m.mask()).Data != nil {
			out.line("unit-masked", m.Unit.Name)
		}
	}
	if m.InstallerUnit != "" {
		out.line("installer-unit", m.InstallerUnit)
	}
	for _, f := range m.Files("/etc/rancher") {
		if strings.HasSuffix(f.Path, "/config.yaml.d/zz-kpmigrate.yaml") {
			out.line("installer-switch", f.Path)
		}
	}
}
