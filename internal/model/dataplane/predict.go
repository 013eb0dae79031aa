package dataplane

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"
)

// Change is what happens to one node's data plane.
type Change struct {
	From, To Plane
	// Plain is To without the settings that the run writes to keep behaviour. It is zero if the run writes none.
	Plain Plane
	Host  Host
}

// Predict says what the change does to the cluster's Services on this node, in the order of the table. It is silent
// about a feature that nothing uses, and about one of which the table is not sure.
func (u Usage) Predict(c Change) []Effect {
	var effects []Effect
	for _, row := range Table() {
		if harm := u.harm(row, c.From, c.To, c.Host); harm != nil {
			effects = append(effects, harm.effect(row, c))
			continue
		}
		if c.Plain.Name == "" {
			continue
		}
		if averted := u.harm(row, c.From, c.Plain, c.Host); averted != nil {
			averted.outcome = Kept
			effects = append(effects, averted.effect(row, c))
		}
	}
	return effects
}

// harm is whom the end of a feature hits on one node.
type harm struct {
	services  []string
	evidence  []string
	addresses []Address
	outcome   Outcome // empty for the row's own
}

func (h *harm) effect(row Row, c Change) Effect {
	cell := row.Cell(c.To.Name)
	effect := Effect{
		Feature: row.Feature, Outcome: Lost, From: c.From.Name, To: c.To.Name, Text: row.Without,
		Services: h.services, Evidence: h.evidence, Setting: cell.Setting, Source: cell.Source, Addresses: h.addresses,
	}
	switch {
	case h.outcome == Kept:
		effect.Outcome = Kept
		effect.Text = row.Subject
	case h.outcome == Differs || row.Mild:
		effect.Outcome = Differs
	}
	return effect
}

// harm is nil where the feature stays, or nothing relies on it.
func (u Usage) harm(row Row, from, to Plane, host Host) *harm {
	switch row.Feature {
	case NodePorts, SecondaryNodePorts:
		return u.onAddresses(host, func(a Address) bool {
			wanted := a.Primary == (row.Feature == NodePorts)
			return wanted && from.selects(a) && !to.selects(a)
		})
	case Interfaces:
		return u.onUnseenInterfaces(from, to, host)
	}
	if from.Support(row.Feature) != Yes || to.Support(row.Feature) != No {
		return nil
	}
	// Whoever turns off masqueradeAll, and changes nothing else, means just that.
	if row.Mild && from.Name == to.Name {
		return nil
	}
	switch row.Feature {
	case LocalhostNodePorts:
		return u.onLocalhost(host)
	case PeerAddresses:
		return u.onAddresses(host, func(a Address) bool { return !a.Primary && !a.Published && from.selects(a) })
	case FirewallHoles:
		return u.behindFirewall(host)
	case Mesh:
		return harmIf(len(u.workloads.Meshes) > 0, harm{services: u.workloads.Meshed, evidence: u.workloads.Meshes})
	case SavedRules:
		return harmIf(len(host.SavedRules) > 0, harm{evidence: host.SavedRules})
	case Forwarding:
		return harmIf(host.DropsForwarded, harm{})
	case InvalidPackets:
		return harmIf(resetsOnInvalidPackets(host.Kernel), harm{evidence: []string{"Linux " + host.Kernel}})
	case PromptSyncs, MasqueradeAll, Scheduler:
		return &harm{} // every Service is hit
	}
	services := u.users[row.Feature]
	return harmIf(len(services) > 0, harm{services: services})
}

func harmIf(applies bool, h harm) *harm {
	if !applies {
		return nil
	}
	return &h
}

// onAddresses is the harm to NodePorts on those of the host's addresses that are hit.
func (u Usage) onAddresses(host Host, isHit func(Address) bool) *harm {
	var h harm
	for _, a := range host.Addresses {
		if isHit(a) && len(u.nodePortsOn([]Address{a})) > 0 {
			h.addresses = append(h.addresses, a)
			h.evidence = append(h.evidence, a.IP.String())
		}
	}
	h.services = u.nodePortsOn(h.addresses)
	return harmIf(len(h.addresses) > 0, h)
}

// onUnseenInterfaces counts the Node's own interface even without NodePorts, since the traffic between nodes passes it.
func (u Usage) onUnseenInterfaces(from, to Plane, host Host) *harm {
	var h harm
	for _, a := range host.Addresses {
		hasNodePorts := from.selects(a) && len(u.nodePortsOn([]Address{a})) > 0
		if (a.Primary || hasNodePorts) && from.sees(a) && !to.sees(a) {
			h.addresses = append(h.addresses, a)
			h.evidence = union(h.evidence, []string{a.Interface})
		}
	}
	h.services = u.nodePortsOn(h.addresses)
	return harmIf(len(h.addresses) > 0, h)
}

// onLocalhost needs a sign of use, since every NodePort answers there whether or not anyone asks. kube-proxy counts
// such connections from v1.31, but not by Service, and not those of a node that has yet to pull its first image.
func (u Usage) onLocalhost(host Host) *harm {
	switch {
	case len(u.nodePortsV4) == 0:
		return nil
	case host.LocalhostConnections > 0:
		evidence := fmt.Sprintf("kube-proxy has counted %d connections", host.LocalhostConnections)
		return &harm{services: u.nodePortsV4, evidence: []string{evidence}}
	case len(u.workloads.LocalRegistries) > 0:
		return &harm{services: u.workloads.LocalRegistries, evidence: []string{"pods pull their images from there"}}
	case !host.CountsLocalhost:
		return &harm{services: u.nodePortsV4, evidence: []string{"nothing counts whether they are used"}, outcome: Differs}
	}
	return nil
}

func (u Usage) behindFirewall(host Host) *harm {
	if host.Shuts == nil {
		return nil
	}
	var h harm
	for _, service := range u.healthChecked.Services {
		if host.Shuts(service.HealthCheckNodePort) {
			h.services = append(h.services, service.Name)
			h.evidence = append(h.evidence, fmt.Sprintf("port %d", service.HealthCheckNodePort))
		}
	}
	return harmIf(len(h.services) > 0, h)
}

// resetsOnInvalidPackets holds for the kernels whose conntrack lets a packet outside the TCP window reach the node
// untranslated, which then answers with a reset (kubernetes#74839).
func resetsOnInvalidPackets(kernel string) bool {
	release, err := version.ParseGeneric(kernel)
	return err == nil && !release.AtLeast(version.MajorMinor(6, 1))
}

// union returns a sorted list, and shares a's memory where b adds nothing.
func union(a, b []string) []string {
	if slices.Equal(a, b) {
		return a
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
