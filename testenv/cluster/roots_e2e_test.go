//go:build e2e

package cluster

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Each kind of host is in the matrix for one trait. A change in Debian's packages must not take it away unnoticed.
func TestHostsHaveTheirTraits(t *testing.T) {
	Require(t)
	traits := []struct {
		host         Host
		script, want string
	}{
		{Debian11, "xtables-nft-multi iptables --version", "v1.8.7"},
		{Debian12, "xtables-nft-multi iptables --version", "v1.8.9"},
		{Debian13, "xtables-nft-multi iptables --version", "v1.8.11"},
		{RHEL, "python3 -c 'import socket; print(6 * 7)'", "42"},
		{RHEL, "command -v perl iptables xtables-nft-multi || echo neither", "neither"},
		{Flatcar, "bash -c ': </dev/tcp/127.0.0.1/9' 2>&1 || :", "No such file"},
		{Flatcar, "command -v perl python3 || echo neither", "neither"},
		{BusyBox, "readlink /bin/sh", "busybox"},
	}
	for _, trait := range traits {
		root, err := HostRoot(t.Context(), os.Stderr, trait.host)
		require.NoError(t, err)
		script := "containerd --version; " + trait.script
		out, err := output(exec.Command("unshare", "--net", "--root", root, "/usr/bin/env", "-i", "PATH="+systemPath, "sh", "-ec", script))
		require.NoError(t, err, trait.host)
		assert.Contains(t, out, trait.want, trait.host)
	}
}

func TestProxyImageHasOnlyItsPrograms(t *testing.T) {
	install(t)
	archive := filepath.Join(cacheDir(), imageDir(DefaultVersion), "kube-proxy.tar")
	list, err := output(exec.Command("sh", "-ec", `tar -xOf "$1" layer.tar | tar -t`, "sh", archive))
	require.NoError(t, err)
	var programs []string
	for path := range strings.FieldsSeq(list) {
		dir, name := filepath.Split(path)
		isIPTables := strings.Contains(name, "tables-") || strings.HasSuffix(name, "6tables") || name == "iptables"
		if strings.HasSuffix(dir, "bin/") && name != "" && !isIPTables {
			programs = append(programs, name)
		}
	}
	assert.ElementsMatch(t, []string{"ipset", "kmod", "kube-proxy", "modprobe", "nft"}, programs)
}
