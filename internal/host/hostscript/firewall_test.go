package hostscript

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
)

func TestWhichFirewallsShutAPort(t *testing.T) {
	const usual = `-A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A INPUT -i lo -j ACCEPT
-A INPUT -p icmp -j ACCEPT
-A INPUT -p tcp -m tcp --dport 22 -m comment --comment "-j DROP is not meant" -j ACCEPT
`
	const ufw = `-P INPUT DROP
-A INPUT -j ufw-before-input
-A ufw-before-input -j ufw-not-local
-A ufw-before-input -d 224.0.0.251/32 -p udp -m udp --dport 5353 -j ACCEPT
-A ufw-before-input -j ufw-user-input
-A ufw-not-local -m addrtype --dst-type LOCAL -j RETURN
-A ufw-not-local -j DROP
`
	const reject = "-A INPUT -j REJECT --reject-with icmp-host-prohibited\n"
	for name, c := range map[string]struct {
		rules string
		shuts bool
	}{
		"no rules":              {"", false},
		"a policy of ACCEPT":    {"-P INPUT ACCEPT\n" + usual, false},
		"a policy of DROP":      {"-P INPUT DROP\n" + usual, true},
		"a last rule":           {"-P INPUT ACCEPT\n" + usual + reject, true},
		"logged, then rejected": {usual + "-A INPUT -j LOG --log-prefix \"in: \"\n" + reject, true},
		"the port is opened":    {usual + "-A INPUT -p tcp -m multiport --dports 80,30000:32767 -j ACCEPT\n" + reject, false},
		"opened too late":       {usual + reject + "-A INPUT -p tcp -m tcp --dport 31000 -j ACCEPT\n", true},
		"opened for UDP":        {"-P INPUT DROP\n-A INPUT -p udp -m udp --dport 31000 -j ACCEPT\n", true},
		"opened to a source":    {"-P INPUT DROP\n-A INPUT -s 10.0.0.0/8 -j ACCEPT\n", false},
		"all but SSH is opened": {"-P INPUT DROP\n-A INPUT -p tcp -m tcp ! --dport 22 -j ACCEPT\n", false},
		"one source is dropped": {"-A INPUT -s 192.0.2.1/32 -j DROP\n", false},
		"the range is dropped":  {"-A INPUT -p tcp -m tcp --dport 30000:32767 -j DROP\n", true},
		"ufw":                   {ufw, true},
		"ufw with the range":    {ufw + "-A ufw-user-input -p tcp -m multiport --dports 30000:32767 -j ACCEPT\n", false},
	} {
		firewall := parseFirewall(scripting.Reply{"rule": strings.Split(c.rules, "\n")})
		assert.Equal(t, c.shuts, firewall.Shuts(31000), name)
	}
}

func TestOnlyLoadedFilesCountAsSavedRules(t *testing.T) {
	firewall := parseFirewall(scripting.Reply{"saved": {"/etc/iptables/rules.v4", "/etc/iptables/rules.v4.bak", "/etc/sysconfig/iptables"}})
	assert.Equal(t, []string{"/etc/iptables/rules.v4", "/etc/sysconfig/iptables"}, firewall.SavedRules)
}
