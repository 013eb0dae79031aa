package health

import (
	"context"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"
)

func TestNodePortAddressesInTheConfigzOfCurrentReleases(t *testing.T) {
	primary, second, loopback := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("192.168.0.1"), netip.MustParseAddr("127.0.0.1")
	for release, servesLoopback := range map[string]bool{"1.35": false, "1.36": false, "1.37": true} {
		page, err := os.ReadFile("../../model/proxy/testdata/configz/" + release + ".json")
		require.NoError(t, err)
		e := healthy()
		e.Host.Exam.Settings = page
		assert.True(t, Judge(e).Healthy(), release)
		assert.True(t, e.NodePortRanges().Serve(primary), release)
		assert.False(t, e.NodePortRanges().Serve(second), release)
		assert.Equal(t, servesLoopback, e.NodePortRanges().Serve(loopback), release)

		typo := strings.NewReplacer(`"10.0.0.1/32"`, `"10.78.0.0/24"`, `"primary", "localhost"`, `"10.78.0.0/24"`, `"primary"`, `"10.78.0.0/24"`)
		e.Host.Exam.Settings = []byte(typo.Replace(string(page)))
		assert.Contains(t, Judge(e).Fault, "no NodePort answers", release)
	}
}

func TestNodePortKeywords(t *testing.T) {
	for word, served := range map[string]string{
		"all":       "10.0.0.1 192.168.0.1 127.0.0.1 fd00::1",
		"primary":   "10.0.0.1 fd00::1",
		"localhost": "127.0.0.1",
	} {
		e := healthy()
		nodePorts(word)(e.Host)
		for _, address := range strings.Fields("10.0.0.1 192.168.0.1 127.0.0.1 fd00::1") {
			want := strings.Contains(served, address)
			assert.Equal(t, want, e.NodePortRanges().Serve(netip.MustParseAddr(address)), "%s on %s", word, address)
		}
	}
}

// refusedLog is what client-go logs at the default level where nothing listens at the API's address. kube-proxy begins
// in just this way, in newNodeManager of pkg/proxy/node.go.
func refusedLog(t *testing.T) string {
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.Verbosity(0), ktesting.BufferLogs(true)))
	ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), logger))
	defer cancel()
	client, err := rest.RESTClientFor(&rest.Config{Host: "http://127.0.0.1:1", APIPath: "/api", ContentConfig: rest.ContentConfig{
		GroupVersion: &corev1.SchemeGroupVersion, NegotiatedSerializer: scheme.Codecs.WithoutConversion(),
	}})
	require.NoError(t, err)
	nodes := cache.NewFilteredListWatchFromClient(client, "nodes", "", func(*metav1.ListOptions) {})
	// A second request shows that client-go has dealt with the first failure.
	requests := make(chan struct{})
	open := nodes.WatchFuncWithContext
	nodes.WatchFuncWithContext = func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		select {
		case requests <- struct{}{}:
		case <-ctx.Done():
		}
		return open(ctx, options)
	}
	informer := cache.NewSharedInformer(nodes, &corev1.Node{}, 0)
	go informer.RunWithContext(ctx)
	go cache.WaitForNamedCacheSyncWithContext(ctx, informer.HasSynced)
	<-requests
	<-requests
	return logger.GetSink().(ktesting.Underlier).GetBuffer().String()
}

func stamped(log string, at time.Time) (text string) {
	for line := range strings.Lines(log) {
		text += at.Format(time.RFC3339Nano) + " " + line
	}
	return text
}

func TestAProxyThatIsRefusedInSilenceIsSeenToWait(t *testing.T) {
	log := refusedLog(t)
	require.NotContains(t, log, "refused", "the control")
	assert.Equal(t, Connection, judgeStart(stamped(log, now.Add(-time.Minute)), now).Kind, log)
	assert.True(t, judgeStart(stamped(log, now.Add(-time.Second)), now).Healthy(), "it has only just started")
}

// The lines are those of pkg/proxy/node.go, cmd/kube-proxy/app and pkg/proxy/config/config.go in 1.35 to 1.37.
func TestTheStartOfCurrentReleases(t *testing.T) {
	lines := strings.SplitAfter(`"Waiting for caches to sync"
"Caches are synced"
"Successfully retrieved NodeIPs" NodeIPs=["10.0.0.1"]
"kube-proxy running in dual-stack mode" primary ipFamily="IPv4"
"Using nftables Proxier"
"Version info" version="v1.37.2"
"Starting service config controller"
"Waiting for caches to sync" controller="service config"
"Starting endpoint slice config controller"
"Waiting for caches to sync" controller="endpoint slice config"
"Starting node config controller"
"Waiting for caches to sync" controller="node config"
"Caches are synced" controller="node config"
"Caches are synced" controller="service config"
"Caches are synced" controller="endpoint slice config"`, "\n")
	for count := 2; count <= len(lines); count++ {
		log := stamped(strings.Join(lines[:count], ""), now.Add(-time.Hour))
		assert.Equal(t, count == len(lines), showsSync(log), "after %d lines", count)
		assert.True(t, judgeStart(log, now).Healthy(), "after %d lines", count)
	}
}
