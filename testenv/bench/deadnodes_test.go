//go:build bench && linux

package bench

import (
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/fleet"
)

// BenchmarkDeadNodes compares a rollout past three dead nodes with the same rollout on a fleet that has none.
func BenchmarkDeadNodes(b *testing.B) {
	binary, hosts := build(b), *largeFleet/5
	rollOut := func(deadCount int) time.Duration {
		f, err := fleet.Start(b.Context(), fleet.Options{Hosts: hosts, Lag: handoverLag()})
		require.NoError(b, err)
		defer func() { require.NoError(b, f.Close()) }()
		var dead []string
		for i := range deadCount {
			dead = append(dead, f.Logins()[(i+1)*hosts/(deadCount+1)].Name)
		}
		powerOff(b, f, dead)

		startsBefore := f.Census().Starts
		run := execute(b, onFleet(b, binary, f, "run", "--set", "configSyncPeriod=9m"))
		restarted := f.Census().Starts - startsBefore
		fmt.Printf("\nWith %d of %d hosts dead: %.1f s, and %d proxies restarted\n", deadCount, hosts, run.wall.Seconds(), restarted)
		require.Equal(b, hosts-deadCount, restarted)
		return run.wall
	}
	withDead := rollOut(3)
	atMost("with dead nodes / without", ratio(withDead, rollOut(0)), 1.1)
}

// powerOff silences the hosts, and marks their Nodes as the node controller would.
func powerOff(b *testing.B, f *fleet.Fleet, hosts []string) {
	const unknown = `{"status": {"conditions": [{"type": "Ready", "status": "Unknown", "message": "Kubelet stopped posting node status."}]}}`
	f.Set(fleet.Conditions{Silent: hosts})
	for _, host := range hosts {
		execute(b, exec.CommandContext(b.Context(), f.Kubectl(), "--kubeconfig", f.Kubeconfig(), "patch", "node", host, "--subresource", "status", "-p", unknown))
	}
}
