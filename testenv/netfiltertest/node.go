// Package netfiltertest simulates a node's netfilter state for tests that run no shell.
package netfiltertest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Node is a simulated kernel with every module, held as the lines that a survey of it would print. The zero
// value is a node on which no proxy ever ran. It is safe for concurrent use.
type Node struct {
	mu      sync.Mutex
	running bool
	saved   bool
	open    int
	objects []string
	foreign []string
	lacks   []string // programs
	bridge  []string // apart, since no proxy's clean-up touches it
}

// Handles reports whether a script, perhaps wrapped in another, is one that Node.Run answers.
func Handles(script string) bool { return strings.Contains(script, "# kpmigrate: netfilter ") }

// Changes reports whether such a script may change the node.
func Changes(script string) bool {
	return Handles(script) && !strings.Contains(script, "# kpmigrate: netfilter read\n")
}

const virtualServer = "server tcp 10.96.0.1 443 0 -bn"

// objectsOf is a small sample of what each mode writes.
func objectsOf(mode string) []string {
	shared := []string{
		"chain iptables-nft nat KUBE-SERVICES 1 1",
		"chain iptables-nft nat KUBE-MARK-MASQ 1 1",
		"rule iptables-nft nat -A OUTPUT -j KUBE-SERVICES",
	}
	switch mode {
	case "iptables":
		return append(shared,
			"chain iptables-nft nat KUBE-SVC-NPX46M4PTMTKRN6Y 1 1",
			"rule iptables-nft nat -A KUBE-SERVICES -d 10.96.0.1/32 -p tcp --dport 443 -j KUBE-SVC-NPX46M4PTMTKRN6Y",
			"chain iptables-nft filter KUBE-SERVICES 1 0",
			"rule iptables-nft filter -A OUTPUT -j KUBE-SERVICES",
			"counter ct_state_invalid_dropped_pkts")
	case "ipvs":
		return append(shared,
			"chain iptables-nft filter KUBE-IPVS-FILTER 1 1",
			"rule iptables-nft filter -A INPUT -j KUBE-IPVS-FILTER",
			"link", virtualServer, "set KUBE-CLUSTER-IP", "set KUBE-6-CLUSTER-IP")
	case "nftables":
		return []string{"nftable ip kube-proxy", "nftable ip6 kube-proxy"}
	}
	panic(fmt.Sprintf("netfiltertest: unknown mode %q", mode))
}

// Start does what a kube-proxy does that starts and syncs in a mode (iptables if empty). That includes its own
// incomplete clean-up of other modes, which in nftables mode wipes every virtual server.
func (n *Node) Start(mode string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.running = true
	if mode == "" {
		mode = "iptables"
	}
	bridge := slices.Clone(n.bridge)
	if mode == "nftables" {
		n.foreign = nil
		n.drop("chain", "rule", "link", "server", "set KUBE-CLUSTER-IP")
	} else {
		n.drop("nftable", "rule iptables-nft nat -A KUBE-SERVICES")
	}
	n.bridge = bridge
	for _, object := range objectsOf(mode) {
		if !slices.Contains(n.objects, object) {
			n.objects = append(n.objects, object)
		}
	}
}

// Stop ends the proxy's process. Its rules stay.
func (n *Node) Stop() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.running = false
}

// Flush removes what the proxy wrote, and leaves it running.
func (n *Node) Flush() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.objects = nil
}

// AddForeignVirtualServer adds a TCP virtual server such as keepalived's.
func (n *Node) AddForeignVirtualServer(address string, port int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.foreign = append(n.foreign, fmt.Sprintf("server tcp %s %d 0 -l", address, port))
}

// SetOpenConnections gives kube-proxy's virtual server, while it has one, so many established connections.
func (n *Node) SetOpenConnections(count int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.open = count
}

// Add adds lines of a survey, such as "chain iptables-legacy nat KUBE-SERVICES 1 1" or "module ip_vs".
func (n *Node) Add(lines ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.objects = append(n.objects, lines...)
}

// RemoveProgram takes a program from the host, such as "nft". The proxy's image offers none.
func (n *Node) RemoveProgram(name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lacks = append(n.lacks, "tool "+name+" host")
}

// Modes lists, in order, the modes of which something is present that no other mode writes.
func (n *Node) Modes() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	var present []string
	for _, pair := range [][2]string{{"iptables", "ipvs"}, {"ipvs", "iptables"}, {"nftables", "iptables"}} {
		own, other := objectsOf(pair[0]), objectsOf(pair[1])
		if slices.ContainsFunc(n.objects, func(o string) bool { return slices.Contains(own, o) && !slices.Contains(other, o) }) {
			present = append(present, pair[0])
		}
	}
	return present
}

// OnlyMode reports whether nothing is present that the mode does not write, as a survey's first glance does.
func (n *Node) OnlyMode(mode string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.bridge) == 0 && !n.saved && !slices.ContainsFunc(n.objects, func(o string) bool { return !slices.Contains(objectsOf(mode), o) })
}

// Bridged reports whether something of a netfilter.Bridge is present.
func (n *Node) Bridged() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.bridge) > 0
}

// WithdrawOurRules does what netfilter.WithdrawScript does.
func (n *Node) WithdrawOurRules() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.bridge = nil
}

// Survey is what the survey of package netfilter would print, "nf " included.
func (n *Node) Survey() string { return n.survey(false) }

func (n *Node) survey(listings bool) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	lines := slices.Concat([]string{
		"kernel 6.1.0", "offers nftables", "offers ipvs", "tool netlink host", "tool ip host", "tool iptables-nft host",
		"tool nft host",
	}, n.objects, n.foreign, n.bridge)
	lines = slices.DeleteFunc(lines, func(line string) bool { return slices.Contains(n.lacks, line) })
	for _, object := range n.objects {
		if table, ok := strings.CutPrefix(object, "nftable "); ok && listings {
			lines = append(lines, "listing table "+table+" {", "listing \tchain nat-output {",
				"listing \t\ttype nat hook output priority -100; policy accept;", "listing \t}", "listing }")
		}
	}
	if !listings {
		lines = slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "listing ") })
	}
	if i := slices.Index(lines, virtualServer); i >= 0 {
		lines[i] = strings.Replace(virtualServer, " 0 ", fmt.Sprintf(" %d ", n.open), 1)
		lines = append(lines, "backend tcp 10.96.0.1 443 10.0.0.1 6443", "member KUBE-CLUSTER-IP 10.96.0.1,tcp:443",
			"rule iptables-nft nat -A KUBE-MARK-MASQ -j MARK --set-xmark 0x4000/0x4000")
	}
	if n.running {
		lines = append(lines, "proxy 1000")
	}
	if n.saved {
		lines = append(lines, "saved 1")
	}
	return "nf " + strings.Join(lines, "\nnf ") + "\n"
}

// Run answers a script of netfilter.Clean, Describe, Bridge, Diversion or WithdrawScript.
func (n *Node) Run(_ context.Context, script string) ([]byte, error) {
	if !Handles(script) {
		return nil, fmt.Errorf("netfiltertest: not a netfilter script: %.80q", script)
	}
	if strings.Contains(script, "# kpmigrate: netfilter withdraw\n") {
		n.WithdrawOurRules()
		return nil, nil
	}
	head, steps, changes := strings.Cut(script, "\n# steps\n")
	if !changes {
		return []byte(n.survey(strings.Contains(script, "\ndetail='2'\n"))), nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.running && strings.Contains(head, "\nremoval='yes'\n") {
		return nil, &remote.ExitError{Status: 1, Stderr: "kube-proxy is running again (process 1000)"}
	}
	steps, _, _ = strings.Cut(steps, "exit $status\n")
	n.apply(steps)
	return nil, nil
}

func (n *Node) apply(steps string) {
	var call []string // the step whose input is being read
	var table string
	for line := range strings.SplitSeq(steps, "\n") {
		switch {
		case line == "END":
			call = nil
		case call == nil && strings.HasSuffix(line, " <<'END'"):
			call = strings.Fields(line)
			n.saved = n.saved || call[0] == "save_list"
		case line == "delete_link":
			n.drop("link")
		case line == "forget_list":
			n.saved = false
		case call == nil:
		case call[0] == "delete" && strings.HasPrefix(line, "nftable "):
			n.drop(line, "listing table"+strings.TrimPrefix(line, "nftable"))
		case call[0] == "delete":
			n.drop(line)
		case call[0] == "load_nftables" && strings.HasPrefix(line, "table "):
			name := strings.Join(strings.Fields(line)[1:3], " ")
			n.drop("nftable "+name, "listing table "+name)
			n.bridge = append(n.bridge, "nftable "+name, "listing "+line)
		case call[0] == "load_nftables" && strings.HasPrefix(line, "add table "):
			name := strings.TrimPrefix(line, "add table ")
			n.drop("nftable "+name, "listing table "+name)
			n.bridge = append(n.bridge, "nftable "+name)
		case call[0] == "restore" && strings.HasPrefix(line, "*"):
			table = call[1] + "-" + call[2] + " " + line[1:]
		case call[0] == "restore" && strings.HasPrefix(line, "-D "):
			n.drop("rule " + table + " -A " + line[3:])
		case call[0] == "restore" && strings.HasPrefix(line, "-X "):
			n.drop("chain "+table+" "+line[3:], "rule "+table+" -A "+line[3:])
		case call[0] == "restore" && strings.HasPrefix(line, ":KPMIG-"):
			name := strings.Fields(line[1:])[0]
			n.drop("chain "+table+" "+name, "rule "+table+" -A "+name)
			n.bridge = append(n.bridge, "chain "+table+" "+name+" 1 1")
		case call[0] == "restore" && strings.HasPrefix(line, "-A "):
			n.bridge = append(n.bridge, "rule "+table+" "+line)
		case call[0] == "restore" && strings.HasPrefix(line, "-I "):
			words := strings.SplitN(line, " ", 4)
			n.bridge = append(n.bridge, "rule "+table+" -A "+words[1]+" "+words[3])
		}
	}
}

// drop removes the objects whose lines start with any of these words.
func (n *Node) drop(starts ...string) {
	matches := func(object string) bool {
		return slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(object+" ", start+" ") })
	}
	n.objects, n.foreign = slices.DeleteFunc(n.objects, matches), slices.DeleteFunc(n.foreign, matches)
	n.bridge = slices.DeleteFunc(n.bridge, matches)
}

// DropSavedList is what deleting the file of an unfinished clean-up does.
func (n *Node) DropSavedList() { n.saved = false }
