package proxy

import (
	"bytes"
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

func TestStaticKeepsSettings(t *testing.T) {
	for _, name := range fixtureNames() {
		t.Run(name, func(t *testing.T) {
			s := load(t, name)
			static, err := s.Static(StaticOptions{APIServer: "https://unused.example"})
			require.NoError(t, err)
			requireSameSettings(t, static.Manifest, filesOf(static), s)
			read, err := readStatic(static.Manifest, filesOf(static))
			require.NoError(t, err)
			assert.Subset(t, read.read, []string{TokenFile, CAFile})
			assert.Equal(t, s.Settings().APIServer, StaticAPIServer(static.Manifest, filesOf(static)))

			derived, err := FromStatic(static.Manifest, Site{Files: filesOf(static)})
			require.NoError(t, err)
			requireSameSettings(t, static.Manifest, filesOf(static), derived)

			again, err := viaObjects(t, s).Static(StaticOptions{})
			require.NoError(t, err)
			assert.Equal(t, static, again)
		})
	}
}

func TestStaticRefusesVariablesFromSecrets(t *testing.T) {
	for _, edit := range [][]string{
		{"{configMapKeyRef: {name: tuning, key: LEVEL}}", "{secretKeyRef: {name: access, key: uplink}}"},
		{"{name: absent, optional: true}", "{name: access}"},
	} {
		_, err := load(t, "daemonset-patched", edit...).Static(StaticOptions{})
		assert.ErrorContains(t, err, "a variable from")
		assert.ErrorContains(t, err, "access")
	}
}

func TestStaticCarriesPatches(t *testing.T) {
	s := load(t, "daemonset-patched")
	static, err := s.Static(StaticOptions{})
	require.NoError(t, err)
	modes := map[string]fs.FileMode{}
	for _, f := range static.Files {
		modes[strings.TrimPrefix(f.Path, "/var/lib/kpmigrate/proxy/"+s.ID())] = f.Mode
		assert.NotContains(t, string(f.Data), "hunter2", "the DaemonSet's credential stays in the cluster")
	}
	assert.Equal(t, map[string]fs.FileMode{"/access/kubeconfig": 0o400, "/config/nested/config.yaml": 0o644, "/scripts/watch.sh": 0o755}, modes)
	assert.Contains(t, string(static.Files[0].Data), "tls-server-name: api.example")

	pod, err := ParseManifest(static.Manifest)
	require.NoError(t, err)
	assert.Equal(t, "kube-proxy", pod.Name)
	assert.Equal(t, s.ID(), pod.Annotations[SpecAnnotation])
	assert.EqualValues(t, 2000001000, *pod.Spec.Priority)
	watcher, proxy := pod.Spec.Containers[0], pod.Spec.Containers[1]
	assert.Equal(t, []corev1.EnvVar{{Name: "W_LEVEL", Value: "3"}, {Name: "UPLINK", Value: "3"}}, watcher.Env[:2])
	assert.False(t, mounts(&watcher, credentialVolume))
	assert.Empty(t, proxy.Ports)
	assert.Equal(t, "20256", proxy.LivenessProbe.HTTPGet.Port.String())
	assert.False(t, static.NonRoot)

	static, err = load(t, "daemonset-patched", "\n      hostNetwork: true", "\n      securityContext: {runAsUser: 7, fsGroup: 7}").Static(StaticOptions{})
	require.NoError(t, err)
	assert.True(t, static.NonRoot)
	assert.EqualValues(t, 0o444, static.Files[0].Mode)
}

func TestStaticRefusals(t *testing.T) {
	for reason, edit := range map[string][]string{
		`"scratch" (persistentVolumeClaim)`: {"daemonset-patched", "- {name: scratch}", "- {name: scratch, persistentVolumeClaim: {claimName: c}}"},
		`"scratch" (csi)`:                   {"daemonset-patched", "- {name: scratch}", "- {name: scratch, csi: {driver: d}}"},
		`"watcher", which needs a service`:  {"daemonset-patched", "exec sleep infinity", "kubectl get nodes"},
		"service-account token":             {"daemonset-patched", "{name: about, mountPath", "{name: access, mountPath"},
		`image pull secret "pull"`:          {"daemonset-plain", "hostNetwork: true", "imagePullSecrets: [{name: pull}]"},
		"leaves the volume":                 {"daemonset-patched", "defaultMode: 0777", "items: [{key: watch.sh, path: ../../x}]"},
		"names no API server":               {"daemonset-in-cluster", "KUBERNETES_SERVICE_HOST", "OTHER"},
	} {
		_, err := load(t, edit[0], edit[1:]...).Static(StaticOptions{})
		assert.ErrorContains(t, err, reason)
	}
}

func TestFromStaticWorksOnABareNode(t *testing.T) {
	for _, name := range []string{"static-runner", "static-shell", "static-config"} {
		s, manifest := load(t, name), fixture(t, name)
		requireSameSettings(t, manifest, hostFor(manifest).Files, s)
		assert.Equal(t, ServiceAccount, s.ServiceAccount())
		assert.Equal(t, "https://api.example", s.Settings().APIServer)
		assert.Equal(t, "$(NODE_NAME)", processOf(t, s).get("hostname-override"))
		assert.Contains(t, s.Text(), "tokenFile: "+tokenDir)
		for _, trace := range []string{"node-a", "192.0.2.11", "/etc/kubernetes", "/opt/", "installer"} {
			assert.NotContains(t, s.Text(), trace, name)
		}
	}
	pod := processOf(t, load(t, "static-runner")).draft.pod.Spec
	assert.Equal(t, []corev1.Toleration{{Operator: "Exists"}}, pod.Tolerations)
	assert.Equal(t, "system-node-critical", pod.PriorityClassName)
	assert.Equal(t, corev1.HostPathFileOrCreate, *volumeNamed(&pod, "log").HostPath.Type)
	assert.NotNil(t, volumeNamed(&pod, "modules"))
}

func TestNodesOfOneClusterShareAnID(t *testing.T) {
	manifest := fixture(t, "static-runner", "node-a", "cp", "192.0.2.11", "192.0.2.2", "https://api.example", "https://127.0.0.1", "/secrets/kubeconfig", "/secrets/cp.conf")
	host := hostFor(manifest)
	host.NodeName, host.Addresses = "cp", []string{"192.0.2.2"}
	controlPlane, err := FromStatic(manifest, host)
	require.NoError(t, err)
	assert.Empty(t, Diff(load(t, "static-runner"), controlPlane))
	assert.Equal(t, "https://127.0.0.1", StaticAPIServer(manifest, nil))

	host.APIServer = ""
	_, err = FromStatic(manifest, host)
	assert.ErrorContains(t, err, "holds only on this node")
}

func TestManifestAsEditorsSaveIt(t *testing.T) {
	clean := fixture(t, "static-shell")
	saved := append([]byte("\xef\xbb\xbf"), bytes.ReplaceAll(clean, []byte("\n"), []byte("\r\n"))...)
	asJSON, err := toJSON(clean)
	require.NoError(t, err)
	for _, manifest := range [][]byte{saved, asJSON} {
		s, err := FromStatic(manifest, hostFor(clean))
		require.NoError(t, err)
		assert.Equal(t, load(t, "static-shell").ID(), s.ID())
	}
}

func TestHostFiles(t *testing.T) {
	for name, want := range map[string]string{"static-runner": "/opt/installer/kubeconfig", "static-config": "/opt/proxy/config.yaml"} {
		files, err := MissingHostFiles(fixture(t, name), nil)
		require.NoError(t, err)
		assert.Equal(t, []string{want}, files)
	}
	files, err := MissingHostFiles(fixture(t, "static-config"), map[string][]byte{"/opt/proxy/config.yaml": []byte(hostConfig)})
	require.NoError(t, err)
	assert.Equal(t, []string{"/opt/proxy/kubeconfig"}, files)
}

func FuzzManifest(f *testing.F) {
	for _, name := range fixtureNames() {
		f.Add(fixture(f, name))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		MaskManifest(raw)
		s, err := FromStatic(raw, hostFor(raw))
		if err != nil {
			s, err = readDaemonSet(raw)
			if err != nil {
				return
			}
		}
		require.Equal(t, s.ID(), viaJSON(t, viaObjects(t, s)).ID())
		if static, err := s.Static(StaticOptions{APIServer: "https://api.example"}); err == nil {
			pod, err := ParseManifest(static.Manifest)
			require.NoError(t, err)
			require.Empty(t, References(&pod.Spec))
			for _, file := range static.Files {
				require.True(t, within(file.Path, static.Dir), file.Path)
			}
		}
	})
}
