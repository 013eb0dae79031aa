package proxy

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAsRunning(t *testing.T) {
	started := with(t, load(t, "daemonset-plain"), config(`{"clusterCIDR": "10.244.0.0/16,fd00::/56", "conntrack": {"min": 1000000}, "iptables": {"syncPeriod": "1m"}}`))
	edit := config(`{"conntrack": {"min": 7}, "nodePortAddresses": ["10.0.0.0/8"], "nftables": {"syncPeriod": "0s"}}`)
	edit.Mode = "nftables"
	for release, settings := range map[string]string{
		"before 1.31": `{"Mode": "iptables", "ClusterCIDR": "10.244.0.0/16,fd00::/56", "Conntrack": {"Min": 1000000, "UDPTimeout": "0s"},
			"IPTables": {"SyncPeriod": "1m0s", "MasqueradeAll": false, "MasqueradeBit": 14}, "NodePortAddresses": null, "ClientConnection": {"QPS": 5}}`,
		"from 1.31": `{"Mode": "iptables", "DetectLocal": {"ClusterCIDRs": ["10.244.0.0/16", "fd00::/56"]}, "SyncPeriod": "1m0s", "MinSyncPeriod": "1s",
			"Linux": {"Conntrack": {"Min": 1000000}, "MasqueradeAll": false, "OOMScoreAdj": -999}, "NodePortAddresses": null}`,
	} {
		configz := []byte(`{"kubeproxy.config.k8s.io": ` + settings + `}`)
		running, edits := started.AsRunning("iptables", configz)
		assert.Empty(t, edits, release)
		assert.Equal(t, started.ID(), running.ID(), release)

		running, edits = with(t, started, edit).AsRunning("iptables", configz)
		assert.Equal(t, []string{
			"conntrack.min is set to 7, and runs as 1000000", "mode is set to nftables, and runs as iptables", "nodePortAddresses is set to 10.0.0.0/8, and runs as nothing",
		}, edits, release)
		assert.Equal(t, started.ID(), running.ID(), release)
	}
	modeAlone := config(`{"ipvs": {"syncPeriod": "0s"}}`)
	modeAlone.Mode = "ipvs"
	running, _ := with(t, started, modeAlone).AsRunning("iptables", nil)
	assert.Equal(t, started.ID(), running.ID(), "the mode alone is known")
}

func TestTheNodesOwnAddressesAreNoEdit(t *testing.T) {
	const configz = `{"kubeproxy.config.k8s.io": {"NodePortAddresses": ["10.0.0.11/32", "fd00::11/128"]}}`
	for _, c := range []struct{ mode, declared, edit string }{
		{"nftables", `null`, ""},
		{"nftables", `["primary"]`, ""},
		{"iptables", `["primary"]`, ""},
		{"iptables", `["10.0.0.11/32", "fd00::11/128"]`, ""},
		{"iptables", `null`, "nodePortAddresses is set to nothing, and runs as primary"},
		{"nftables", `["10.0.0.0/8"]`, "nodePortAddresses is set to 10.0.0.0/8, and runs as nothing"},
	} {
		overrides := config(`{"nodePortAddresses": ` + c.declared + `}`)
		overrides.Mode = c.mode
		_, edits := with(t, load(t, "daemonset-plain"), overrides).AsRunning(c.mode, []byte(configz))
		assert.Equal(t, c.edit, strings.Join(edits, "; "), c)
	}
}

func TestExpandedKeywordsAreNoEdit(t *testing.T) {
	for declared, reported := range map[string]string{
		`["all"]`:                    `["0.0.0.0/0", "::/0"]`,
		`["localhost"]`:              `["127.0.0.0/8", "::1/128"]`,
		`["primary", "localhost"]`:   `["10.0.0.11/32", "127.0.0.0/8", "::1/128"]`,
		`["primary", "10.9.0.0/16"]`: `["10.0.0.11/32", "10.9.0.0/16"]`,
	} {
		spec := with(t, retagged(t, load(t, "daemonset-plain"), "v1.37.0"), config(`{"nodePortAddresses": `+declared+`}`))
		_, edits := spec.AsRunning("iptables", []byte(`{"kubeproxy.config.k8s.io": {"nodePortAddresses": `+reported+`}}`))
		assert.Empty(t, edits, declared)
		_, edits = spec.AsRunning("iptables", []byte(`{"kubeproxy.config.k8s.io": {"nodePortAddresses": ["10.8.0.0/16"]}}`))
		assert.Len(t, edits, 1, declared)
	}
}

func TestKilledWithin(t *testing.T) {
	for probes, want := range map[string]time.Duration{
		`"readinessProbe": {"tcpSocket": {"port": 1}}`:                                                     0,
		`"livenessProbe": {"tcpSocket": {"port": 1}}`:                                                      40 * time.Second,
		`"livenessProbe": {"tcpSocket": {"port": 1}, "initialDelaySeconds": 10, "periodSeconds": 5}`:       30 * time.Second,
		`"livenessProbe": {"tcpSocket": {"port": 1}}, "startupProbe": {"exec": {}, "failureThreshold": 9}`: 140 * time.Second,
	} {
		patched := with(t, load(t, "daemonset-plain"), patches(`{"spec": {"containers": [{"name": "kube-proxy", `+probes+`}]}}`))
		assert.Equal(t, want, patched.Settings().KilledWithin, probes)
	}
}
