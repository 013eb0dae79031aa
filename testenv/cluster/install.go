package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const releaseSite = "https://dl.k8s.io/release"

// nodePackages maps each Debian package to a file that shows it, or another build of the same program, to be there.
func nodePackages() map[string]string {
	return map[string]string{
		"busybox-static": "/bin/busybox", "conntrack": "/usr/sbin/conntrack", "containerd": "/usr/bin/containerd",
		"containernetworking-plugins": "/usr/lib/cni/ptp", "curl": "/usr/bin/curl", "etcd-server": "/usr/bin/etcd",
		"ethtool": "/usr/sbin/ethtool", "iproute2": "/bin/ip", "ipset": "/usr/sbin/ipset",
		"iptables": "/usr/sbin/xtables-nft-multi", "ipvsadm": "/usr/sbin/ipvsadm", "jq": "/usr/bin/jq", "kmod": "/bin/kmod",
		"netbase": "/etc/protocols", "nftables": "/usr/sbin/nft", "openssh-client": "/usr/bin/ssh",
		"openssh-server": "/usr/sbin/sshd", "passwd": "/usr/sbin/useradd", "procps": "/usr/bin/pgrep", "socat": "/usr/bin/socat", "sudo": "/usr/bin/sudo",
	}
}

func missingPackages(packages map[string]string) []string {
	var missing []string
	for name, file := range packages {
		if !exists(file) {
			missing = append(missing, name)
		}
	}
	slices.Sort(missing)
	return missing
}

func installPackages(ctx context.Context, log io.Writer, packages map[string]string) error {
	missing := missingPackages(packages)
	if len(missing) == 0 {
		return nil
	}
	fmt.Fprintln(log, "installing", strings.Join(missing, " "))
	// dpkg is never interrupted.
	cmd := script(context.WithoutCancel(ctx), "packages.sh", missing...)
	cmd.Env = append(os.Environ(), cmd.Env...)
	return run(cmd)
}

func binaries() []string {
	return []string{"kube-apiserver", "kube-controller-manager", "kube-log-runner", "kube-proxy", "kube-scheduler", "kubeadm", "kubectl", "kubelet"}
}

func binDir(version string) string { return filepath.Join(cacheDir(), version, "bin") }

// Program is where Install puts a Kubernetes binary.
func Program(version, name string) string { return filepath.Join(binDir(version), name) }

// imageDir is relative to the cache. Its name changes with the recipe.
func imageDir(version string) string {
	return fmt.Sprintf("images-%s-%.4x", version, sha256.Sum256(asset("images.sh")))
}

// parseVersion accepts 1.33.4 and v1.33.4, and returns the former.
func parseVersion(version string) (string, error) {
	if !regexp.MustCompile(`^v?1\.\d+\.\d+$`).MatchString(version) {
		return "", fmt.Errorf("%q is not a Kubernetes version such as %s", version, DefaultVersion)
	}
	return strings.TrimPrefix(version, "v"), nil
}

// Install puts in place what a cluster of this version needs: Debian packages, Kubernetes binaries and images.
// It does nothing when all is there. Start and Stage call it themselves.
func Install(ctx context.Context, log io.Writer, version string) error {
	version, err := parseVersion(version)
	if err != nil {
		return err
	}
	if err := Supported(); err != nil {
		return err
	}
	held, err := lockCache(ctx, log)
	if err != nil {
		return err
	}
	defer held.Close()
	if err := installPackages(ctx, log, nodePackages()); err != nil {
		return err
	}
	if err := fetchKubernetes(ctx, log, releaseSite, version); err != nil {
		return fmt.Errorf("fetching Kubernetes %s: %w", version, err)
	}
	images := filepath.Join(cacheDir(), imageDir(version))
	if exists(images) {
		return nil
	}
	coreDNS, err := fetchCoreDNS(ctx, log)
	if err != nil {
		return fmt.Errorf("fetching CoreDNS: %w", err)
	}
	wrapper, err := buildIPTablesWrapper(ctx, log)
	if err != nil {
		return fmt.Errorf("building iptables-wrapper: %w", err)
	}
	fmt.Fprintln(log, "building the images of", version)
	return run(script(ctx, "images.sh", version, binDir(version), images, coreDNS, wrapper))
}

// buildIPTablesWrapper returns the path of Kubernetes' own wrapper, which picks a back end inside the proxy's image.
func buildIPTablesWrapper(ctx context.Context, log io.Writer) (string, error) {
	const release = "v1.0.0"
	dir := filepath.Join(cacheDir(), "iptables-wrapper-"+release)
	program := filepath.Join(dir, "iptables-wrapper")
	if exists(program) {
		return program, nil
	}
	fmt.Fprintln(log, "building iptables-wrapper")
	return program, run(goInstall(ctx, dir, "sigs.k8s.io/iptables-wrappers/cmd/iptables-wrapper@"+release))
}

func goInstall(ctx context.Context, dir, program string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "go", "install", program)
	cmd.Env = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0")
	return cmd
}

// fetchCoreDNS returns the path of the program, which is conda-forge's or else built from its module.
func fetchCoreDNS(ctx context.Context, log io.Writer) (string, error) {
	dir := filepath.Join(cacheDir(), "coredns")
	program := filepath.Join(dir, "bin", "coredns")
	if exists(program) {
		return program, nil
	}
	fmt.Fprintln(log, "fetching CoreDNS")
	cmd := exec.CommandContext(ctx, "micromamba", "create", "-q", "-y", "-p", dir, "-c", "conda-forge", "coredns")
	if cmd.Err != nil {
		cmd = goInstall(ctx, filepath.Dir(program), "github.com/coredns/coredns@v1.12.1")
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	return program, run(cmd)
}

func lockCache(ctx context.Context, log io.Writer) (*os.File, error) {
	if err := os.MkdirAll(cacheDir(), 0o755); err != nil {
		return nil, err
	}
	return lock(ctx, filepath.Join(cacheDir(), "lock"), func() { fmt.Fprintln(log, "waiting for another installation") })
}

// fetchKubernetes fills the version's directory in the cache, whole or not at all.
func fetchKubernetes(ctx context.Context, log io.Writer, site, version string) error {
	if !slices.ContainsFunc(binaries(), func(name string) bool { return !exists(Program(version, name)) }) {
		return nil
	}
	final := filepath.Join(cacheDir(), version)
	partial := final + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	if mamba, err := exec.LookPath("micromamba"); err == nil {
		fmt.Fprintln(log, "fetching Kubernetes", version, "from conda-forge")
		err := run(exec.CommandContext(ctx, mamba, "create", "-q", "-y", "-p", partial, "-c", "conda-forge",
			"kubernetes-server="+version, "kubernetes-node="+version, "kubernetes-client="+version))
		if err != nil {
			return err
		}
	} else {
		fmt.Fprintln(log, "fetching Kubernetes", version, "from", site)
		for _, name := range binaries() {
			url := fmt.Sprintf("%s/v%s/bin/linux/amd64/%s", site, version, name)
			if err := download(ctx, url, filepath.Join(partial, "bin", name)); err != nil {
				return err
			}
		}
	}
	if err := os.RemoveAll(final); err != nil {
		return err
	}
	return os.Rename(partial, final)
}

// download saves a program and checks it against the digest published beside it.
func download(ctx context.Context, url, path string) error {
	var published strings.Builder
	if err := get(ctx, http.DefaultClient, url+".sha256", &published); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	digest := sha256.New()
	if err := errors.Join(get(ctx, http.DefaultClient, url, io.MultiWriter(f, digest)), f.Close()); err != nil {
		return err
	}
	want, _, _ := strings.Cut(strings.TrimSpace(published.String()), " ")
	if got := hex.EncodeToString(digest.Sum(nil)); got != want {
		return fmt.Errorf("%s has the checksum %s, but %.64q is published: try again", url, got, want)
	}
	return nil
}

func get(ctx context.Context, client *http.Client, url string, to io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 4*patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	_, err = io.Copy(to, response.Body)
	return err
}
