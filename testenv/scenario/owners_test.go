package scenario

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// The management cluster is reached by a kubeconfig, and so by a real socket on the real clock.
func TestClusterAPISwitch(t *testing.T) {
	t.Parallel()
	l := &lab{World: sim.New(sim.Options{Workers: 1}), t: t, dir: t.TempDir()}
	l.Patch(kube.Node("cp1"), `{metadata: {annotations: {cluster.x-k8s.io/owner-kind: KubeadmControlPlane,
		cluster.x-k8s.io/owner-name: prod, cluster.x-k8s.io/cluster-namespace: fleet}}}`)
	management := sim.New(sim.Options{Installer: sim.Bare})
	management.Apply("{apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: KubeadmControlPlane, metadata: {name: prod, namespace: fleet}}")
	client := management.Client(nil)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		response, err := client.RoundTrip(r)
		if assert.NoError(t, err) {
			defer response.Body.Close()
			w.WriteHeader(response.StatusCode)
			_, _ = io.Copy(w, response.Body)
		}
	}))
	defer server.Close()
	kubeconfig := filepath.Join(l.dir, "management")
	require.NoError(t, os.WriteFile(kubeconfig, fmt.Appendf(nil,
		"{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", server.URL), 0o600))
	annotations := func() map[string]string {
		return management.Object(installer.ControlPlanes()[1].In("fleet", "prod")).Meta().Annotations
	}

	assert.Contains(t, l.must("plan --to static").String(), installer.SkipAnnotation)
	l.must("run --to static --management-kubeconfig " + kubeconfig)
	assert.Contains(t, annotations(), installer.SkipAnnotation)
	l.must("rollback --management-kubeconfig " + kubeconfig)
	assert.NotContains(t, annotations(), installer.SkipAnnotation)
}

func TestRemovalTakesTheAddonManagersManifest(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		for _, host := range l.Hosts() {
			l.Patch(kube.Node(host), `{metadata: {labels: {`+layout.ReadyLabel+`: "true"}}}`)
		}
		l.Patch(installers(), `{metadata: {labels: {addonmanager.kubernetes.io/mode: Reconcile}},
			spec: {template: {spec: {nodeSelector: {`+layout.ReadyLabel+`: "true"}}}}}`)
		addon := hostscript.Private("/etc/kubernetes/addons/kube-proxy/kube-proxy-ds.yaml", []byte("kind: DaemonSet\n"))
		l.On("cp1", func(m *machine.Machine) { m.Put(addon) })
		ran()(l)
		start := l.settled()

		l.must("run --to none --yes")
		l.expect(allNone)
		assert.Nil(l.t, l.File("cp1", addon.Path).Data)
		assert.Nil(l.t, l.Object(installers()))
		l.idle("run")
		l.must("rollback")
		l.same(start)
	})
}
