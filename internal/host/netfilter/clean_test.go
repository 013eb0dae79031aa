//go:build linux

package netfilter_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
)

const conntrackKind = "UDP conntrack entries"

func nftBackend() proxy    { return proxy{mode: "iptables", backend: "nft"} }
func legacyBackend() proxy { return proxy{mode: "iptables", backend: "legacy"} }
func nftablesProxy() proxy { return proxy{mode: "nftables", backend: "nft"} }

// dirtyHost is a host with foreign objects on which a proxy has run, and its state before that.
func dirtyHost(t testing.TB, p proxy) (*host, []string) {
	h := newHost(t)
	h.plantForeign(p.backend)
	before := h.state()
	h.start(p)()
	return h, before
}

// clean also checks that the survey foretold what was removed, and that a second run has nothing to do.
func (h *host) clean(scope netfilter.Scope) netfilter.Leftovers {
	t := h.t
	t.Helper()
	planned := h.survey().Leftovers(scope)
	require.Empty(t, planned.Missing)
	removed, err := netfilter.Clean(t.Context(), h, scope)
	require.NoError(t, err)
	assert.Equal(t, planned.Counts, slices.DeleteFunc(slices.Clone(removed.Counts), func(c netfilter.Count) bool { return c.Kind == conntrackKind }))
	assert.Empty(t, h.survey().Leftovers(scope).Counts)
	again, err := netfilter.Clean(t.Context(), h.readOnly(), scope)
	require.NoError(t, err)
	assert.Zero(t, again.Total())
	return removed
}

func (h *host) readOnly() remote.Runner {
	return runnerFunc(func(script string) ([]byte, error) {
		require.True(h.t, strings.HasPrefix(script, "# kpmigrate: netfilter read\n"), "a script that changes the node")
		return h.Run(h.t.Context(), script)
	})
}

// beforeChange calls f between Clean's first read and its first write.
func (h *host) beforeChange(f func()) remote.Runner {
	return runnerFunc(func(script string) ([]byte, error) {
		if f != nil && netfiltertest.Changes(script) {
			f()
			f = nil
		}
		return h.Run(h.t.Context(), script)
	})
}

// sendUDP makes conntrack entries for three Services, and one for a foreign rule.
func (h *host) sendUDP() {
	h.sh("echo 3600 >/proc/sys/net/netfilter/nf_conntrack_udp_timeout") // this namespace's own; a slow guest outlasts 30 s
	for _, address := range []string{"10.96.0.10:53", "[fd00:96::a]:53", "10.0.0.2:30053", "192.0.2.53:53"} {
		conn, err := h.dial("udp", address)
		require.NoError(h.t, err)
		_, err = conn.Write([]byte("?"))
		require.NoError(h.t, err)
		require.NoError(h.t, conn.Close())
	}
	require.Len(h.t, h.udpDestinations(), 4)
}

func (h *host) udpDestinations() []string {
	return strings.Fields(h.sh(`for f in ipv4 ipv6; do conntrack -L -f $f -p udp; done | grep -o 'dst=.*' | cut -d' ' -f1 | sort -u`))
}

func everyTool() []string {
	return []string{"xtables-nft-multi", "xtables-legacy-multi", "nft", "ipset", "conntrack"}
}

func TestRemovalLeavesOnlyWhatIsForeign(t *testing.T) {
	for _, p := range []proxy{nftBackend(), legacyBackend(), nftablesProxy()} {
		// The newer proxy is cleaned through netlink, the older with busybox and the usual programs.
		for _, version := range []string{newProxy, oldProxy} {
			p := proxy{mode: p.mode, backend: p.backend, version: version}
			t.Run(p.String(), func(t *testing.T) {
				t.Parallel()
				h, before := dirtyHost(t, p)
				h.sendUDP()
				if p.version == oldProxy {
					h.only(everyTool()...)
					before = slices.Concat(before, h.counters()) // no program here can delete them
				}
				staysBehind := p.version == oldProxy && p.mode == "iptables"
				assert.Equal(t, staysBehind, strings.Contains(h.survey().Leftovers(netfilter.Scope{}).Harmless, "install nfacct, perl or python3"))
				assert.Empty(t, h.survey().Leftovers(netfilter.Scope{Keep: p.mode}).Harmless)
				removed := h.clean(netfilter.Scope{})
				assert.Contains(t, removed.Counts, netfilter.Count{Kind: conntrackKind, N: 3})
				assert.Equal(t, []string{"dst=192.0.2.53"}, h.udpDestinations())
				if p.version == oldProxy {
					assert.ElementsMatch(t, before, h.state())
				} else {
					assert.Equal(t, before, h.state())
					assert.Empty(t, removed.Blind)
				}
			})
		}
	}
}

// Not parallel: other tests load modules.
func TestSurveyCreatesNothing(t *testing.T) {
	h := newHost(t)
	const modules = "cut -d' ' -f1 /proc/modules 2>/dev/null || :"
	loaded := h.sh(modules)
	assert.Equal(t, netfilter.Leftovers{}, h.survey().Leftovers(netfilter.Scope{}))
	assert.NoError(t, h.survey().Supports("nftables", ""))
	assert.Equal(t, loaded, h.sh(modules))
	assert.Empty(t, h.sh("nft list tables; cat /proc/net/ip_tables_names /proc/net/ip6_tables_names 2>/dev/null || :"))
}

func TestSurveyDoesNotGrowWithServices(t *testing.T) {
	t.Parallel()
	small, _ := dirtyHost(t, nftBackend())
	large, before := dirtyHost(t, proxy{mode: "iptables", backend: "nft", services: 400})
	assert.Equal(t, strings.Count(small.surveyOutput(), "\n"), strings.Count(large.surveyOutput(), "\n"))
	large.clean(netfilter.Scope{})
	assert.Equal(t, before, large.state())
}

func TestDescribeListsExactlyWhatGoes(t *testing.T) {
	t.Parallel()
	h, before := dirtyHost(t, legacyBackend())
	text, err := netfilter.Describe(t.Context(), h.readOnly(), netfilter.Scope{})
	require.NoError(t, err)
	asState := strings.NewReplacer("nfacct counter", "nfacct").Replace(regexp.MustCompile(`-N (\S+)`).ReplaceAllString(text, ":$1 -"))
	assert.ElementsMatch(t, without(h.state(), before), strings.Split(strings.TrimSpace(asState), "\n"))
}

func TestDescribeShowsNftablesRules(t *testing.T) {
	t.Parallel()
	h, _ := dirtyHost(t, nftablesProxy())
	text, err := netfilter.Describe(t.Context(), h.readOnly(), netfilter.Scope{})
	require.NoError(t, err)
	assert.Contains(t, text, "nftables table ip6 kube-proxy\n")
	assert.Contains(t, text, "10.96.0.10 . udp . 53")
	assert.NotContains(t, text, "kube-proxy-admin")
}

func TestRefusesWhileTheProxyRuns(t *testing.T) {
	t.Parallel()
	h, _ := dirtyHost(t, nftBackend())
	dirty := h.state()
	_, err := netfilter.Clean(t.Context(), h.beforeChange(func() { h.start(nftBackend()) }), netfilter.Scope{})
	require.ErrorContains(t, err, "kube-proxy still runs")
	assert.ElementsMatch(t, dirty, h.state())
	_, err = netfilter.Clean(t.Context(), h.readOnly(), netfilter.Scope{})
	assert.ErrorContains(t, err, "kube-proxy still runs")
}

func TestRulesAddedBetweenReadAndWriteSurvive(t *testing.T) {
	for _, p := range []proxy{nftBackend(), legacyBackend()} {
		t.Run(p.String(), func(t *testing.T) {
			t.Parallel()
			h, before := dirtyHost(t, p)
			removed, err := netfilter.Clean(t.Context(), h.beforeChange(func() {
				h.sh(fmt.Sprintf("iptables-%[1]s -I INPUT -s 192.0.2.1 -j DROP; ip6tables-%[1]s -t nat -A DOCKER -j KUBE-MARK-MASQ", p.backend))
			}), netfilter.Scope{})
			require.NoError(t, err)
			state := h.state()
			assert.Empty(t, without(before, state))
			assert.Contains(t, state, "iptables-"+p.backend+" filter -A INPUT -s 192.0.2.1/32 -j DROP")
			assert.Contains(t, state, "ip6tables-"+p.backend+" nat -A DOCKER -j KUBE-MARK-MASQ")
			assert.Contains(t, state, "ip6tables-"+p.backend+" nat -A KUBE-MARK-MASQ -j MARK --set-xmark 0x4000/0x4000")
			assert.Contains(t, removed.Kept, "ip6tables-"+p.backend+" nat KUBE-MARK-MASQ: a rule in DOCKER jumps to it")
			assert.Zero(t, h.survey().Leftovers(netfilter.Scope{}).Total())
		})
	}
}

func TestKeepsWhatOthersNeed(t *testing.T) {
	const masquerade = `nat (:|-A )KUBE-(MARK-MASQ|POSTROUTING) |-j KUBE-POSTROUTING$`
	dirty := copies(t, nftBackend())
	for name, c := range map[string]struct {
		setUp         string
		scope         netfilter.Scope
		stays, reason string
	}{
		"portmap's rule": {
			setUp: "iptables-nft -t nat -N CNI-DN-1; iptables-nft -t nat -A CNI-DN-1 -p tcp --dport 8088 -j KUBE-MARK-MASQ",
			stays: `^iptables-nft (` + masquerade + `|.*-j KUBE-POSTROUTING$)`, reason: "a rule in CNI-DN-1",
		},
		"portmap's configuration": {
			setUp: `echo '{"externalSetMarkChain": "KUBE-MARK-MASQ"}' >/etc/cni/net.d/10-a.conflist`,
			stays: masquerade, reason: "10-a.conflist names it",
		},
		"old kubelet": {scope: netfilter.Scope{KubeletMinor: 26}, stays: masquerade, reason: "kubelet 1.26"},
		"an administrator's jump from a built-in chain": {
			setUp: "iptables-nft -t nat -A PREROUTING -i ovn0 -j KUBE-SERVICES",
			stays: `^iptables-nft nat :KUBE-SERVICES`, reason: "without its rules",
		},
		"a jump to one Service": {
			setUp: "iptables-nft -t nat -A DOCKER -g KUBE-SVC-LOLE4ISW44XBNF3G",
			stays: `^iptables-nft nat :KUBE-SVC-LOLE4ISW44XBNF3G`, reason: "a rule in DOCKER",
		},
		"a set in use, and names that only look alike": {
			setUp: `ipset create KUBE-CLUSTER-IP hash:ip,port; iptables-legacy -t raw -A OUTPUT -m set --match-set KUBE-CLUSTER-IP dst,dst
				iptables-nft -t nat -N KUBE-SVC-ADMIN; iptables-nft -t nat -N KUBE-SEP-0123456789abcdef`,
			stays: `^$`, reason: "ipset KUBE-CLUSTER-IP: a rule in iptables-legacy raw OUTPUT uses it",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, before := dirty(t)
			proxys := without(h.state(), before)
			h.sh(":\n" + c.setUp)
			want := without(h.state(), slices.DeleteFunc(proxys, regexp.MustCompile(c.stays).MatchString))
			assert.Contains(t, strings.Join(h.clean(c.scope).Kept, "\n"), c.reason)
			assert.Equal(t, want, h.state())
		})
	}
}

// changeMode checks that a node ends up just as if it had only ever run the new proxy.
func changeMode(t *testing.T, from, to proxy) {
	fresh, h := newHost(t), newHost(t)
	for _, host := range []*host{fresh, h} {
		host.plantForeign(from.backend)
	}
	fresh.start(to)()
	h.start(from)()
	h.start(to)
	h.clean(netfilter.Scope{Keep: to.mode})
	assert.ElementsMatch(t, fresh.state(), h.state())
}

func TestChangeOfModeOrBackEnd(t *testing.T) {
	for _, c := range [][2]proxy{
		{legacyBackend(), nftBackend()},
		{nftBackend(), legacyBackend()},
		{legacyBackend(), nftablesProxy()},
		{nftBackend(), {mode: "nftables", backend: "nft", version: oldProxy}},
		{nftablesProxy(), nftBackend()},
	} {
		t.Run(c[0].String()+" to "+c[1].String(), func(t *testing.T) {
			t.Parallel()
			changeMode(t, c[0], c[1])
		})
	}
}

// copies returns a function that makes hosts like dirtyHost's, without the cost of a proxy for each.
func copies(t testing.TB, p proxy) func(testing.TB) (*host, []string) {
	// The rules are the same in both back ends, and many of them sync far sooner in this one.
	original, _ := dirtyHost(t, proxy{mode: p.mode, backend: "legacy", services: p.services})
	var script string
	for _, command := range []string{"iptables-", "ip6tables-"} {
		rules := regexp.MustCompile(` -m nfacct --nfacct-name +\w+`).ReplaceAllString(original.sh(command+"legacy-save"), "")
		script += command + p.backend + "-restore <<'END'\n" + rules + "END\n"
	}
	return func(t testing.TB) (*host, []string) {
		h := newHost(t)
		h.plantForeign(p.backend)
		before := h.state()
		h.sh(script)
		return h, before
	}
}

// The node's shell ends before each step in turn.
func TestFinishesAfterBeingKilledAnywhere(t *testing.T) {
	t.Parallel()
	dirty := copies(t, legacyBackend())
	step := regexp.MustCompile(`(?m)^(save_list|delete|restore|forget_list|exit )`)
	for point, killed := 0, true; killed; point++ {
		h, before := dirty(t)
		h.sendUDP()
		left := point
		_, err := netfilter.Clean(t.Context(), runnerFunc(func(script string) ([]byte, error) {
			head, steps, _ := strings.Cut(script, "# steps\n")
			starts := step.FindAllStringIndex(steps, -1)
			if left >= len(starts) {
				left -= len(starts)
				return h.Run(t.Context(), script)
			}
			_, _ = h.Run(t.Context(), head+steps[:starts[left][0]]+")")
			return nil, remote.ErrInterrupted
		}), netfilter.Scope{})
		killed = err != nil
		if killed {
			require.ErrorIs(t, err, remote.ErrInterrupted)
			if point == 1 {
				assert.Equal(t, "700\n600\n", h.sh("stat -c %a /var/lib/kpmigrate /var/lib/kpmigrate/netfilter"))
			}
			unfinished := !slices.Equal(before, h.state())
			assert.Equal(t, unfinished, h.survey().Leftovers(netfilter.Scope{}).Total() > 0, "point %d", point)
			_, err = netfilter.Clean(t.Context(), h, netfilter.Scope{})
			require.NoError(t, err, "point %d", point)
		} else {
			assert.Greater(t, point, 8)
		}
		assert.Equal(t, before, h.state(), "point %d", point)
		assert.Equal(t, []string{"dst=192.0.2.53"}, h.udpDestinations(), "point %d", point)
	}
}

func TestModelAgreesWithARealNode(t *testing.T) {
	t.Parallel()
	agreeWithModel(t, "iptables", "nftables", "iptables")
}

func agreeWithModel(t *testing.T, modes ...string) {
	h, model := newHost(t), &netfiltertest.Node{}
	kinds := func(l netfilter.Leftovers) (kinds []string) {
		for _, c := range l.Counts {
			kinds = append(kinds, c.Kind)
		}
		return kinds
	}
	cleanBoth := func(scope netfilter.Scope) {
		assert.Equal(t, kinds(h.survey().Leftovers(scope)), kinds(surveyOf(t, model.Survey()).Leftovers(scope)), "keeping %q", scope.Keep)
		want, wantErr := netfilter.Clean(t.Context(), h, scope)
		got, err := netfilter.Clean(t.Context(), model, scope)
		assert.Equal(t, wantErr == nil, err == nil, "real: %v; model: %v", wantErr, err)
		assert.Equal(t, kinds(want), kinds(got))
	}
	for _, mode := range modes {
		stop := h.start(proxy{mode: mode, backend: "nft"})
		model.Start(mode)
		cleanBoth(netfilter.Scope{}) // refused
		cleanBoth(netfilter.Scope{Keep: mode})
		assert.Equal(t, []string{mode}, model.Modes())
		stop()
		model.Stop()
	}
	cleanBoth(netfilter.Scope{})
	cleanBoth(netfilter.Scope{})
	assert.Empty(t, model.Modes())
}
