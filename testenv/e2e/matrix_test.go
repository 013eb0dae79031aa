//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func threeHosts(cp1, w1, w2 cluster.Host) map[string]cluster.Host {
	return map[string]cluster.Host{"cp1": cp1, "w1": w1, "w2": w2}
}

// Two clusters hold every kind of host between them, and each is started in every IP family.
// `make mixed` picks one of these subtests by its name.
func TestMatrix(t *testing.T) {
	for _, family := range []cluster.Family{cluster.IPv4, cluster.DualStack, cluster.IPv6} {
		for _, hosts := range []map[string]cluster.Host{
			threeHosts(cluster.Debian12, cluster.Debian11, cluster.Flatcar),
			threeHosts(cluster.Debian13, cluster.RHEL, cluster.BusyBox),
		} {
			name := fmt.Sprintf("%s,%s,%s,%s", family, hosts["cp1"], hosts["w1"], hosts["w2"])
			t.Run(name, func(t *testing.T) { overSSHAndPods(ownLab(t, cluster.Options{Family: family, Hosts: hosts})) })
		}
	}
}

func overSSHAndPods(l *lab) {
	for _, node := range l.Nodes() {
		l.hasItsOwnPrograms(node)
	}
	l.part("ssh", everyJourney)
	l.part("pods", func(l *lab) {
		l.withoutSSH()
		everyJourney(l)
	})
}

func everyJourney(l *lab) {
	journeys := []struct {
		name   string
		travel func(*lab)
	}{
		{"static", staticAndBack},
		{"nftables", nftablesAndBack},
		{"removal", removalAndBack},
	}
	for _, journey := range journeys {
		start := l.objects()
		if l.part(journey.name, func(l *lab) { l.leavesNoTrace(journey.travel) }) {
			continue
		}
		// The next journey is judged by itself, whatever this one left.
		l.restore(start)
		for _, node := range l.Nodes() {
			l.sh(node, `for family in ip ip6; do nft delete table $family kube-proxy 2>/dev/null || :; done`)
		}
	}
}

// hasItsOwnPrograms is the control: a login on the node finds what its kind of host has, and none of the test's tools.
func (l *lab) hasItsOwnPrograms(node string) {
	l.t.Helper()
	const debian = "bash curl iptables nft perl"
	want := map[cluster.Host]string{
		cluster.Debian11: debian,
		cluster.Debian12: debian,
		cluster.Debian13: debian,
		cluster.RHEL:     "bash curl nft python3",
		cluster.Flatcar:  "bash curl iptables nft",
		cluster.BusyBox:  "busybox",
	}
	const list = `for p in bash busybox curl iptables jq nft perl python3 socat; do ! command -v $p >/dev/null || echo $p; done`
	login := l.Command(l.ctx, "ssh", "-F", "none", "-i", l.SSHKey(), "-o", "UserKnownHostsFile="+l.KnownHosts(), "root@"+l.Address(node), list)
	found, err := login.Output()
	l.must(err)
	assert.Equal(l.t, strings.Fields(want[l.HostOf(node)]), strings.Fields(string(found)), "the programs of %s", node)
}
