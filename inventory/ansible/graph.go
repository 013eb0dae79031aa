package ansible

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/kpmigrate/kpmigrate/inventory/ansible/internal/hostname"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

type group struct {
	name     string
	hosts    []*host
	children []*group
	parents  []*group
	vars     layer
	priority int
	depth    int // the longest way down from all
}

type host struct {
	name   string
	source place    // where it was first named
	direct []*group // the groups that list it
	vars   layer

	leftUngrouped bool // it was listed there, but has a group

	groups     []*group // every group above it but all, weakest first
	playGroups []*group // the same, with those that the play adds
}

type membership struct {
	group *group
	host  *host
}

type edge struct{ parent, child *group }

// graph holds groups and hosts in the order in which the sources name them.
type graph struct {
	all, ungrouped *group
	groups         map[string]*group
	hosts          map[string]*host
	groupOrder     []*group
	hostOrder      []*host
	playGroups     map[string][]*host // the members of the groups that the play fills

	members     map[membership]bool
	edges       map[edge]place
	assignments int
}

func newGraph() *graph {
	g := &graph{
		groups: map[string]*group{}, hosts: map[string]*host{},
		members: map[membership]bool{}, edges: map[edge]place{},
	}
	g.all, g.ungrouped = g.create("all"), g.create("ungrouped")
	g.addChild(g.all, g.ungrouped, place{})
	return g
}

func newGroup(name string) *group { return &group{name: name, vars: layer{}, priority: 1} }

func (g *graph) create(name string) *group {
	created := newGroup(name)
	g.groups[name] = created
	g.groupOrder = append(g.groupOrder, created)
	return created
}

func checkName(kind, name string, at place) error {
	if name == "" || len(name) > hostname.MaxLength || strings.ContainsFunc(name, unicode.IsControl) || strings.Contains(name, "\ufffd") {
		return at.errorf("a %s name needs 1 to %d characters of UTF-8, and no control characters", kind, hostname.MaxLength)
	}
	return nil
}

func (g *graph) addGroup(name string, at place) (*group, error) {
	if known := g.groups[name]; known != nil {
		return known, nil
	}
	if len(g.groups) >= maxGroups {
		return nil, at.errorf("the inventory has more than %d groups", maxGroups)
	}
	if err := checkName("group", name, at); err != nil {
		return nil, err
	}
	return g.create(name), nil
}

func (g *graph) addChild(parent, child *group, at place) {
	if _, known := g.edges[edge{parent, child}]; !known {
		g.edges[edge{parent, child}] = at
		parent.children = append(parent.children, child)
		child.parents = append(child.parents, parent)
	}
}

// addHost puts a host in a group. As in Ansible, a port counts only where the host is first named.
func (g *graph) addHost(name, port string, in *group, at place) error {
	h := g.hosts[name]
	if h == nil {
		if len(g.hosts) >= maxHosts {
			return at.errorf("the inventory has more than %d hosts", maxHosts)
		}
		if err := checkName("host", name, at); err != nil {
			return err
		}
		h = &host{name: name, source: at, vars: layer{}}
		g.hosts[name] = h
		g.hostOrder = append(g.hostOrder, h)
		port = strings.TrimLeft(port, "0")
		if port != "" {
			h.vars.set("ansible_port", data.Literal(port), at)
		}
	}
	g.join(in, h)
	return g.spend(at)
}

func (g *graph) join(in *group, h *host) {
	if !g.members[membership{in, h}] {
		g.members[membership{in, h}] = true
		in.hosts = append(in.hosts, h)
		h.direct = append(h.direct, in)
	}
}

// addHosts adds the hosts of a pattern such as "web[1:3]:2222", each with the same variables.
func (g *graph) addHosts(pattern string, vars *data.Map, in *group, at place) error {
	pattern, port, _ := hostname.SplitPort(pattern)
	names, err := hostname.Expand(pattern, maxHosts)
	if err != nil {
		return at.errorf("host %.80q: %w", pattern, err)
	}
	for _, name := range names {
		if err := g.addHost(name, port, in, at); err != nil {
			return err
		}
		if err := g.setAll(name, vars, at); err != nil {
			return err
		}
	}
	return nil
}

// setAll sets variables of a group or a host. Where both have the name, Ansible gives them to the group.
func (g *graph) setAll(name string, vars *data.Map, at place) error {
	for _, e := range vars.Entries() {
		at := at.onLine(e.Line)
		switch owner := g.groups[name]; {
		case owner == nil:
			g.hosts[name].vars.set(e.Key, e.Value, at)
		case e.Key == "ansible_group_priority":
			text, _ := data.Scalar(e.Value)
			priority, err := strconv.Atoi(text)
			if err != nil {
				return at.errorf("ansible_group_priority must be a whole number")
			}
			owner.priority = priority
		default:
			owner.vars.set(e.Key, e.Value, at)
		}
		if err := g.spend(at); err != nil {
			return err
		}
	}
	return nil
}

func (g *graph) spend(at place) error {
	g.assignments++
	if g.assignments > maxAssignments {
		return at.errorf("the inventory has more than %d group memberships and variables", maxAssignments)
	}
	return nil
}

// finish hangs loose groups under all, settles who is ungrouped, and ranks each host's groups.
func (g *graph) finish() error {
	for _, loose := range g.groupOrder[1:] {
		if len(loose.parents) == 0 {
			g.addChild(g.all, loose, place{})
		}
	}
	if err := g.settleUngrouped(); err != nil {
		return err
	}
	if err := g.measureAll(); err != nil {
		return err
	}
	for _, h := range g.hostOrder {
		h.groups = slices.DeleteFunc(g.ranked(h.direct), func(in *group) bool { return in == g.ungrouped && h.leftUngrouped })
	}
	return nil
}

func (g *graph) settleUngrouped() error {
	isUngrouped := func(in *group) bool { return in == g.ungrouped }
	for _, h := range g.hostOrder {
		groups := g.ranked(h.direct)
		switch namesake := g.groups[h.name]; {
		case len(groups) == 0 && namesake != nil:
			g.addChild(g.ungrouped, namesake, h.source) // Ansible takes the name for the group's
		case len(groups) == 0:
			g.join(g.ungrouped, h)
		case len(groups) > 1 && slices.ContainsFunc(h.direct, isUngrouped):
			h.direct = slices.DeleteFunc(h.direct, isUngrouped)
			h.leftUngrouped = true
		}
		g.assignments += len(groups)
		if g.assignments > maxAssignments {
			return g.spend(h.source)
		}
	}
	g.ungrouped.hosts = slices.DeleteFunc(g.ungrouped.hosts, func(h *host) bool { return h.leftUngrouped })
	return nil
}

func (g *graph) measureAll() error {
	measured := map[*group]bool{}
	for _, each := range g.groupOrder {
		if err := g.measure(each, nil, measured); err != nil {
			return err
		}
	}
	return nil
}

// measure sets a group's depth. below is the chain of children that led up to it.
func (g *graph) measure(current *group, below []*group, measured map[*group]bool) error {
	if measured[current] {
		return nil
	}
	if i := slices.Index(below, current); i >= 0 {
		names := []string{current.name}
		at := place{}
		parent := current
		for _, child := range slices.Backward(below[i:]) {
			names = append(names, child.name)
			at = cmp.Or(g.edges[edge{parent, child}], at)
			parent = child
		}
		return at.errorf("groups contain each other in a cycle: %s; remove one of these children", strings.Join(names, " > "))
	}
	for _, parent := range current.parents {
		if len(below) <= maxGroupDepth {
			if err := g.measure(parent, append(below, current), measured); err != nil {
				return err
			}
		}
		current.depth = max(current.depth, parent.depth+1)
		if max(current.depth, len(below)) > maxGroupDepth {
			return g.edges[edge{parent, current}].errorf("groups are nested more than %d deep at %q", maxGroupDepth, current.name)
		}
	}
	measured[current] = true
	return nil
}

func (g *graph) addPlayGroups(rules [][]string) {
	g.playGroups = map[string][]*host{}
	for _, h := range g.hostOrder {
		h.playGroups = h.groups
	}
	hosts := hostsUnder(g.all)
	for _, rule := range rules {
		target := g.groups[rule[0]]
		if target == nil {
			target = newGroup(rule[0])
			target.depth = 1
		}
		for _, h := range hosts {
			if slices.ContainsFunc(rule, h.isIn) {
				h.playGroups = g.ranked(append(slices.Clone(h.playGroups), target))
				g.playGroups[target.name] = append(g.playGroups[target.name], h)
			}
		}
	}
}

func (h *host) isIn(name string) bool {
	return slices.ContainsFunc(h.playGroups, func(g *group) bool { return g.name == name })
}

// ranked returns the groups and their ancestors, without all, in the order in which their variables apply.
func (g *graph) ranked(direct []*group) []*group {
	groups := reachable(direct, func(from *group) []*group { return from.parents })
	groups = slices.DeleteFunc(groups, func(each *group) bool { return each == g.all })
	slices.SortFunc(groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(a.depth, b.depth), cmp.Compare(a.priority, b.priority), cmp.Compare(a.name, b.name))
	})
	return groups
}

// reachable walks breadth first.
func reachable(start []*group, next func(*group) []*group) []*group {
	var found []*group
	seen := map[*group]bool{}
	visit := func(groups []*group) {
		for _, each := range groups {
			if !seen[each] {
				seen[each] = true
				found = append(found, each)
			}
		}
	}
	visit(start)
	for i := 0; i < len(found); i++ {
		visit(next(found[i]))
	}
	return found
}

// hostsUnder returns the hosts of the groups and of their descendants, in Ansible's order.
func hostsUnder(groups ...*group) []*host {
	var hosts []*host
	for _, each := range reachable(groups, func(from *group) []*group { return from.children }) {
		hosts = append(hosts, each.hosts...)
	}
	return distinct(hosts)
}

func distinct(hosts []*host) []*host {
	seen := make(map[*host]bool, len(hosts))
	return slices.DeleteFunc(hosts, func(h *host) bool {
		repeated := seen[h]
		seen[h] = true
		return repeated
	})
}

func hostNames(hosts []*host) []string {
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.name
	}
	return names
}

func groupNames(groups []*group) (names []string) {
	for _, g := range groups {
		names = append(names, g.name)
	}
	return names
}
