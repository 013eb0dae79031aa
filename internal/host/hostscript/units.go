package hostscript

import (
	"cmp"
	"context"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Units is what systemd has to do with the proxy on a host.
type Units struct {
	Proxy     string   // the unit that runs it, or would at the next boot, or that we have masked
	Command   []string // of that unit's process, if it has one
	Masked    bool
	Installer string // the unit of k3s or RKE2
	DropIn    string // the drop-in that we have added to the installer's configuration
}

func parseUnits(r scripting.Reply) Units {
	units := Units{
		Proxy:     cmp.Or(r.Last("unit"), r.Last("unit-masked"), r.Last("unit-enabled")),
		Masked:    r.Has("unit-masked"),
		Installer: r.Last("installer-unit"),
		DropIn:    r.Last("installer-switch"),
	}
	if command, err := scripting.Decode(r.Last("unit-command")); err == nil && len(command) > 0 {
		units.Command = strings.Split(strings.TrimSuffix(string(command), "\x00"), "\x00")
	}
	return units
}

// TurnUnit masks and stops the unit of a proxy, or unmasks and starts it.
func TurnUnit(ctx context.Context, host remote.Runner, unit string, on bool) (changed bool, err error) {
	turn := "off"
	if on {
		turn = "on"
	}
	r, err := scripting.Call(ctx, host, script("unit", scripting.Vars{"unit": unit, "turn": turn}, "units"))
	return r.Has("changed"), err
}

// Restart restarts a unit, and waits until it is ready.
func Restart(ctx context.Context, host remote.Runner, unit string, proxyReturns bool) error {
	vars := scripting.Vars{"unit": unit, "returns": ""}
	if proxyReturns {
		vars["returns"] = "yes"
	}
	_, err := scripting.Call(ctx, host, script("restart", vars))
	return err
}
