package migrations

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// A proxy that a systemd unit runs is a form like the others, so the runbooks that ask forms.go serve it.

func (m move) stopUnit() steps {
	return turn(m.From.Unit.Turned(false), "an installer's next run then starts nothing")
}

func (m move) startUnit() steps { return turn(m.To.Unit.Turned(true), "it runs the proxy") }

func turn(wanted layout.Unit, why string) steps {
	switch wanted.Kind {
	case "":
		return nil
	case layout.Runs:
		return step(tasks.Unit{Name: wanted.Name, On: wanted.Enabled}, why)
	}
	// k3s and RKE2 read their switch from a drop-in, and only when they start.
	absent := hostscript.File{Path: installer.Named(wanted.Installer).DropIn()}
	present := hostscript.Private(absent.Path, []byte(installer.DropInContent))
	setSwitch := tasks.Manifest{Before: present, After: absent, Force: true}
	if wanted.DropIn {
		setSwitch.Before, setSwitch.After = absent, present
	}
	return slices.Concat(
		when(!wanted.Agent, step(setSwitch, "it is "+wanted.Installer+"'s switch for the proxy")),
		step(tasks.Restart{Wanted: wanted}, "it reads the switch only when it starts"))
}

// settleUnit switches a unit that stopping and starting the proxy has not already switched. There are two cases: RKE2's
// unit, which runs no proxy itself and only writes a manifest that the node no longer needs; and a unit that a killed
// run left half switched, such as one that is masked but still runs.
func (m move) settleUnit() steps {
	turned := m.Swaps && (m.From.Unit.HasProxy() || m.To.Unit.HasProxy())
	return when(m.TurnsUnit() && !turned, turn(m.To.Unit, "an interrupted run left it half done"))
}

// asksServers holds where the node's proxy cannot come back while the servers have it switched off.
func (m move) asksServers() bool { return m.Safe.Unit.Agent && m.Safe.Unit.HasProxy() }
