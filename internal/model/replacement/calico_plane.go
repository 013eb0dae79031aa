package replacement

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
)

// Felix's settings that decide how it serves Services (felix/config/config_params.go).
const (
	felixInterfaces   = "bpfDataIfacePattern"
	felixL3Interfaces = "bpfL3IfacePattern"
	felixConnectTime  = "bpfConnectTimeLoadBalancing"
	felixHostNAT      = "bpfHostNetworkedNATWithoutCTLB"
	// felixOldConnectTime is felixConnectTime before 3.27.
	felixOldConnectTime = "bpfConnectTimeLoadBalancingEnabled"

	// calicoExclusion, on a Service, keeps Felix from translating its address (felix/bpf/proxy/proxy.go).
	calicoExclusion = "projectcalico.org/natExcludeService"
)

func (c calico) behaviour(a agent) behaviour {
	b := behaviour{options: Options{}, release: a.release()}
	for _, field := range []string{felixInterfaces, felixL3Interfaces, felixConnectTime, felixOldConnectTime, felixHostNAT, felixHealthPort} {
		option := c.option(a, field)
		b.options[field] = option.value
		if option.outranks {
			b.outranked = append(b.outranked, field)
		}
	}
	return b
}

// felixInterfacePattern is the one in force. Before 3.30 it had to match Calico's own tunnels too.
func felixInterfacePattern(b behaviour) string {
	const tunnels = `|tunl0$|vxlan.calico$|vxlan-v6.calico$|wireguard.cali$|wg-v6.cali$`
	if _, err := regexp.Compile(b.options[felixInterfaces]); err == nil && b.options[felixInterfaces] != "" {
		return b.options[felixInterfaces]
	}
	switch {
	case b.olderThan(3, 29):
		return `^((en|wl|ww|sl|ib)[Popsx].*|(eth|wlan|wwan).*` + tunnels + `)`
	case b.olderThan(3, 30):
		return `^((en|wl|ww|sl|ib)[Popsx].*|(eth|wlan|wwan|bond).*` + tunnels + `)`
	}
	return `^((en|wl|ww|sl|ib)[Popsx].*|(eth|wlan|wwan|bond).*)`
}

func felixAnswersHealthPort(b behaviour) bool {
	port := b.options[felixHealthPort]
	return port == healthPort || port == "" && b.atLeast(3, 31)
}

func calicoPlane(b behaviour, caches []DNSCache) dataplane.Plane {
	balancesOnConnect := !strings.EqualFold(b.options[felixConnectTime], "Disabled")
	if b.olderThan(3, 27) {
		balancesOnConnect = b.options[felixOldConnectTime] != "false"
	}
	translated := func(cache DNSCache) bool { return cache.annotations[calicoExclusion] != "true" }
	pattern := felixInterfacePattern(b)
	plane := dataplane.Plane{
		Name:     dataplane.Calico,
		Attaches: regexp.MustCompile(pattern),
		Set: map[dataplane.Feature]bool{
			dataplane.HealthPort: felixAnswersHealthPort(b),
			dataplane.Mesh:       !balancesOnConnect,
			dataplane.DNSCache:   !slices.ContainsFunc(caches, translated),
		},
	}
	either, err := regexp.Compile(pattern + "|" + cmp.Or(b.options[felixL3Interfaces], pattern))
	if err != nil {
		either = plane.Attaches // Felix ignores a pattern that it cannot read
	}
	plane.AttachesL3 = either
	return plane
}

func keepUnderCalico(b behaviour, loss dataplane.Effect) Options {
	switch {
	case loss.Feature == dataplane.Interfaces:
		// A tunnel such as a VPN's is left to the operator, since it may be how they reach the host.
		pattern := felixInterfacePattern(b)
		names := ethernetInterfaces(loss)
		if len(names) == 0 {
			return nil
		}
		for _, name := range names {
			pattern += "|^" + regexp.QuoteMeta(name) + "$"
		}
		return Options{felixInterfaces: pattern}
	case loss.Feature == dataplane.Mesh && !b.olderThan(3, 27):
		options := Options{felixConnectTime: "Disabled"}
		// With both off, the host's own processes could not reach Services (felix/dataplane/linux/int_dataplane.go).
		if strings.EqualFold(b.options[felixHostNAT], "Disabled") {
			options[felixHostNAT] = "Enabled"
		}
		return options
	case loss.Feature == dataplane.HealthPort && b.atLeast(3, 31):
		return Options{felixHealthPort: healthPort}
	}
	return nil
}

func ethernetInterfaces(loss dataplane.Effect) []string {
	var names []string
	for _, address := range loss.Addresses {
		if address.Ethernet && !slices.Contains(names, address.Interface) {
			names = append(names, address.Interface)
		}
	}
	return names
}
