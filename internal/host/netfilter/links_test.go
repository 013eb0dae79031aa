//go:build linux

package netfilter_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
)

func (h *host) links(mode string) netfilter.Links {
	h.t.Helper()
	reply, err := scripting.Call(h.t.Context(), h, scripting.Script("test", nil, netfilter.LinkFunctions(), "check_links "+mode+` "$(proxy_pids)"`))
	require.NoError(h.t, err)
	return netfilter.ParseLinks(reply)
}

func TestEachLostLinkIsNamed(t *testing.T) {
	type loss struct{ command, named string }
	iptables := func(backend string) []loss {
		command := "iptables-" + backend + " -t nat "
		return []loss{
			{command + "-F PREROUTING", "chain PREROUTING no longer leads to KUBE-SERVICES"},
			{command + "-F KUBE-SERVICES", "chain KUBE-SERVICES no longer leads to any Service"},
			{command + "-F OUTPUT", "chain OUTPUT no longer leads to KUBE-SERVICES"},
			{command + "-F POSTROUTING; " + command + "-F; " + command + "-X", "chain POSTROUTING no longer leads to KUBE-POSTROUTING"},
		}
	}
	deleteRule := func(text string) string {
		return `nft delete rule ip kube-proxy services handle "$(nft -a list chain ip kube-proxy services | sed -n 's/.*` + text + `.* handle //p')"`
	}
	for p, losses := range map[proxy][]loss{
		nftBackend():    iptables("nft"),
		legacyBackend(): iptables("legacy"),
		nftablesProxy(): {
			{deleteRule("@service-ips"), "chain services no longer leads to service-ips"},
			{deleteRule("@service-nodeports"), "chain services no longer leads to service-nodeports"},
			{"nft flush chain ip kube-proxy nat-output", "chain nat-output no longer leads to services"},
			{"nft flush chain ip kube-proxy nat-postrouting", "chain nat-postrouting no longer leads to masquerading"},
			{"nft delete table ip kube-proxy", "chain nat-prerouting no longer leads to services"},
		},
	} {
		t.Run(p.String(), func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			h.start(p)
			h.sh("kill -STOP " + h.proxyPID()) // or its next sync would mend the rules
			var lost []string
			for _, next := range append([]loss{{command: ":"}}, losses...) {
				h.sh(next.command)
				if next.named != "" {
					lost = append(lost, next.named)
				}
				// With no interpreter, the proxy's own programs are asked.
				for _, programs := range [][]string{{"perl"}, {"python3"}, nil} {
					h.only(programs...)
					links := h.links(p.mode)
					assert.Empty(t, links.Unchecked)
					assert.ElementsMatch(t, lost, links.Families["IPv4"].Lost, "%v after %s", programs, next.command)
					assert.Equal(t, netfilter.FamilyLinks{Present: len(losses)}, links.Families["IPv6"], programs)
				}
			}
		})
	}
}

func (h *host) proxyPID() string {
	return h.sh(scripting.Script("test", nil, "printf %s $(proxy_pids)"))
}

func TestLinksThatCannotBeReadAreNotCalledLostOrPresent(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.only()
	for _, mode := range []string{"iptables", "nftables"} {
		links := h.links(mode)
		assert.Empty(t, links.Families, mode)
		assert.Contains(t, links.Unchecked, "not found", mode)
	}
}
