package cluster

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
)

func TestBadOptionsAreNamed(t *testing.T) {
	for want, opts := range map[string]Options{
		`unknown kind of host "ubuntu"`:           {Hosts: map[string]Host{"w1": "ubuntu"}},
		`"worker" cannot be given a kind of host`: {Hosts: map[string]Host{"worker": RHEL}},
		`"g1" cannot be given a kind of host`:     {Hosts: map[string]Host{"g1": RHEL}},
		`unknown IP family "both"`:                {Family: "both"},
	} {
		_, err := opts.withDefaults()
		assert.ErrorContains(t, err, want)
	}
}

func TestSyncIsJudgedForEachIPVersion(t *testing.T) {
	const name = "kubeproxy_sync_proxy_rules_last_timestamp_seconds"
	onlyIPv4 := "# TYPE " + name + " gauge\n" + name + `{ip_family="IPv4"} 1.7e+09` + "\n" + name + `{ip_family="IPv6"} 0` + "\n"
	assert.True(t, hasSynced(onlyIPv4, corev1.IPv4Protocol))
	assert.False(t, hasSynced(onlyIPv4, corev1.IPv6Protocol))
	assert.True(t, hasSynced(name+" 1.7e+09\n", corev1.IPv6Protocol), "an older proxy has one line for both")
	assert.False(t, hasSynced("", corev1.IPv4Protocol))
}
