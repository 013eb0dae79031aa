package inventory_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/inventory"
	"github.com/kpmigrate/kpmigrate/inventory/ansible"
)

func hostsIn(t *testing.T, text string) (hosts []inventory.Host) {
	path := filepath.Join(t.TempDir(), "hosts.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	loaded, err := inventory.Load(t.Context(), ansible.Options{Sources: []string{path}, Getenv: func(string) string { return "" }})
	require.NoError(t, err, text)
	names, err := loaded.Select("")
	require.NoError(t, err)
	for _, name := range names {
		host, err := loaded.Host(name)
		require.NoError(t, err, text)
		hosts = append(hosts, host)
	}
	return hosts
}

func TestAFlatInventoryReadsAsItsSource(t *testing.T) {
	source := hostsIn(t, `
all:
  vars:
    ansible_password: hunter2
    period: 41
    kube_network_plugin: calico
    kube_proxy_version: auto
    kube_proxy_config: {iptables: {syncPeriod: "{{ period }}s", masqueradeBit: 14}, enableProfiling: no}
  hosts:
    second: {kube_node_selector: pool=b, kube_proxy_mode: nftables}
    first: {kube_node_selector: pool=a, kube_proxy_config: {conntrack: {min: 1}}}
    a: {ansible_host: 10.0.0.1, kube_proxy_state: static}
    "on": {kube_node_name: node-b, kubeadm_init_phases_skip: [addon/kube-proxy]}
    c:
      kube_proxy_patches:
        - {metadata: {annotations: {raw: !unsafe "{{ kept }}", mode: "0644", word: "yes", lines: "a\nb"}, labels: null}}
        - [{op: add, path: /spec/containers/0/command/-, value: --v=4}]
`)
	text, err := inventory.Flatten(source)
	require.NoError(t, err)
	assert.NotContains(t, string(text), "hunter2")
	flat := hostsIn(t, string(text))
	require.Len(t, flat, len(source))
	for i, want := range source {
		got := flat[i]
		assert.Equal(t,
			[]string{want.Name, want.NodeName, want.NodeSelector, want.Login.Address, want.State.Value, want.Mode.Value, want.Version.Value},
			[]string{got.Name, got.NodeName, got.NodeSelector, got.Login.Address, got.State.Value, got.Mode.Value, got.Version.Value})
		assert.Equal(t, []bool{want.Kubespray, want.KubespraySkipsProxy}, []bool{got.Kubespray, got.KubespraySkipsProxy}, want.Name)
		assert.JSONEq(t, string(want.Config), string(got.Config))
		require.Len(t, got.Patches, len(want.Patches))
		for j, patch := range want.Patches {
			assert.JSONEq(t, string(patch.JSON), string(got.Patches[j].JSON))
		}
	}
}
