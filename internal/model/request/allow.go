package request

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
)

// The traps that --allow can accept.
const (
	TrapIPVSToCalico   = "ipvs-to-calico"
	TrapHealthPort     = "no-health-port"
	TrapClusterIP      = "api-via-cluster-ip"
	TrapForeignIPVS    = "wipe-foreign-ipvs"
	TrapBrokenServices = "broken-services"
	TrapPodRefused     = "pod-refused"
	TrapServiceRestart = "service-restart"
	TrapLocalhost      = "localhost-nodeports"
	TrapDNSCache       = "node-local-dns"
	TrapPluginMode     = "plugin-mode"
	TrapSkew           = "version-skew"
	TrapMeshBypass     = "mesh-bypass"
	TrapSavedRules     = "saved-rules"
	TrapInstallerOn    = "installer-still-on"
	TrapSlowSync       = "slow-sync"
	TrapNoWatchdog     = "no-watchdog"
	TrapLeftovers      = "leftover-counters"
	TrapOutsideRun     = "stops-proxy-outside-run"
)

// Traps lists them by name.
func Traps() []string {
	return []string{
		TrapClusterIP,
		TrapBrokenServices,
		TrapInstallerOn,
		TrapIPVSToCalico,
		TrapLeftovers,
		TrapLocalhost,
		TrapMeshBypass,
		TrapHealthPort,
		TrapNoWatchdog,
		TrapDNSCache,
		TrapPluginMode,
		TrapPodRefused,
		TrapSavedRules,
		TrapServiceRestart,
		TrapSlowSync,
		TrapOutsideRun,
		TrapSkew,
		TrapForeignIPVS,
	}
}

// NamedLoss starts a value of --allow that names what may be lost, as in broken-services=shop/cart.
const NamedLoss = TrapBrokenServices + "="

// Allows reports whether the operator accepts a trap, whatever it concerns.
func (r Request) Allows(trap string) bool { return slices.Contains(r.Allow, trap) }

// Losses is the Services, and the kinds of way into them, that the operator accepts to lose.
func (r Request) Losses() ways.Losses {
	losses := ways.Losses{All: r.Allows(TrapBrokenServices)}
	for _, allowed := range r.Allow {
		loss, isNamed := strings.CutPrefix(allowed, NamedLoss)
		if isNamed {
			losses.Named = append(losses.Named, loss)
		}
	}
	// These two traps each stand for a kind of way, whose loss the probe must then accept too.
	if r.Allows(TrapLocalhost) {
		losses.Named = append(losses.Named, string(ways.LocalhostNodePort))
	}
	if r.Allows(TrapHealthPort) {
		losses.Named = append(losses.Named, string(ways.HealthPort))
	}
	return losses
}

// allowances is the value of --allow.
type allowances []string

// set takes a list. In broken-services=shop/cart,shop/db the second Service belongs to the trap before it.
func (a *allowances) set(list string) error {
	if list == "" {
		*a = nil
		return nil
	}
	namesLosses := false
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		loss, isNamed := strings.CutPrefix(item, NamedLoss)
		switch {
		case slices.Contains(Traps(), item):
			namesLosses = false
		case isNamed || namesLosses:
			if err := ways.CheckLoss(loss); err != nil {
				return err
			}
			namesLosses = true
			item = NamedLoss + loss
		default:
			return fmt.Errorf("the choices are %s. Only %s takes a name, as in %sshop/cart", strings.Join(Traps(), ", "), TrapBrokenServices, NamedLoss)
		}
		if !slices.Contains(*a, item) {
			*a = append(*a, item)
		}
	}
	return nil
}

func (a *allowances) words() []string { return slices.Clone(*a) }
