package hostscript

import (
	"cmp"
	"context"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Units is what systemd has to do with the proxy on a host.
type Units struct {
	Proxy     string   // the unit that runs it, or would at the next boot, or that we have masked
	Command   []string // of that unit's process, if it has one
	Masked    bool
	Installer string // the unit of k3s or RKE2
	Switch    string // the drop-in that we have added to the installer's configuration
}

func parseUnits(r reply) Units {
	units := Units{
		Proxy:  strings.Clone(cmp.Or(r.last("unit"), r.last("unit-masked"), r.last("unit-enabled"))),
		Masked: r.has("unit-masked"), Installer: strings.Clone(r.last("installer-unit")), Switch: strings.Clone(r.last("installer-switch")),
	}
	if command, err := decode(r.last("unit-command")); err == nil && len(command) > 0 {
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
	r, err := call(ctx, host, script("unit", variables{"unit": unit, "turn": turn}, "units"))
	return r.has("changed"), err
}

// Restart restarts a unit, and waits until it is ready.
func Restart(ctx context.Context, host remote.Runner, unit string, proxyReturns bool) error {
	vars := variables{"unit": unit, "returns": ""}
	if proxyReturns {
		vars["returns"] = "yes"
	}
	_, err := call(ctx, host, script("restart", vars))
	return err
}

// Embedded asks the default metrics port. The answer has a Mode if a proxy runs, and never a process.
func Embedded(ctx context.Context, host remote.Runner) (Proxies, error) {
	r, err := call(ctx, host, script("embedded", nil, "proxies"))
	return parseProxies(r), err
}
