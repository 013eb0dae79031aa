//go:build linux

package netfilter_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
)

// spyOnIPTables leaves the scripts with perl and an iptables-nft that notes its calls, and runs a command after each.
func (h *host) spyOnIPTables(after string) (calls func() string) {
	h.only("perl")
	h.sh(`: >/run/calls`)
	spy := "#!/bin/sh\necho \"$*\" >>/run/calls\n" + lookPath("xtables-nft-multi") + " \"$@\" || exit\nPATH=" + fullPath + "\n" + after + "\n"
	h.sh("cat >/run/spy <<'END'\n" + spy + "END\ninstall /run/spy " + h.path + "/xtables-nft-multi")
	return func() string { return h.sh("cat /run/calls") }
}

func TestLargeTables(t *testing.T) {
	t.Parallel()
	dirty := copies(t, proxy{mode: "iptables", backend: "nft", services: 400})

	t.Run("are read and cleaned without iptables-save and -restore", func(t *testing.T) {
		h, before := dirty(t)
		h.sh(`iptables-nft -t nat -A OUTPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES`) // a duplicate
		calls := h.spyOnIPTables("")
		h.surveyOutput()
		assert.NotContains(t, calls(), "iptables-save\n")
		h.sendUDP()
		assert.Contains(t, h.clean(netfilter.Scope{}).Counts, netfilter.Count{Kind: conntrackKind, N: 3})
		assert.Equal(t, 2, strings.Count(calls(), "iptables-restore"), "filter and mangle")
		assert.Equal(t, before, h.state())
	})

	for name, setUp := range map[string]string{
		"foreign users": `ipset create KUBE-CLUSTER-IP hash:ip,port
			iptables-nft -t nat -A KUBE-SERVICES-ADMIN -m set --match-set KUBE-CLUSTER-IP dst,dst
			iptables-nft -t nat -A DOCKER -g KUBE-SVC-LOLE4ISW44XBNF3G
			iptables-nft -t nat -A KUBE-HP-AAAAAAAAAAAAAAAA -j KUBE-MARK-MASQ`,
		"a native rule": `nft add rule ip nat DOCKER ct mark set numgen inc mod 2 jump KUBE-MARK-MASQ`,
	} {
		t.Run("look the same either way, with "+name, func(t *testing.T) {
			h, _ := dirty(t)
			h.sh(setUp)
			quick := h.survey().Leftovers(netfilter.Scope{})
			h.only(everyTool()...)
			plain := h.survey().Leftovers(netfilter.Scope{})
			assert.NotEmpty(t, append(plain.Kept, plain.Missing...))
			assert.Equal(t, plain.Counts, quick.Counts)
			assert.ElementsMatch(t, plain.Kept, quick.Kept)
			assert.Equal(t, plain.Missing, quick.Missing)
		})
	}

	t.Run("keep a chain that came into use after the read", func(t *testing.T) {
		h, before := dirty(t)
		_, err := netfilter.Clean(t.Context(), h.beforeChange(func() { h.sh("iptables-nft -t nat -A DOCKER -j KUBE-MARK-MASQ") }), netfilter.Scope{})
		require.NoError(t, err)
		assert.Empty(t, without(before, h.state()))
		assert.Contains(t, h.state(), "iptables-nft nat -A KUBE-MARK-MASQ -j MARK --set-xmark 0x4000/0x4000")
		assert.Zero(t, h.survey().Leftovers(netfilter.Scope{}).Total())
	})

	t.Run("keep a rule that was added while the handles were looked up", func(t *testing.T) {
		h, _ := dirty(t)
		const rule = "-s 192.0.2.1/32 -j RETURN"
		calls := h.spyOnIPTables(`if [ "$*" = "iptables -t nat -S OUTPUT" ] && rm /run/armed; then iptables-nft -t nat -I OUTPUT ` + rule + `; fi`)
		_, err := netfilter.Clean(t.Context(), h.beforeChange(func() { h.sh("touch /run/armed") }), netfilter.Scope{})
		require.NoError(t, err)
		assert.Equal(t, 3, strings.Count(calls(), "iptables-restore"), "the kernel refuses handles that may be outdated")
		assert.Contains(t, h.state(), "iptables-nft nat -A OUTPUT "+rule)
	})
}
