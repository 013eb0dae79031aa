package facts_test

import (
	"context"
	"log/slog"
	"strings"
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

func TestAHealthyHostIsReadAndProbedInOneRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		world := sim.New(sim.Options{Workers: 2})
		client := world.Client(nil)
		api, err := kube.NewClient(client.Config(), time.Second, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		source := facts.Source{API: api.Reader, Forks: 1}
		for _, name := range world.Hosts() {
			source.Hosts = append(source.Hosts, inventory.Host{Name: name})
		}
		trips, probes := map[string]int{}, map[string]int{}
		source.Visit = func(host inventory.Host, use func(remote.Runner)) {
			use(remote.RunnerFunc(func(ctx context.Context, script string) ([]byte, error) {
				trips[host.Name]++
				probes[host.Name] += strings.Count(script, "# kpmigrate: probe\n")
				return client.Host(host.Name).Run(ctx, script)
			}))
		}

		_, err = facts.Load(t.Context(), source, facts.Needs{})
		require.NoError(t, err)
		assert.Equal(t, map[string]int{"cp1": 2, "w1": 1, "w2": 1}, trips, "the first is read beside the API")
		assert.Equal(t, map[string]int{"cp1": 1, "w1": 1, "w2": 1}, probes)
	})
}
