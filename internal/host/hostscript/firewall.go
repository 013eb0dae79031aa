package hostscript

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// savedRuleFiles are those that Debian's, Red Hat's, Arch's and Alpine's services load at boot.
const savedRuleFiles = "/etc/iptables/* /etc/sysconfig/iptables /etc/sysconfig/ip6tables /etc/nftables.conf /etc/sysconfig/nftables.conf"

// Firewall is a host's own filter rules. kube-proxy opens them for Services in iptables and IPVS mode, and nothing else
// does. A firewall in a native nftables table is left out, since kube-proxy never opened that either.
type Firewall struct {
	SavedRules []string // the files that hold kube-proxy's chains and are loaded at boot

	policies map[string]string     // by chain
	rules    map[string][][]string // the words of each, by chain
}

// ReadFirewall takes one round trip.
func ReadFirewall(ctx context.Context, host remote.Runner, ipv6 bool) (Firewall, error) {
	vars := scripting.Vars{"program": "iptables", "tables": "/proc/net/ip_tables_names", "saved": savedRuleFiles}
	if ipv6 {
		vars["program"] = "ip6tables"
		vars["tables"] = "/proc/net/ip6_tables_names"
	}
	reply, err := scripting.Call(ctx, host, script("firewall", vars))
	if err != nil {
		return Firewall{}, err
	}
	return parseFirewall(reply), reply.Whole()
}

func parseFirewall(reply scripting.Reply) Firewall {
	f := Firewall{policies: map[string]string{}, rules: map[string][][]string{}}
	for _, path := range reply["saved"] {
		// A copy such as rules.v4.bak is loaded by nothing.
		if !strings.HasPrefix(path, "/etc/iptables/") || slices.ContainsFunc([]string{".v4", ".v6", ".rules", "-save"}, hasSuffix(path)) {
			f.SavedRules = append(f.SavedRules, path)
		}
	}
	for _, line := range reply["rule"] {
		words, err := shellquote.Split(line)
		switch {
		case err != nil || len(words) < 3:
		case words[0] == "-P":
			f.policies[words[1]] = words[2]
		case words[0] == "-A":
			f.rules[words[1]] = append(f.rules[words[1]], words[2:])
		}
	}
	return f
}

func hasSuffix(text string) func(string) bool {
	return func(suffix string) bool { return strings.HasSuffix(text, suffix) }
}

// DropsForwarded reports whether the FORWARD chain's policy is DROP, as Docker and ufw set it.
func (f Firewall) DropsForwarded() bool { return f.policies["FORWARD"] == "DROP" }

// Shuts reports whether no new TCP connection from outside gets to the port, whatever its source. A rule that we cannot
// judge, such as one for some sources, counts as one that might let it in.
func (f Firewall) Shuts(port uint16) bool {
	accepts, returns := f.follow("INPUT", port)
	return !accepts && (!returns || f.policies["INPUT"] == "DROP")
}

// follow says whether a connection might be accepted in a chain, and whether it might return from it. The kernel
// refuses chains that form a loop.
func (f Firewall) follow(chain string, port uint16) (accepts, returns bool) {
	for _, rule := range f.rules[chain] {
		match, target := judgeRule(rule, port)
		if match == never {
			continue
		}
		goesOn := false
		switch target {
		case "ACCEPT":
			return true, returns
		case "DROP", "REJECT":
		case "RETURN":
			returns = true
		default: // another chain, or a target such as LOG, which has no rules and so returns
			accepts, goesOn = f.follow(target, port)
			if accepts {
				return true, returns
			}
		}
		if match == always && !goesOn {
			return false, returns
		}
	}
	return false, true
}

// match is how often a rule matches a new TCP connection from outside.
type match int

const (
	never match = iota
	sometimes
	always
)

// judgeRule reads the words of a rule, which iptables prints with its target last.
func judgeRule(words []string, port uint16) (result match, target string) {
	result = always
	for i := 0; i+1 < len(words); i++ {
		option, value := words[i], words[i+1]
		if option == "-j" || option == "-g" {
			return result, value
		}
		if !strings.HasPrefix(option, "-") {
			continue
		}
		if i > 0 && words[i-1] == "!" {
			result = min(result, sometimes)
		} else {
			result = min(result, judgeOption(option, value, port))
		}
		i++
	}
	return never, ""
}

func judgeOption(option, value string, port uint16) match {
	var matches bool
	switch {
	case option == "-m" || option == "--comment":
		matches = true
	case option == "-p":
		matches = value == "tcp"
	case option == "-i" && value == "lo":
		matches = false
	case option == "--ctstate" || option == "--state":
		matches = slices.Contains(strings.Split(value, ","), "NEW")
	case option == "--dport" || option == "--dports":
		matches = listsPort(value, port)
	default:
		return sometimes
	}
	if matches {
		return always
	}
	return never
}

// listsPort reads a list such as "22,30000:32767".
func listsPort(list string, port uint16) bool {
	for item := range strings.SplitSeq(list, ",") {
		bounds := strings.Split(item, ":")
		first, _ := strconv.Atoi(bounds[0]) // iptables -S prints numbers
		last, _ := strconv.Atoi(bounds[len(bounds)-1])
		if first <= int(port) && int(port) <= last {
			return true
		}
	}
	return false
}

// ListeningPorts returns the TCP ports on which something listens, on whichever address of the host.
func ListeningPorts(ctx context.Context, host remote.Runner) (map[uint16]bool, error) {
	reply, err := scripting.Call(ctx, host, script("listeners", nil))
	if err != nil {
		return nil, err
	}
	ports := map[uint16]bool{}
	for _, text := range reply["listens"] {
		port, err := strconv.ParseUint(text, 16, 16)
		if err == nil {
			ports[uint16(port)] = true
		}
	}
	return ports, reply.Whole()
}
