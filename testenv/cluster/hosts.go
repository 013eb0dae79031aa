package cluster

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// Host is a kind of operating system for a node.
type Host string

// The kinds of host. All but Machine are built from Debian's packages, by assets/hosts.sh.
const (
	Machine  Host = "machine"  // this machine's own root file system, with all that is installed on it
	Debian11 Host = "debian11" // iptables 1.8.7, as on Ubuntu 22.04, and nft 0.9.8
	Debian12 Host = "debian12"
	Debian13 Host = "debian13"
	RHEL     Host = "rhel"    // python3 and nft; no perl, no iptables
	Flatcar  Host = "flatcar" // no perl, no python, a bash without /dev/tcp, a read-only /usr
	BusyBox  Host = "busybox" // beside sshd and containerd, BusyBox alone
)

// Matrix lists the kinds of host that are built from packages.
func Matrix() []Host { return []Host{Debian11, Debian12, Debian13, RHEL, Flatcar, BusyBox} }

func (h Host) check() error {
	if h != Machine && !slices.Contains(Matrix(), h) {
		return fmt.Errorf("unknown kind of host %q: use %s or one of %s", h, Machine, Matrix())
	}
	return nil
}

// HostOf returns the kind of host that a node is.
func (c *Cluster) HostOf(node string) Host {
	host, chosen := c.Options().Hosts[node]
	if !chosen {
		return Machine
	}
	return host
}

// HostRoot returns the root file system of a kind of host, and builds it first if the cache lacks it.
// Callers must not write there: every node of that kind has it beneath its own disk.
func HostRoot(ctx context.Context, log io.Writer, host Host) (string, error) {
	if host == Machine {
		return "/", nil
	}
	if err := host.check(); err != nil {
		return "", err
	}
	held, err := lockCache(ctx, log)
	if err != nil {
		return "", err
	}
	defer held.Close()
	recipe := sha256.Sum256(asset("hosts.sh"))
	root := filepath.Join(cacheDir(), fmt.Sprintf("hosts-%.4x", recipe), string(host))
	if exists(root) {
		return root, nil
	}
	packages := nodePackages()
	packages["debian-archive-keyring"] = "/usr/share/keyrings/debian-archive-keyring.gpg"
	if err := installPackages(ctx, log, packages); err != nil {
		return "", err
	}
	fmt.Fprintln(log, "building the host", host)
	build := script(ctx, "hosts.sh", string(host), root)
	build.Env = append(os.Environ(), build.Env...) // apt may need a proxy
	return root, run(build)
}

// StopSSH ends a node's sshd. Sessions that are open stay so.
func (c *Cluster) StopSSH(ctx context.Context, node string) error {
	return c.do(ctx, node, `kill "$(cat /run/sshd.pid)"`)
}

// StartSSH undoes StopSSH.
func (c *Cluster) StartSSH(ctx context.Context, node string) error {
	return run(c.HostCommand(ctx, node, "/usr/sbin/sshd", "-E", "/var/log/sshd.log"))
}
