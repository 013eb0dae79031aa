package netfilter

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// imageTools lists the programs that kube-proxy's official image carries.
func imageTools() []string {
	return []string{"iptables-nft", "iptables-legacy", "nft", "ipset", "conntrack"}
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

// perlReplaces reports whether netlink.pl can do a program's work.
func perlReplaces(tool string) bool {
	return slices.Contains([]string{"nft", "ipset", "ipvsadm", "conntrack", "nfacct"}, tool)
}

// usable reports whether a program's work can be done right now.
func (s Survey) usable(tool string) bool {
	return s.tools[tool] != "" || (perlReplaces(tool) && s.tools["perl"] == "host")
}

func (s Survey) canMount(scope Scope) bool { return scope.Image != "" && s.tools["ctr"] == "host" }

// outlook foresees what will be usable when Clean runs. By then a removed proxy's files are out of reach, except
// by mounting its image.
func (s Survey) outlook(scope Scope) func(tool string) bool {
	return func(tool string) bool {
		switch {
		case s.tools[tool] == "host" || (perlReplaces(tool) && s.tools["perl"] == "host"):
			return true
		case s.tools[tool] == "image":
			return scope.Keep != "" || s.canMount(scope)
		}
		return s.proxy == "" && s.canMount(scope) && slices.Contains(imageTools(), tool)
	}
}

func install(tool string) string {
	if perlReplaces(tool) {
		return "install " + tool + " or perl"
	}
	return "install " + tool
}

func (s Survey) blind() []string {
	var notes []string
	for _, subject := range s.unseen {
		// Few hosts have the program for counters, which do no harm.
		if subject != "nfacct" || len(s.tables) > 0 {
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
		need(change.id.backend == "legacy" && s.tools["iptables-legacy"] != "host", "flock", "iptables-legacy chains under the xtables lock")
	}
	need(p.link, "ip", ipvsLink)
	need(len(p.servers)+p.namedServers > 0, "ipvsadm", "IPVS virtual servers")
	need(len(p.nftables) > 0, "nft", "nftables tables")
	need(len(p.sets) > 0 || (p.keep != ipvsMode && s.ranIPVS() && slices.Contains(s.unseen, "ipsets")), "ipset", "ipsets")
	need(p.keep == 0 && (!p.empty() || s.savedFormat != ""), "conntrack", "stale UDP conntrack entries")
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
	for _, subject := range slices.Sorted(maps.Keys(s.failures)) {
		// A kernel without IPv6, or without one of these subsystems, is no obstacle.
		if problem := s.failures[subject]; subject != "image" && !unsupported(problem) {
			reasons = append(reasons, fmt.Sprintf("reading %s failed (%s): check that kpmigrate becomes root, and that the program works", subject, problem))
		}
	}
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

func unsupported(problem string) bool {
	return slices.ContainsFunc([]string{"Protocol not supported", "Address family not supported", "generation id: Invalid argument"},
		func(symptom string) bool { return strings.Contains(problem, symptom) })
}

// containerdName spells an image reference as containerd stores it.
func containerdName(image string) string {
	if name, digest, pinned := strings.Cut(image, "@"); pinned {
		if colon := strings.LastIndex(name, ":"); colon > strings.LastIndex(name, "/") {
			name = name[:colon]
		}
		image = name + "@" + digest
	} else if strings.LastIndex(image, ":") <= strings.LastIndex(image, "/") {
		image += ":latest"
	}
	switch registry, _, nested := strings.Cut(image, "/"); {
	case !nested:
		return "docker.io/library/" + image
	case registry != "localhost" && !strings.ContainsAny(registry, ".:"):
		return "docker.io/" + image
	}
	return image
}
