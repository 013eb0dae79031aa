package replacement

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
)

// Cilium's options that decide how it serves Services (install/kubernetes/cilium/templates/cilium-configmap.yaml).
const (
	ciliumHostOnly          = "bpf-lb-sock-hostns-only"
	ciliumHealthChecks      = "enable-health-check-nodeport"
	ciliumSourceRanges      = "enable-svc-source-range-check"
	ciliumNodePortAddresses = "nodeport-addresses"
	ciliumDevices           = "devices"
	ciliumDetectsDevices    = "force-device-detection"
)

// ciliumKeepers are those that a run may write.
func ciliumKeepers() []string {
	return []string{ciliumHostOnly, ciliumHealthChecks, ciliumSourceRanges, ciliumNodePortAddresses, ciliumDevices}
}

func (c cilium) behaviour(a agent) behaviour {
	b := behaviour{options: Options{}, release: a.release()}
	for _, key := range append(ciliumKeepers(), ciliumDetectsDevices, ciliumHealthAddress) {
		b.options[key] = c.value(a, key)
		setsIt := func(override *ciliumNodeConfig) bool {
			_, sets := override.Spec.Defaults[key]
			return sets && override.Metadata.Name != ownNodeConfig && override.appliesTo(a)
		}
		if fixedOption(a, key) != "" || !overridable(a, key) || slices.ContainsFunc(c.overrides, setsIt) {
			b.outranked = append(b.outranked, key)
		}
	}
	return b
}

// listed splits an option that holds a list, which Cilium takes with commas or with spaces.
func listed(value string) []string { return strings.Fields(strings.ReplaceAll(value, ",", " ")) }

func ciliumPlane(b behaviour, _ []DNSCache) dataplane.Plane {
	hostOnly := strings.EqualFold(b.options[ciliumHostOnly], "true")
	ranges := dataplane.ParseRanges(listed(b.options[ciliumNodePortAddresses])...)
	devices := devicePattern(b.options)
	return dataplane.Plane{
		Name:       dataplane.Cilium,
		NodePorts:  &dataplane.Selection{Ranges: ranges, OnePerInterface: len(ranges) == 0},
		Attaches:   devices,
		AttachesL3: devices,
		Set: map[dataplane.Feature]bool{
			dataplane.HealthPort:           dataplane.AnswersBalancers(b.options[ciliumHealthAddress]),
			dataplane.HealthCheckNodePorts: !strings.EqualFold(b.options[ciliumHealthChecks], "false"),
			dataplane.SourceRanges:         !strings.EqualFold(b.options[ciliumSourceRanges], "false"),
			dataplane.Mesh:                 hostOnly,
			dataplane.DNSCache:             hostOnly,
		},
	}
}

// devicePattern is nil where Cilium finds its devices by itself. In its list, "eth+" stands for every name that starts so.
// A list with an exclusion, as in "!eth2", is somebody's deliberate choice, and is left to the probe.
func devicePattern(options Options) *regexp.Regexp {
	devices := listed(options[ciliumDevices])
	detects := strings.EqualFold(options[ciliumDetectsDevices], "true")
	if len(devices) == 0 || detects || strings.Contains(options[ciliumDevices], "!") {
		return nil
	}
	var patterns []string
	for _, device := range devices {
		prefix, isWildcard := strings.CutSuffix(device, "+")
		pattern := "^" + regexp.QuoteMeta(prefix)
		if !isWildcard {
			pattern += "$"
		}
		patterns = append(patterns, pattern)
	}
	return regexp.MustCompile(strings.Join(patterns, "|"))
}

func keepUnderCilium(b behaviour, loss dataplane.Effect) Options {
	switch loss.Feature {
	case dataplane.Mesh, dataplane.DNSCache:
		return Options{ciliumHostOnly: "true"}
	case dataplane.HealthCheckNodePorts:
		return Options{ciliumHealthChecks: "true"}
	case dataplane.SourceRanges:
		return Options{ciliumSourceRanges: "true"}
	case dataplane.SecondaryNodePorts:
		// A list that is there already is somebody's choice. Ours holds every address, since a floating one moves.
		if b.options[ciliumNodePortAddresses] == "" && !b.olderThan(1, 16) {
			return Options{ciliumNodePortAddresses: "0.0.0.0/0,::/0"}
		}
	case dataplane.Interfaces:
		if names := ethernetInterfaces(loss); len(names) > 0 {
			return Options{ciliumDevices: strings.Join(append(listed(b.options[ciliumDevices]), names...), " ")}
		}
	}
	return nil
}
