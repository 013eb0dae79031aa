package cluster

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"text/template"
	"time"

	"github.com/kballard/go-shellquote"
	"golang.org/x/sys/unix"
)

//go:embed assets
var assets embed.FS

const (
	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	lockPath   = "/run/kplab.lock"
)

func cacheDir() string { return cmp.Or(os.Getenv("TESTENV_CACHE"), "/var/cache/kplab") }

// labDir is always a directory of our own, because it is removed whole.
func labDir() string {
	return filepath.Join(cmp.Or(os.Getenv("TESTENV_TMPDIR"), "/var/tmp"), "kplab")
}

// Supported returns nil if a cluster can run on this machine, and otherwise the reason why not.
func Supported() error {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		return fmt.Errorf("the test cluster needs linux/amd64, and this is %s/%s", runtime.GOOS, runtime.GOARCH)
	}
	if os.Geteuid() != 0 {
		return errors.New("the test cluster needs root: run this under sudo")
	}
	if !filepath.IsAbs(cacheDir()) || !filepath.IsAbs(labDir()) {
		return errors.New("TESTENV_CACHE and TESTENV_TMPDIR must be absolute paths")
	}
	if _, err := output(exec.Command("unshare", "-m", "-n", "-p", "-C", "-f", "true")); err != nil {
		return fmt.Errorf("the test cluster needs namespaces (in a container, --privileged): %w", err)
	}
	if unix.Access("/sys/fs/cgroup/memory", unix.W_OK) != nil && unix.Access("/sys/fs/cgroup/cgroup.subtree_control", unix.W_OK) != nil {
		return errors.New("the test cluster needs writable cgroups under /sys/fs/cgroup")
	}
	var disk unix.Statfs_t
	const overlayMagic = 0x794c7630
	if parent := filepath.Dir(labDir()); unix.Statfs(parent, &disk) != nil || disk.Type == overlayMagic {
		return fmt.Errorf("%s cannot hold the nodes' disks: set TESTENV_TMPDIR to a directory on ext4, XFS or tmpfs", parent)
	}
	var root, usr unix.Stat_t
	if unix.Stat("/", &root) == nil && unix.Stat("/usr", &usr) == nil && root.Dev != usr.Dev {
		return errors.New("the test cluster needs /usr on the root file system, which is each node's disk")
	}
	if missing := missingPackages(nodePackages()); len(missing) > 0 && !exists("/usr/bin/apt-get") {
		return fmt.Errorf("the test cluster needs Debian or Ubuntu, to install %s", strings.Join(missing, ", "))
	}
	return nil
}

// Require skips the test, with the reason, if no cluster can run here. Where CI is set it fails the test instead.
func Require(t testing.TB) {
	t.Helper()
	err := Supported()
	if err == nil {
		return
	}
	if os.Getenv("CI") != "" {
		t.Fatalf("CI is set, so this test may not be skipped: %v", err)
	}
	fmt.Fprintf(os.Stderr, "SKIPPED %s: %v\n", t.Name(), err)
	t.Skip(err)
}

// errLocked is what tryLock returns while another process holds the lock.
var errLocked = errors.New("locked by another process")

func tryLock(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		f.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = errLocked
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

// lock waits for a file lock, and calls onWait once if it has to.
func lock(ctx context.Context, path string, onWait func()) (*os.File, error) {
	for first := true; ; first = false {
		f, err := tryLock(path)
		if !errors.Is(err, errLocked) {
			return f, err
		}
		if first {
			onWait()
		}
		if !sleep(ctx, 200*time.Millisecond) {
			return nil, fmt.Errorf("%w: %w", err, ctx.Err())
		}
	}
}

// asset returns an embedded file. The names are constants, so a miss is a bug.
func asset(name string) []byte {
	data, err := assets.ReadFile("assets/" + name)
	if err != nil {
		panic(err)
	}
	return data
}

func render[T any](name string, data T) string {
	var out strings.Builder
	if err := template.Must(template.New(name).Parse(string(asset(name)))).Execute(&out, data); err != nil {
		panic(err)
	}
	return out.String()
}

// script returns a command that runs an embedded script. The scripts are unpacked into the cache, under their digest,
// because they outlive both this process and the lab's directory.
func script(ctx context.Context, name string, args ...string) *exec.Cmd {
	dir, err := unpackScripts()
	cmd := exec.CommandContext(ctx, "/bin/bash", append([]string{filepath.Join(dir, name)}, args...)...)
	cmd.Env = []string{"PATH=" + systemPath, "LAB_DIR=" + labDir(), "LAB_CACHE=" + cacheDir()}
	cmd.Dir = "/"
	cmd.WaitDelay = time.Second
	cmd.Err = err
	return cmd
}

func unpackScripts() (string, error) {
	paths, err := fs.Glob(assets, "assets/*.sh")
	if err != nil {
		return "", err
	}
	digest := sha256.New()
	for _, path := range paths {
		digest.Write(asset(filepath.Base(path)))
	}
	dir := filepath.Join(cacheDir(), "scripts", fmt.Sprintf("%.6x", digest.Sum(nil)))
	for _, path := range paths {
		name := filepath.Base(path)
		if target := filepath.Join(dir, name); !exists(target) {
			if err := writeFile(target, asset(name), 0o644); err != nil {
				return "", err
			}
		}
	}
	return dir, nil
}

// writeFile replaces a file in one step, making its directory if need be.
func writeFile(path string, data []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".new")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err := errors.Join(err, f.Chmod(mode), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// output runs cmd and returns its standard output. An error names the command and ends with what it last printed.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s", shellquote.Join(cmd.Args...), err, tail(stdout.String()+stderr.String()))
	}
	return stdout.String(), nil
}

func run(cmd *exec.Cmd) error {
	_, err := output(cmd)
	return err
}

func tail(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-25):], "\n")
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// patience bounds every wait. It allows for a starved or emulated CPU.
const patience = 4 * time.Minute

// await polls check until it succeeds, and otherwise says what it last saw.
func await(ctx context.Context, what string, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var last error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if !sleep(ctx, 200*time.Millisecond) {
			return fmt.Errorf("waiting for %s: %w; last seen: %w", what, ctx.Err(), last)
		}
	}
}
