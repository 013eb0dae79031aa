//go:build linux

package netfilter_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
)

func TestAGlanceFindsEveryKindOfLeftover(t *testing.T) {
	t.Parallel()
	for _, p := range []proxy{nftBackend(), nftablesProxy()} {
		t.Run(p.String(), func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			h.start(p)()
			unread := func() bool {
				out, err := h.Run(t.Context(), "expected_mode="+p.mode+"\n"+netfilter.SurveyScript())
				require.NoError(t, err)
				return string(out) == "rules-unread\n"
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
				h.sh(leftover[0])
				assert.False(t, unread(), leftover[0])
				h.sh(leftover[1])
				require.True(t, unread(), leftover[1])
			}
			h.only(everyTool()...)
			assert.False(t, unread(), "without perl it cannot tell")
			h.path = fullPath
			h.sh("iptables-legacy -t nat -N KUBE-SERVICES")
			assert.False(t, unread(), "the other back end")
		})
	}
}
