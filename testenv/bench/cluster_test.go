//go:build bench && linux

package bench

import (
	"fmt"
	"path/filepath"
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
		log := filepath.Join(b.TempDir(), "log")
		tool := onCluster(b, nodes, func(c *cluster.Cluster) outcome {
			return execute(b, c.Command(b.Context(), binary, "run", "--to", "static", "-i", c.Inventory(), "--kubeconfig", c.Kubeconfig(), "--log-file", log))
		})
		fmt.Printf("\nTo static pods on a kubeadm cluster of %d nodes: %.1f s (load average %s)\n", nodes, tool.Seconds(), load())
		printStages(b, log)
		printSteps(readSteps(b, log), nodes)
		rival := onCluster(b, nodes, func(c *cluster.Cluster) outcome {
			return playbook(b, c.Command, plain, "static.yaml", "-f", strconv.Itoa(*forks), "-i", c.Inventory(),
				"-e", "kubectl="+c.KubectlPath(), "-e", "kubeconfig="+c.Kubeconfig(), "-e", "scratch="+b.TempDir())
		})
		atLeast(fmt.Sprintf("the playbook (%.1f s) / kpmigrate run", rival.Seconds()), ratio(rival, tool), 2)
	}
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
