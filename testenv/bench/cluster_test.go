//go:build bench && linux

package bench

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// BenchmarkMigration moves real clusters from their DaemonSet to static pods. Each contestant gets a new cluster,
// because the playbook has no way back.
func BenchmarkMigration(b *testing.B) {
	binary := build(b)
	for text := range strings.SplitSeq(*clusterSizes, ",") {
		nodes, err := strconv.Atoi(text)
		require.NoError(b, err, "-nodes")
		tool := timeMigration(b, binary, nodes, "--serial", "1")
		for _, strategy := range slices.Repeat([]string{plain, mitogen}, *ansibleRounds) {
			rival := onCluster(b, nodes, func(c *cluster.Cluster) outcome {
				return playbook(b, c.Command, strategy, "static.yaml", "-f", strconv.Itoa(*forks), "-i", c.Inventory(),
					"-e", "kubectl="+c.KubectlPath(), "-e", "kubeconfig="+c.Kubeconfig(), "-e", "scratch="+b.TempDir())
			})
			fmt.Printf("  %-58s %8.2f\n", fmt.Sprintf("playbook (%s, %.1f s) / kpmigrate run", strategy, rival.Seconds()), ratio(rival, tool))
		}
		// Up to a canary, one more worker and the control plane, the default is one at a time as well.
		if nodes > 3 {
			timeMigration(b, binary, nodes)
		}
	}
}

func timeMigration(b *testing.B, binary string, nodes int, flags ...string) time.Duration {
	log, args := filepath.Join(b.TempDir(), "log"), append([]string{"run", "--to", "static"}, flags...)
	tool := onCluster(b, nodes, func(c *cluster.Cluster) outcome {
		return execute(b, c.Command(b.Context(), binary, append(args, "-i", c.Inventory(), "--kubeconfig", c.Kubeconfig(), "--log-file", log)...))
	})
	fmt.Printf("\n%s on a kubeadm cluster of %d nodes: %.1f s (load average %s)\n", strings.Join(args, " "), nodes, tool.Seconds(), load())
	steps := readSteps(b, log)
	waits := slices.Concat(steps["wait until the old proxy has exited"], steps["wait for the new proxy's first sync"])
	require.Len(b, waits, 2*nodes)
	for _, step := range slices.Sorted(maps.Keys(steps)) {
		alone := covered(slices.Concat(steps[step], waits)) - covered(waits)
		fmt.Printf("  %7.2f s, %5.2f s of it while no node waits: %s\n", covered(steps[step]).Seconds(), alone.Seconds(), step)
	}
	own := tool - covered(waits)
	atMost(fmt.Sprintf("the tool's own share (%.2f s), per cent", own.Seconds()), 100*ratio(own, tool), 10)
	return tool
}

// onCluster times a migration, and checks that it did the job.
func onCluster(b *testing.B, nodes int, migrate func(*cluster.Cluster) outcome) time.Duration {
	c, err := cluster.Start(b.Context(), cluster.Options{Workers: nodes - 1})
	require.NoError(b, err)
	defer func() { require.NoError(b, c.Close()) }()
	wall := migrate(c).wall
	require.NoError(b, c.AwaitServices(b.Context()))
	for _, node := range c.Nodes() {
		proxies, err := c.Proxies(b.Context(), node)
		require.NoError(b, err)
		require.Len(b, proxies, 1, node)
		require.Eventually(b, func() bool {
			_, err := c.Client.CoreV1().Pods(metav1.NamespaceSystem).Get(b.Context(), "kube-proxy-"+node, metav1.GetOptions{})
			return err == nil
		}, time.Minute, 200*time.Millisecond, "%s has no static proxy", node)
	}
	return wall
}

type span struct{ start, end time.Time }

// readSteps returns when a --log-file says that each step ran, on all nodes.
func readSteps(b *testing.B, path string) map[string][]span {
	log, err := os.ReadFile(path)
	require.NoError(b, err)
	steps := map[string][]span{}
	for _, match := range regexp.MustCompile(`time=(\S+) .*msg=(?:ok|changed) .*step="(.*)" took=(\S+)`).FindAllStringSubmatch(string(log), -1) {
		end, endErr := time.Parse(time.RFC3339, match[1])
		took, tookErr := time.ParseDuration(match[3])
		require.NoError(b, errors.Join(endErr, tookErr))
		steps[match[2]] = append(steps[match[2]], span{end.Add(-took), end})
	}
	return steps
}

// covered is the time that lies in at least one of the spans.
func covered(spans []span) (total time.Duration) {
	var reached time.Time
	for _, s := range slices.SortedFunc(slices.Values(spans), func(a, b span) int { return a.start.Compare(b.start) }) {
		if s.end.After(reached) {
			total, reached = total+min(s.end.Sub(s.start), s.end.Sub(reached)), s.end
		}
	}
	return total
}
