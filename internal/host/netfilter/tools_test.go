//go:build linux

package netfilter_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

func TestAnInterpreterAloneRemovesNftables(t *testing.T) {
	for _, interpreter := range []string{"perl", "python3"} {
		t.Run(interpreter, func(t *testing.T) {
			t.Parallel()
			h, before := dirtyHost(t, nftablesProxy())
			h.sendUDP()
			h.only(interpreter)
			h.clean(netfilter.Scope{})
			assert.Equal(t, before, h.state())
			assert.Equal(t, []string{"dst=192.0.2.53"}, h.udpDestinations())
		})
	}
}

func TestBothNetlinkClientsPrintTheSame(t *testing.T) {
	t.Parallel()
	h, _ := dirtyHost(t, nftBackend())
	h.sendUDP()
	h.sh(`nft 'add table ip6 kpmigrate-bridge
			add map ip6 kpmigrate-bridge service-ips { type ipv6_addr . inet_proto . inet_service : verdict; elements = { fd00::a . udp . 53 : drop, fd00::a . tcp . 17 : drop }; }
			add map ip6 kpmigrate-bridge service-nodeports { type inet_proto . inet_service : verdict; elements = { udp . 30053 : drop }; }'
		ipset create KUBE-CLUSTER-IP hash:ip,port; ipset add KUBE-CLUSTER-IP 10.96.0.10,udp:53
		ipset create KUBE-6-LOAD-BALANCER-SOURCE-CID hash:ip,port,net family inet6; ipset add KUBE-6-LOAD-BALANCER-SOURCE-CID fd00::9,tcp:80,fd01::/64
		ipset create KUBE-NODE-PORT-TCP bitmap:port range 0-65535; ipset add KUBE-NODE-PORT-TCP 30080`)
	printed := func(interpreter string) string {
		h.only(interpreter)
		out, err := h.Run(t.Context(), scripting.Script("test", nil, netfilter.LinkFunctions(), `set -e
			netlink list 3 5 nftables ipsets nfacct conntrack
			netlink chains ip6tables
			netlink links 'IPv4 IPv6' "$iptables_links $nftables_links"`))
		require.NoError(t, err)
		return string(out)
	}
	perl := printed("perl")
	assert.Equal(t, perl, printed("python3"))
	for _, line := range []string{
		"large iptables", "fd00:0000:0000:0000:0000:0000:0000:000a . udp . 53", "udp . 30053", "add KUBE-CLUSTER-IP 10.96.0.10,udp:53",
		"add KUBE-NODE-PORT-TCP 30080", "src=- dst=192.0.2.53 dport=53 src=10.244.9.9 sport=53", ":KUBE-SERVICES",
		"rules IPv6 present OUTPUT KUBE-SERVICES", "rules IPv4 missing services service-ips",
	} {
		assert.Contains(t, perl, "\n"+line+"\n")
	}
}

func TestPythonDeletesSetsAndCounters(t *testing.T) {
	t.Parallel()
	h, before := dirtyHost(t, nftBackend())
	h.sh("ipset create KUBE-CLUSTER-IP hash:ip,port")
	h.only("python3", "xtables-nft-multi", "xtables-legacy-multi")
	assert.Empty(t, h.clean(netfilter.Scope{}).Blind)
	assert.Equal(t, before, h.state())
}

func TestMissingToolsRefuseBeforeAnyChange(t *testing.T) {
	t.Parallel()
	h, _ := dirtyHost(t, nftBackend())
	for _, c := range []struct {
		programs []string
		advice   string
	}{
		{[]string{"perl"}, "install iptables-nft"},
		{[]string{"xtables-nft-multi"}, "install conntrack, perl or python3"},
	} {
		h.only(c.programs...)
		l := h.survey().Leftovers(netfilter.Scope{})
		assert.Positive(t, l.Total())
		assert.NotEmpty(t, l.Blind)
		assert.Contains(t, strings.Join(l.Missing, "\n"), c.advice)
		_, err := netfilter.Clean(t.Context(), h.readOnly(), netfilter.Scope{})
		assert.ErrorContains(t, err, c.advice)
	}
	h.only()
	assert.Contains(t, strings.Join(h.survey().Leftovers(netfilter.Scope{}).Blind, "\n"), "iptables-nft")
}

func TestAProgramThatFailsMidwayStopsTheCleanUp(t *testing.T) {
	t.Parallel()
	h, _ := dirtyHost(t, legacyBackend())
	h.only("perl")
	broken := "#!/bin/sh\n" + lookPath("xtables-legacy-multi") + ` "$@" | grep -v COMMIT; echo "Can't find library" >&2; exit 1`
	h.sh("printf %s " + remote.Quote(broken) + " >/run/broken; install /run/broken " + h.path + "/xtables-legacy-multi")
	assert.Positive(t, h.survey().Leftovers(netfilter.Scope{}).Total())
	_, err := netfilter.Clean(t.Context(), h.readOnly(), netfilter.Scope{})
	assert.ErrorContains(t, err, "Can't find library")
}

func TestWithoutRootNothingLooksClean(t *testing.T) {
	t.Parallel()
	h, _ := dirtyHost(t, nftBackend())
	needPrograms(t, "setpriv")
	h.shell = append([]string{lookPath("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"}, h.shell...)
	l := h.survey().Leftovers(netfilter.Scope{})
	assert.NotEmpty(t, l.Blind)
	assert.Contains(t, strings.Join(l.Missing, "\n"), "becomes root")
}

func TestBorrowsToolsFromTheRunningProxy(t *testing.T) {
	t.Parallel()
	h, _ := dirtyHost(t, legacyBackend())
	h.start(nftBackend())
	h.only()
	assert.Contains(t, strings.Join(h.survey().Leftovers(netfilter.Scope{}).Missing, "\n"), "install iptables-nft",
		"its files go with it")
	h.clean(netfilter.Scope{Keep: "iptables"})
	assert.NotContains(t, h.state(), "iptables-legacy nat :KUBE-SERVICES -")
	assert.Contains(t, h.state(), "iptables-nft nat :KUBE-SERVICES -")
}

func TestBorrowsNothingFromAnUnprivilegedProcess(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	needPrograms(t, "setpriv")
	namesake := filepath.Join(t.TempDir(), "kube-proxy")
	require.NoError(t, os.Symlink(lookPath("sleep"), namesake))
	h.background(lookPath("setpriv"), "--bounding-set=-sys_admin", "--inh-caps=-all", namesake, "600")
	h.only()
	require.Eventually(t, func() bool { return strings.Contains(h.surveyOutput(), "nf proxy ") }, time.Minute, 20*time.Millisecond)
	assert.NotContains(t, h.surveyOutput(), " image\n")
}

func (h *host) background(args ...string) {
	cmd := h.command(context.Background(), fullPath, args...)
	require.NoError(h.t, cmd.Start())
	h.t.Cleanup(func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL); _ = cmd.Wait() })
}

// importImage starts a containerd on the host's private /run and /var/lib, with an image of the proxy's tools and no shell.
func (h *host) importImage(name string) {
	needPrograms(h.t, "containerd", "ctr", "ldd", "tar")
	h.sh(`printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n' >/run/containerd.toml`)
	h.background(lookPath("containerd"), "--config", "/run/containerd.toml")
	h.sh(`mkdir -p /run/image/root/usr/sbin /run/image/root/etc; cd /run/image
		cp /etc/protocols root/etc/
		for tool in xtables-nft-multi xtables-legacy-multi nft ipset; do cp -L "$(command -v $tool)" root/usr/sbin/; done
		extensions=$(find /usr/lib /usr/lib64 -maxdepth 2 -type d -name xtables)
		cp -RL --parents $extensions root/
		ldd root/usr/sbin/* $(find $extensions -name '*statistic*') | grep -o '/[^ :]*\.so[^ :]* (' | cut -d' ' -f1 | sort -u | xargs cp -L --parents -t root
		tar -C root -cf layer.tar .
		printf '{"os":"linux","architecture":"%s","rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
			"$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')" "$(sha256sum layer.tar | cut -d' ' -f1)" >config.json
		printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' ` + remote.Quote(name) + ` >manifest.json
		tar -cf image.tar layer.tar config.json manifest.json
		for _ in $(seq 600); do [ -S /run/containerd/containerd.sock ] || sleep 0.1; done
		ctr -n k8s.io images import image.tar`)
}

func TestBorrowsToolsFromTheImage(t *testing.T) {
	t.Parallel()
	scope := netfilter.Scope{Image: "example.test/kube-proxy:v1"}
	h, before := dirtyHost(t, legacyBackend())
	h.start(nftablesProxy())()
	h.importImage(scope.Image)
	const held = "ctr -n k8s.io snapshots ls; ctr -n k8s.io leases ls; ls /run; grep -c kpmigrate /proc/self/mounts || :"
	heldBefore := h.sh(held)

	h.only("ctr", "perl")
	h.sh("iptables-nft -t nat -N KUBE-SERVICES")
	dirty := h.state()
	_, err := netfilter.Clean(t.Context(), h, netfilter.Scope{Image: "example.test/absent:v1"})
	require.ErrorContains(t, err, "its image could not be mounted")
	assert.Equal(t, dirty, h.state())

	h.only("ctr", "flock")
	_, err = netfilter.Clean(t.Context(), h, scope)
	require.ErrorContains(t, err, "install conntrack", "the official image has none")
	assert.Equal(t, dirty, h.state())

	h.only("ctr", "flock", "conntrack")
	require.Empty(t, h.survey().Leftovers(scope).Missing)
	_, err = netfilter.Clean(t.Context(), h, scope)
	require.NoError(t, err)
	assert.Equal(t, before, without(h.state(), h.counters()))
	assert.Equal(t, heldBefore, h.sh(held))
}

func TestWaitsForTheXtablesLock(t *testing.T) {
	t.Parallel()
	h, before := dirtyHost(t, legacyBackend())
	_, err := netfilter.Clean(t.Context(), h.beforeChange(func() {
		h.background(lookPath("flock"), "/run/xtables.lock", "sh", "-c", "touch /run/locked; sleep 1; iptables-legacy-save -t nat >/run/under-lock")
		h.sh("until [ -e /run/locked ]; do sleep 0.01; done")
	}), netfilter.Scope{})
	require.NoError(t, err)
	assert.Contains(t, h.sh("cat /run/under-lock"), "-A KUBE-SERVICES")
	assert.Equal(t, before, h.state())
}
