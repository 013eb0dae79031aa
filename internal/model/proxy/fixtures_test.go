package proxy

import (
	"encoding/json"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

const (
	hostKubeconfig = `
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:6443", certificate-authority: ca.crt}}]
users: [{name: u, user: {token: hunter2}}]
`
	hostConfig = `
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: /conf/kubeconfig}
hostnameOverride: node-a
bindAddress: 192.0.2.11
mode: nftables
`
)

// fixture reads a file of testdata, replacing pairs of old and new text.
func fixture(t testing.TB, name string, edits ...string) []byte {
	t.Helper()
	raw, err := os.ReadFile("testdata/" + name + ".yaml")
	require.NoError(t, err)
	text := string(raw)
	for i := 0; i < len(edits); i += 2 {
		require.Contains(t, text, edits[i])
		text = strings.ReplaceAll(text, edits[i], edits[i+1])
	}
	return []byte(text)
}

// readDaemonSet reads a DaemonSet followed by its ConfigMaps and Secrets, all with plain-text data.
func readDaemonSet(raw []byte) (Spec, error) {
	documents := strings.Split(string(raw), "\n---\n")
	data := sources{}
	for _, document := range documents[1:] {
		var source corev1.ConfigMap
		if err := yaml.Unmarshal([]byte(document), &source); err != nil {
			return Spec{}, err
		}
		ref := Reference{source.Kind, source.Name}
		data[ref] = map[string][]byte{}
		for key, value := range source.Data {
			data[ref][key] = []byte(value)
		}
	}
	return FromDaemonSet([]byte(documents[0]), data)
}

// hostFor is node-a with the files that a manifest asks for.
func hostFor(manifest []byte) Site {
	host := Site{NodeName: "node-a", Addresses: []string{"192.0.2.11"}, APIServer: "https://api.example", Files: map[string][]byte{}}
	for {
		missing, _ := MissingHostFiles(manifest, host.Files) // FromStatic reports the error
		if len(missing) == 0 {
			return host
		}
		host.Files[missing[0]] = []byte(hostKubeconfig)
		if path.Base(missing[0]) == "config.yaml" {
			host.Files[missing[0]] = []byte(hostConfig)
		}
	}
}

func tryLoad(t testing.TB, name string, edits ...string) (Spec, error) {
	t.Helper()
	raw := fixture(t, name, edits...)
	if strings.HasPrefix(name, "static") {
		return FromStatic(raw, hostFor(raw))
	}
	return readDaemonSet(raw)
}

func load(t testing.TB, name string, edits ...string) Spec {
	t.Helper()
	s, err := tryLoad(t, name, edits...)
	require.NoError(t, err)
	return s
}

func fixtureNames() []string {
	return []string{"daemonset-plain", "daemonset-patched", "daemonset-in-cluster", "static-runner", "static-shell", "static-config"}
}

func objectData(o Objects) sources {
	data := sources{}
	for name, content := range o.ConfigMaps {
		data[Reference{kindConfigMap, name}] = content
	}
	for name, content := range o.Secrets {
		data[Reference{kindSecret, name}] = content
	}
	return data
}

func viaObjects(t testing.TB, s Spec) Spec {
	t.Helper()
	o, err := s.Objects()
	require.NoError(t, err)
	back, err := FromDaemonSet([]byte(`{"spec":{"template":`+string(o.Template)+`}}`), objectData(o))
	require.NoError(t, err)
	return back
}

func viaJSON(t testing.TB, s Spec) (back Spec) {
	t.Helper()
	raw, err := json.Marshal(s)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(raw, &back))
	return back
}

func processOf(t testing.TB, s Spec) *process {
	t.Helper()
	d, err := s.draft()
	require.NoError(t, err)
	p, err := d.process()
	require.NoError(t, err)
	return p
}

func filesOf(static Static) map[string][]byte {
	files := map[string][]byte{}
	for _, f := range static.Files {
		files[f.Path] = f.Data
	}
	return files
}

// requireSameSettings compares what a static pod makes of its files with a Spec, apart from the way to the credential and the node.
func requireSameSettings(t testing.TB, manifest []byte, files map[string][]byte, s Spec) {
	t.Helper()
	pod, err := readStatic(manifest, files)
	require.NoError(t, err)
	a, b := pod.effective(), s.effective()
	for field, value := range b {
		b[field] = strings.ReplaceAll(value, HostIP, "192.0.2.11")
		a[field] = strings.ReplaceAll(a[field], HostIP, "192.0.2.11")
	}
	if b["bindAddress"] == "0.0.0.0" && a["bindAddress"] == "192.0.2.11" {
		a["bindAddress"] = "0.0.0.0"
	}
	for _, field := range []string{kubeconfigField, "hostnameOverride"} {
		delete(a, field)
		delete(b, field)
	}
	require.Equal(t, a, b)
	require.Equal(t, s.Settings().Image, pod.container.Image)
	require.Equal(t, digest(processOf(t, s).container.Resources), digest(pod.container.Resources))
}
