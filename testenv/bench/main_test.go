//go:build bench && linux

// Package bench measures the real binary beside Ansible and at 5,000 hosts. docs/evidence.md has the method.
//
//	go test -tags bench -run '^$' -bench . -benchtime 1x ./testenv/bench
package bench

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
	"github.com/kpmigrate/kpmigrate/testenv/fleet"
)

var (
	binary       = flag.String("binary", "", "the kpmigrate to measure (default: built from this tree)")
	opensshHosts = flag.Int("openssh-hosts", 100, "hosts in the comparison with Ansible")
	forks        = flag.Int("forks", 25, "every contestant's parallelism in that comparison, and the playbook's in a migration")
	rounds       = flag.Int("rounds", 3, "runs of each contestant but Ansible")
	strategies   = flag.String("ansible", plain+" "+mitogen, "the strategies with which Ansible is timed where nothing changes")
	otherBinary  = flag.String("other-binary", "", "another kpmigrate, such as the last release, to race where nothing changes")
	clusterSizes = flag.String("nodes", "12", "sizes of the real clusters that are migrated")
	largeFleet   = flag.Int("hosts", 5000, "hosts in the large fleet; the small one has a tenth")
)

func build(b *testing.B) string {
	cluster.Require(b)
	if *binary != "" {
		return *binary
	}
	path := filepath.Join(b.TempDir(), "kpmigrate")
	out, err := exec.CommandContext(b.Context(), "go", "build", "-o", path, "../../cmd/kpmigrate").CombinedOutput()
	require.NoError(b, err, "%s", out)
	return path
}

func startFleet(b *testing.B, options fleet.Options) *fleet.Fleet {
	f, err := fleet.Start(b.Context(), options)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, f.Close()) })
	return f
}

// outcome is one run of a program.
type outcome struct {
	wall, cpu      time.Duration
	peakMB         float64
	stdout, stderr string
}

// execute runs a command that must succeed.
func execute(b *testing.B, cmd *exec.Cmd) outcome { return expect(b, 0, cmd) }

// expect runs a command with none of this user's settings, and checks its exit status.
func expect(b *testing.B, status int, cmd *exec.Cmd) outcome {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.Env = append(cmd.Env, "PATH="+os.Getenv("PATH"), "HOME="+b.TempDir(), "LC_ALL=C.UTF-8")
	start := time.Now()
	require.NoError(b, cmd.Start())
	ended, peak := make(chan struct{}), make(chan float64)
	go func() { peak <- watchMemory(cmd.Process.Pid, ended) }()
	err := cmd.Wait()
	wall := time.Since(start)
	close(ended)
	o := outcome{wall, cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), <-peak, stdout.String(), stderr.String()}
	require.Equal(b, status, cmd.ProcessState.ExitCode(), "%s: %v\n%s\n%s", cmd, err, o.stdout[max(0, len(o.stdout)-3000):], o.stderr[max(0, len(o.stderr)-3000):])
	return o
}

// watchMemory follows the kernel's high-water mark. That in wait4's answer is no use: it starts from the parent's.
func watchMemory(pid int, ended <-chan struct{}) (megabytes float64) {
	mark := regexp.MustCompile(`VmHWM:\s*(\d+) kB`)
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // it may have ended
		if match := mark.FindSubmatch(status); match != nil {
			kibibytes, _ := strconv.ParseFloat(string(match[1]), 64)
			megabytes = max(megabytes, kibibytes*1024/1e6)
		}
		select {
		case <-ended:
			return megabytes
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func onFleet(b *testing.B, tool string, f *fleet.Fleet, args ...string) *exec.Cmd {
	return exec.CommandContext(b.Context(), tool, append(args, "-i", f.Inventory(), "--kubeconfig", f.Kubeconfig())...)
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func load() string {
	text, _ := os.ReadFile("/proc/loadavg") // it is only a label
	minute, _, _ := strings.Cut(string(text), " ")
	return minute
}

// A missed target is printed and fails nothing, since a busy machine can cause it.
func verdict(what string, value float64, target string, met bool) {
	result := "MISSED"
	if met {
		result = "met"
	}
	fmt.Printf("  %-58s %8.2f   %-13s %s\n", what, value, target, result)
}

func atMost(what string, value, limit float64) {
	verdict(what, value, fmt.Sprint("at most ", limit), value <= limit)
}

func atLeast(what string, value, limit float64) {
	verdict(what, value, fmt.Sprint("at least ", limit), value >= limit)
}

func ratio[T time.Duration | int](a, b T) float64 { return float64(a) / float64(b) }
