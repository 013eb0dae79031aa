//go:build e2e && linux

package sim_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/cluster"
	"github.com/kpmigrate/kpmigrate/testenv/controlplane"
)

func TestRealAPI(t *testing.T) {
	cluster.Require(t)
	plane, err := controlplane.Start(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, plane.Close()) })
	// The DaemonSet controller notices a change of a node's labels only for pods that the scheduler has bound to it.
	require.NoError(t, plane.StartControllers("daemonset,garbagecollector,serviceaccount-token,serviceaccount"))
	s := connect(t, plane.Config)
	s.until("the controllers are up", func() bool { return s.fetch(kube.ServiceAccounts.In(kube.System, "default")) != nil })

	for name, test := range apiContract() {
		t.Run(name, func(t *testing.T) { test(t, connect(t, plane.Config)) })
	}
}
