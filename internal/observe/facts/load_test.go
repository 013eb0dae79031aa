package facts_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/inventory"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
)

// sourceOf counts the visits to each host of a simulated cluster, and the questions to its API servers.
func sourceOf(t *testing.T, world *sim.World) (source facts.Source, calls map[string]int) {
	client := world.Client(nil)
	api, err := kube.NewClient(client.Config(), time.Second, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	calls = map[string]int{}
	source = facts.Source{API: api.Reader, Forks: 1}
	for _, name := range world.Hosts() {
		source.Hosts = append(source.Hosts, inventory.Host{Name: name})
	}
	source.Visit = func(host inventory.Host, use func(remote.Runner)) {
		calls[host.Name]++
		use(client.Host(host.Name))
	}
	source.APIServers = func(context.Context) (map[string]string, error) {
		calls["API servers"]++
		return map[string]string{"one": "v1.33.4"}, nil
	}
	return source, calls
}

func TestASecondCallLoadsMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		world := sim.New(sim.Options{Workers: 2})
		world.PowerOff("w2")
		source, calls := sourceOf(t, world)
		w, err := facts.Load(t.Context(), source, facts.Needs{RulesOn: []string{"w1"}})
		require.NoError(t, err)
		nodes := map[string]*facts.Node{}
		for _, n := range w.Nodes {
			nodes[n.Name] = n
		}
		assert.Equal(t, facts.Shell, nodes["w1"].Access)
		assert.Equal(t, facts.Unread, nodes["w2"].Access)
		assert.True(t, nodes["cp1"].Seen.RulesUnread)
		assert.False(t, nodes["w1"].Seen.RulesUnread)
		assert.False(t, w.Loaded.APIServers)

		more := facts.Needs{APIServers: true, Room: []*facts.Node{nodes["w1"]}}
		require.NoError(t, w.LoadMore(t.Context(), source, more))
		require.NoError(t, w.LoadMore(t.Context(), source, more))
		assert.Equal(t, facts.HasRoom, nodes["w1"].Room)
		assert.Equal(t, facts.RoomUnread, nodes["cp1"].Room)
		assert.Equal(t, map[string]int{"cp1": 1, "w1": 1, "API servers": 1}, calls, "nothing is asked twice, and a dead host never")
	})
}

func TestOnlyAProxysDaemonSetCanBeDamaged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const damage = "annotations: {kpmigrate.io/update-strategy: not JSON}"
		world := sim.New(sim.Options{})
		world.Apply(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: logs, namespace: default, ` + damage + `},
			spec: {selector: {matchLabels: {app: logs}}, template: {metadata: {labels: {app: logs}}, spec: {containers: [{name: logs, image: logs}]}}}}`)
		source, _ := sourceOf(t, world)
		_, err := facts.Load(t.Context(), source, facts.Needs{})
		require.NoError(t, err)

		world.Patch(kube.DaemonSets.In(kube.System, "kube-proxy"), "{metadata: {"+damage+"}}")
		_, err = facts.Load(t.Context(), source, facts.Needs{})
		assert.ErrorContains(t, err, "kube-proxy: its annotation kpmigrate.io/update-strategy was edited")
	})
}
