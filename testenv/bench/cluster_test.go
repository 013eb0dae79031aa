//go:build bench && linux

package bench

import (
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

	"github.com/kpmigrate/kpmigrate/testenv"
)

// BenchmarkMigration moves a real cluster from its DaemonSet to static pods, one node at a time. Each contestant gets
// a new cluster, because the playbook has no way back.
func BenchmarkMigration(b *testing.B) {
	binary := build(b)
	for text := range strings.SplitSeq(*clusterSizes, ",") {
		nodes, err := strconv.Atoi(text)
		require.NoError(b, err, "-nodes")
		tool := timeMigration(b, binary, nodes)
		for _, strategy := range []string{plain, mitogen}[:2*min(1, *ansibleRounds)] {
			rival := onCluster(b, nodes, func(c *testenv.Cluster) outcome {
				return playbook(b, c.Command, strategy, "static.yaml", "-f", "50", "-i", c.Inventory(),
					"-e", "kubectl="+c.KubectlPath(), "-e", "kubeconfig="+c.Kubeconfig(), "-e", "scratch="+b.TempDir())
			})
			fmt.Printf("  %-58s %8.2f\n", fmt.Sprintf("playbook (%s, %.1f s) / kpmigrate run", strategy, rival.Seconds()), ratio(rival, tool))
		}
	}
}

func timeMigration(b *testing.B, binary string, nodes int) time.Duration {
	log := filepath.Join(b.TempDir(), "log")
	tool := onCluster(b, nodes, func(c *testenv.Cluster) outcome {
		return execute(b, c.Command(b.Context(), binary, "run", "--to", "static", "--serial", "1", "-i", c.Inventory(), "--kubeconfig", c.Kubeconfig(), "--log-file", log))
	})
	fmt.Printf("\nDaemonSet to static pods on a kubeadm cluster of %d nodes: %.1f s (load average %s)\n", nodes, tool.Seconds(), load())
	steps, waiting := stepTimes(b, log), time.Duration(0)
	for _, step := range slices.Sorted(maps.Keys(steps)) {
		fmt.Printf("  %7.2f s  %s\n", steps[step].Seconds(), step)
	}
	// With one node at a time, no two of these overlap.
	for _, step := range []string{"wait until the old proxy has exited", "wait for the new proxy's first sync"} {
		require.Contains(b, steps, step)
		waiting += steps[step]
	}
	atMost(fmt.Sprintf("the tool's own share (%.1f s), per cent", (tool-waiting).Seconds()), 100*ratio(tool-waiting, tool), 10)
	return tool
}

// onCluster times a migration, and checks that it did the job.
func onCluster(b *testing.B, nodes int, migrate func(*testenv.Cluster) outcome) time.Duration {
	c, err := testenv.Start(b.Context(), testenv.Options{Workers: nodes - 1})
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

// stepTimes adds up what a --log-file says of each step, over all nodes.
func stepTimes(b *testing.B, path string) map[string]time.Duration {
	log, err := os.ReadFile(path)
	require.NoError(b, err)
	times := map[string]time.Duration{}
	for _, match := range regexp.MustCompile(`msg=(?:ok|changed) .*step=(.*) took=(\S+)`).FindAllStringSubmatch(string(log), -1) {
		took, err := time.ParseDuration(match[2])
		require.NoError(b, err)
		times[strings.Trim(match[1], `"`)] += took
	}
	return times
}
