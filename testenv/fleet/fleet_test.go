//go:build linux

package fleet_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/cli"
	"github.com/kpmigrate/kpmigrate/testenv/cluster"
	"github.com/kpmigrate/kpmigrate/testenv/fleet"
)

func start(t *testing.T, options fleet.Options) (f *fleet.Fleet, command func(line string) (code int, output string)) {
	cluster.Require(t)
	t.Setenv("HOME", t.TempDir())
	t.Setenv("SSH_AUTH_SOCK", "")
	f, err := fleet.Start(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, f.Close()) })
	return f, func(line string) (int, string) {
		var stdout, stderr strings.Builder
		code := cli.Main(t.Context(), cli.System{
			Args:    append(strings.Fields("kpmigrate "+line), "-i", f.Inventory(), "--kubeconfig", f.Kubeconfig()),
			OpenPod: f.OpenPod, Stdin: strings.NewReader(""), Stdout: &stdout, Stderr: &stderr, Getenv: func(string) string { return "" },
		})
		return code, stdout.String() + stderr.String()
	}
}

// thereAndBack moves a fleet to static pods and rolls that back.
func thereAndBack(t *testing.T, hosts int, conditions fleet.Conditions) fleet.Census {
	f, command := start(t, fleet.Options{Hosts: hosts})
	f.Set(conditions)
	for i, step := range []struct {
		line   string
		static int
	}{{"run --to static", hosts}, {"rollback", 0}} {
		// A host that cannot be read refuses the whole run, and an operator would then repeat it.
		code, output := command(step.line)
		for try := 0; code != 0 && strings.Contains(output, "cannot be read") && try < 5; try++ {
			code, output = command(step.line)
		}
		require.Zero(t, code, output)
		require.NoError(t, f.Settle(t.Context()))
		census := f.Census()
		require.Equal(t, step.static, census.Static, step.line)
		require.InDelta(t, hosts*(i+2), census.Starts, float64(census.Fallbacks), step.line)
		require.LessOrEqual(t, census.Overlaps, census.Fallbacks, step.line)
	}
	return f.Census()
}

// The simulated hosts imitate a shell, so a change to what the client sends can break them and the benchmarks.
func TestSimulatedHostsAnswerTheRealClient(t *testing.T) {
	const hosts = 3
	require.Equal(t, 2*hosts, thereAndBack(t, hosts, fleet.Conditions{}).Logins, "one login per host and command")
}

func TestTheAPIServerLooksForAKubeletOnLoopback(t *testing.T) {
	f, _ := start(t, fleet.Options{Hosts: 1})
	logs := exec.CommandContext(t.Context(), f.Kubectl(), "--kubeconfig", f.Kubeconfig(), "-n", "kube-system", "logs", "daemonset/kube-proxy")
	output, err := logs.CombinedOutput()
	require.Error(t, err, "the fleet's kubelets serve no logs")
	require.Contains(t, string(output), "dial tcp 127.")
}

func TestOpenSSHHostsReadAsHealthy(t *testing.T) {
	f, command := start(t, fleet.Options{Hosts: 3, Services: 2})
	for _, line := range []string{"run --to static --limit n0001", "run --to none --replacement other --yes --limit n0002"} {
		code, output := command(line)
		require.Zero(t, code, output)
	}
	require.NoError(t, f.UseOpenSSH(t.Context()))
	// One at a time, all hosts but the first get their probe together with the fact script.
	code, output := command("status -o json --forks 1")
	require.Zero(t, code, output)
	for _, state := range []string{"static", "none", "daemonset"} {
		require.Equal(t, 1, strings.Count(output, `"state": "`+state+`"`), output)
	}
	require.NotContains(t, output, "unchecked")
	require.NotContains(t, output, "not checked")
	require.Equal(t, 3*16, f.Census().Questions)
}
