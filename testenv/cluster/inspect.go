package cluster

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Process identifies a process on a node. Two are equal only if they are the same process.
type Process struct {
	PID     int    // as the node sees it
	Started uint64 // in clock ticks since the kernel booted
}

type processStat struct {
	Process
	name   string
	parent int
	zombie bool
}

func readProcess(path string) (processStat, error) {
	stat, err := os.ReadFile(path)
	if err != nil {
		return processStat{}, err
	}
	return parseProcess(string(stat))
}

// parseProcess reads a line of /proc/PID/stat, in which the name may hold spaces and brackets.
func parseProcess(stat string) (processStat, error) {
	pid, rest, _ := strings.Cut(stat, " (")
	end := strings.LastIndex(rest, ") ")
	fields := strings.Fields(rest[end+1:])
	if end < 0 || len(fields) < 20 {
		return processStat{}, fmt.Errorf("%q is not a process's status", stat)
	}
	p := processStat{name: rest[:end], zombie: fields[0] == "Z"}
	var errs [3]error
	p.PID, errs[0] = strconv.Atoi(pid)
	p.parent, errs[1] = strconv.Atoi(fields[1])
	p.Started, errs[2] = strconv.ParseUint(fields[19], 10, 64)
	return p, errors.Join(errs[:]...)
}

// Proxies returns the kube-proxy processes on a node, oldest first.
// One that only cleans up, writes its configuration or prints its version is not counted.
func (c *Cluster) Proxies(ctx context.Context, node string) ([]Process, error) {
	list := c.localProxies
	if node == guestNode {
		list = func(string) ([]proxyCandidate, error) { return c.guestProxies(ctx) }
	}
	candidates, err := list(node)
	return realProxies(candidates), err
}

type proxyCandidate struct {
	processStat
	cmdline string
}

func realProxies(candidates []proxyCandidate) []Process {
	var proxies []Process
	for _, p := range candidates {
		// Between fork and exec, a proxy's child looks like a proxy.
		forked := slices.ContainsFunc(candidates, func(other proxyCandidate) bool { return other.PID == p.parent })
		errand := slices.ContainsFunc(strings.Split(p.cmdline, "\x00"), func(arg string) bool {
			flag, value, _ := strings.Cut(arg, "=")
			return value != "false" && slices.Contains([]string{"--cleanup", "--write-config-to", "--version", "--help", "--init-only"}, flag)
		})
		if !forked && !errand && !p.zombie && p.cmdline != "" {
			proxies = append(proxies, p.Process)
		}
	}
	slices.SortFunc(proxies, func(a, b Process) int { return int(a.Started) - int(b.Started) })
	return proxies
}

// localProxies reads the node's /proc from outside, which is cheap enough for the probe to do ten times a second.
func (c *Cluster) localProxies(node string) ([]proxyCandidate, error) {
	pid, err := c.initPID(node)
	if err != nil {
		return nil, err
	}
	proc := fmt.Sprintf("/proc/%d/root/proc/", pid)
	entries, err := os.ReadDir(proc)
	var candidates []proxyCandidate
	for _, entry := range entries {
		if entry.Name()[0] > '9' {
			continue
		}
		// A process that ends meanwhile is simply not there.
		if p, err := readProcess(proc + entry.Name() + "/stat"); err == nil && p.name == "kube-proxy" {
			cmdline, _ := os.ReadFile(proc + entry.Name() + "/cmdline")
			candidates = append(candidates, proxyCandidate{p, string(cmdline)})
		}
	}
	return candidates, err
}

func (c *Cluster) guestProxies(ctx context.Context) ([]proxyCandidate, error) {
	out, err := c.Run(ctx, guestNode, `for p in $(pgrep -x kube-proxy); do cat /proc/$p/stat /proc/$p/cmdline || true; printf '\n\n'; done`)
	var candidates []proxyCandidate
	for record := range strings.SplitSeq(out, "\n\n") {
		stat, cmdline, _ := strings.Cut(record, "\n")
		if p, err := parseProcess(stat); err == nil {
			candidates = append(candidates, proxyCandidate{p, cmdline})
		}
	}
	return candidates, err
}

// File is something written on a node's disk. A file of the machine's that the node deleted is a character device.
type File struct {
	Path string
	Mode fs.FileMode
	Hash string // SHA-256 of the content or of a link's target; empty for the rest
}

// Files lists what has been written on a node's disk, sorted by path. It leaves out what changes whenever pods run:
// /var/log, /var/lib/cni, /var/lib/containerd, and all of /var/lib/kubelet but the kubelet's configuration.
func (c *Cluster) Files(node string) ([]File, error) {
	if err := c.checkNode(node); err != nil {
		return nil, err
	}
	if node == guestNode {
		return nil, fmt.Errorf("the disk of %s cannot be listed from outside", node)
	}
	disk, err := listFiles(c.path("nodes", node, "upper"), "", func(path string) bool { return path != "/var/log" && path != "/var/lib/cni" })
	if err != nil {
		return nil, err
	}
	kubelet, err := listFiles(c.path("nodes", node, "kubelet"), "/var/lib/kubelet", func(path string) bool {
		return strings.HasSuffix(path, ".yaml") || strings.HasSuffix(path, ".env")
	})
	files := slices.Concat(disk, kubelet)
	slices.SortFunc(files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return files, err
}

func listFiles(root, mountPoint string, wanted func(path string) bool) ([]File, error) {
	var files []File
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		name := mountPoint + path[len(root):]
		if !wanted(name) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		hash, err := hashFile(path, info.Mode())
		files = append(files, File{name, info.Mode(), hash})
		return err
	})
	return files, err
}

func hashFile(path string, mode fs.FileMode) (string, error) {
	if mode&fs.ModeSymlink != 0 {
		target, err := os.Readlink(path)
		return fmt.Sprintf("%x", sha256.Sum256([]byte(target))), err
	}
	if !mode.IsRegular() {
		return "", nil
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	digest := sha256.New()
	_, err = io.Copy(digest, f)
	return fmt.Sprintf("%x", digest.Sum(nil)), err
}
