package netfilter

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/distribution/reference"
)

// officialTools lists the programs that kube-proxy's official image carries. It has had no conntrack since kube-proxy
// began to use netlink for that.
func officialTools() []string {
	return []string{"iptables-nft", "iptables-legacy", "nft", "ipset"}
}

// toolFor names the program that reads a subject of the survey.
func toolFor(subject string) string {
	switch subject {
	case "nftables":
		return "nft"
	case "ipsets":
		return "ipset"
	}
	return strings.Replace(subject, "ip6tables", "iptables", 1)
}

// netlinkReplaces reports whether our netlink client can do a program's work.
func netlinkReplaces(tool string) bool {
	return slices.Contains([]string{"nft", "ipset", "ipvsadm", "conntrack", "nfacct"}, tool)
}

// has reports whether the program itself is at hand.
func (s Survey) has(tool string) bool { return s.hostTools[tool] || s.imageTools[tool] }

// hostCan reports whether a program's work can be done without the proxy's image.
func (s Survey) hostCan(tool string) bool {
	return s.hostTools[tool] || netlinkReplaces(tool) && s.hostTools["netlink"]
}

// usable reports whether a program's work can be done right now.
func (s Survey) usable(tool string) bool { return s.hostCan(tool) || s.imageTools[tool] }

func (s Survey) canMount(scope Scope) bool { return scope.Image != "" && s.hostTools["ctr"] }

// mountAdds reports whether mounting the image would bring programs that the survey did not have. It had none of the
// image's if no proxy runs, or if that is not privileged.
func (s Survey) mountAdds(scope Scope) bool { return len(s.imageTools) == 0 && s.canMount(scope) }

// outlook foresees what will be usable when Clean runs. By then a removed proxy's files are out of reach, except
// by mounting its image.
func (s Survey) outlook(scope Scope) func(tool string) bool {
	return func(tool string) bool {
		switch {
		case s.hostCan(tool):
			return true
		case s.imageTools[tool]:
			return scope.Keep != "" || s.canMount(scope)
		}
		return s.mountAdds(scope) && slices.Contains(officialTools(), tool)
	}
}

// obtainable fails unless the program itself is at hand, or would be with the image mounted.
func (s Survey) obtainable(tool string, scope Scope) error {
	if s.has(tool) || s.mountAdds(scope) {
		return nil
	}
	return fmt.Errorf("neither the host nor the proxy's image offers %s: install it", tool)
}

func install(tool string) string {
	if netlinkReplaces(tool) {
		return "install " + tool + ", perl or python3"
	}
	return "install " + tool
}

func (s Survey) blind() []string {
	var notes []string
	for _, subject := range s.unseen {
		if subject != "nfacct" { // countersThatStay speaks of those
			notes = append(notes, fmt.Sprintf("%s: the host has no program to read this; %s", subject, install(toolFor(subject))))
		}
	}
	for _, id := range s.unreadable {
		notes = append(notes, fmt.Sprintf("%s: the table holds native nftables rules, which iptables cannot read", id))
	}
	for _, subject := range slices.Sorted(maps.Keys(s.failures)) {
		notes = append(notes, subject+": "+s.failures[subject])
	}
	return notes
}

// countersThatStay is empty unless the plan takes iptables mode's rules away, and nothing can delete their counters.
// Not even `kube-proxy --cleanup` does.
func (s Survey) countersThatStay(p *plan) string {
	leavesIPTables := p.keep != iptablesMode && p.removes&iptablesMode != 0 && !s.ranIPVS()
	if !leavesIPTables || !slices.Contains(s.unseen, "nfacct") {
		return ""
	}
	return "nothing on the host can remove iptables mode's two nfacct counters, which would stay until the next boot and touch no traffic: " +
		install("nfacct")
}

// needs maps each program that the plan depends on to what it is for.
func (s Survey) needs(p *plan) map[string]string {
	needs := map[string]string{}
	need := func(when bool, tool, purpose string) {
		if when {
			needs[tool] = purpose
		}
	}
	for _, change := range p.tables {
		need(true, "iptables-"+change.id.backend, "iptables-"+change.id.backend+" chains")
		need(change.id.backend == "legacy" && !s.hostTools["iptables-legacy"], "flock", "iptables-legacy chains under the xtables lock")
	}
	need(p.link, "ip", ipvsLink)
	need(len(p.servers)+p.namedServers > 0, "ipvsadm", "IPVS virtual servers")
	need(len(p.nftables) > 0, "nft", "nftables tables")
	need(len(p.sets) > 0 || (p.keep != ipvsMode && s.ranIPVS() && slices.Contains(s.unseen, "ipsets")), "ipset", "ipsets")
	need(p.keep == 0 && (!p.empty() || s.savedFormat != "" || s.proxy != ""), "conntrack", "stale UDP conntrack entries")
	return needs
}

func (s Survey) missing(p *plan, usable func(tool string) bool) []string {
	var reasons []string
	needs := s.needs(p)
	for _, tool := range slices.Sorted(maps.Keys(needs)) {
		if !usable(tool) {
			reasons = append(reasons, fmt.Sprintf("nothing on the host can remove %s: %s", needs[tool], install(tool)))
		}
	}
	reasons = append(reasons, s.readFailures()...)
	for _, id := range s.unreadable {
		if slices.ContainsFunc(p.tables, func(c tableChange) bool { return c.id.command == id.command && c.id.backend == id.backend }) &&
			slices.ContainsFunc(ownedChains(), func(c ownedChain) bool { return c.table == id.name }) {
			reasons = append(reasons, fmt.Sprintf("iptables cannot read %s: move its native nftables rules to a table of their own, or upgrade iptables", id))
		}
	}
	if s.savedFormat != "" && s.savedFormat != savedFormat {
		reasons = append(reasons, fmt.Sprintf("another version of kpmigrate left a clean-up unfinished (format %q): finish it with that version", s.savedFormat))
	}
	return reasons
}

// readFailures describes the programs that failed. A kernel without IPv6, or without one of the subsystems, is no
// obstacle, and neither is an image that could not be mounted.
func (s Survey) readFailures() (reasons []string) {
	for _, subject := range slices.Sorted(maps.Keys(s.failures)) {
		problem := s.failures[subject]
		if subject != "image" && !unsupported(problem) {
			reasons = append(reasons, fmt.Sprintf("reading %s failed (%s): check that kpmigrate becomes root, and that the program works", subject, problem))
		}
	}
	return reasons
}

func unsupported(problem string) bool {
	return slices.ContainsFunc([]string{"Protocol not supported", "Address family not supported", "generation id: Invalid argument"},
		func(symptom string) bool { return strings.Contains(problem, symptom) })
}

// containerdName spells an image reference as containerd stores it. It is empty for text that is no reference.
func containerdName(image string) string {
	named, err := reference.ParseDockerRef(image)
	if err != nil {
		return ""
	}
	return named.String()
}
