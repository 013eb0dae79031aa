//go:build linux

package netfilter_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
)

func TestAGlanceFindsEveryKindOfLeftover(t *testing.T) {
	t.Parallel()
	for _, p := range []proxy{nftBackend(), nftablesProxy()} {
		t.Run(p.String(), func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			h.start(p)()
			unread := func() bool {
				out, err := h.Run(t.Context(), surveyScript(p.mode))
				require.NoError(t, err)
				reply := scripting.Parse(out)
				if !reply.Has("rules-unread") {
					return false
				}
				assert.False(t, reply.Has("nf"))
				assert.Equal(t, h.links(p.mode), netfilter.ParseLinks(reply), "a glance also stands for check_links")
				return true
			}
			require.True(t, unread())
			otherMode := map[string][2]string{
				"iptables": {"nft add table ip6 kube-proxy", "nft delete table ip6 kube-proxy"},
				"nftables": {"ip6tables-nft -t nat -N KUBE-SERVICES", "ip6tables-nft -t nat -X KUBE-SERVICES"},
			}[p.mode]
			for _, leftover := range [][2]string{
				otherMode,
				{"nft add table ip kpmigrate-bridge", "nft delete table ip kpmigrate-bridge"},
				{"iptables-nft -t nat -N KPMIG-SERVICES", "iptables-nft -t nat -X KPMIG-SERVICES"},
				{"iptables-nft -N KUBE-IPVS-FILTER", "iptables-nft -X KUBE-IPVS-FILTER"},
				{"ipset create KUBE-6-CLUSTER-IP hash:ip", "ipset destroy KUBE-6-CLUSTER-IP"},
				{"ip link add kube-ipvs0 type bridge", "ip link delete kube-ipvs0"},
			} {
				for _, interpreter := range []string{"perl", "python3"} {
					h.only(interpreter)
					h.sh(leftover[0])
					assert.False(t, unread(), "%s: %s", interpreter, leftover[0])
					h.sh(leftover[1])
					require.True(t, unread(), "%s: %s", interpreter, leftover[1])
				}
			}
			h.only(everyTool()...)
			assert.False(t, unread(), "without an interpreter it cannot tell")
			h.path = fullPath
			h.sh("iptables-legacy -t nat -N KUBE-SERVICES")
			assert.False(t, unread(), "the other back end")
		})
	}
}

func TestACleanHostsRulesAreNotListed(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.sh("iptables-nft -t nat -N REPLACEMENT; ip6tables-nft -N REPLACEMENT")
	listed := func() bool {
		note := filepath.Join(t.TempDir(), "listed")
		_, err := h.Run(t.Context(), "exec 9>"+note+"\n"+strings.Replace(surveyScript(""), "save_nft() {", "save_nft() { echo >&9", 1))
		require.NoError(t, err)
		written, err := os.ReadFile(note)
		require.NoError(t, err)
		return len(written) > 0
	}
	assert.False(t, listed())
	for _, leftover := range [][2]string{
		{"iptables-nft -t nat -N KUBE-SERVICES", "iptables-nft -t nat -X KUBE-SERVICES"},
		{"ip6tables-nft -t mangle -N KUBE-PROXY-CANARY", "ip6tables-nft -t mangle -X KUBE-PROXY-CANARY"},
		{"ipset create KUBE-CLUSTER-IP hash:ip", "ipset destroy KUBE-CLUSTER-IP"},
	} {
		h.sh(leftover[0])
		assert.True(t, listed(), leftover[0])
		h.sh(leftover[1])
		require.False(t, listed(), leftover[1])
	}
}
