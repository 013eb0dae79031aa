package tasks_test

import (
	"bytes"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
)

// slowController shows a DaemonSet's status as counting no pod until it has caught up.
type slowController struct {
	http.RoundTripper
	catchesUp time.Time
	podLists  int
}

func (c *slowController) RoundTrip(request *http.Request) (*http.Response, error) {
	if strings.HasSuffix(request.URL.Path, "/pods") {
		c.podLists++
	}
	response, err := c.RoundTripper.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusOK || !strings.Contains(request.URL.Path, "/daemonsets/") || time.Now().After(c.catchesUp) {
		return response, err
	}
	body, err := io.ReadAll(response.Body)
	early := kube.Object(body).With(0, "status", "currentNumberScheduled").With(0, "status", "updatedNumberScheduled")
	response.Body = io.NopCloser(bytes.NewReader(early))
	return response, err
}

func TestANewDaemonSetWaitsForItsPodsAndSeldomListsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		world := sim.New(sim.Options{Workers: 2})
		config := world.Client(nil).Config()
		controller := &slowController{RoundTripper: config.Transport}
		config.Transport = controller
		api, err := kube.NewClient(config, 0, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		env := &tasks.Env{API: api, Timeout: time.Minute}
		ref := kube.DaemonSets.In(kube.System, "kube-proxy")
		old := world.Object(ref).Declared()
		_, err = tasks.Release{Object: tasks.Object{Ref: ref, Before: old}}.Apply(t.Context(), env)
		require.NoError(t, err)

		world.ResetStats()
		controller.catchesUp = time.Now().Add(12 * time.Second)
		other := old.With("other", "spec", "template", "metadata", "annotations", "revision")
		_, err = tasks.DaemonSet{Object: tasks.Object{Ref: ref, After: other}}.Apply(t.Context(), env)
		require.NoError(t, err)
		time.Sleep(time.Minute)
		for _, host := range world.Hosts() {
			assert.Zero(t, world.Stats(host).Starts, "proxies started on %s", host)
		}
		assert.LessOrEqual(t, controller.podLists, 6, "one for the labels, three while it waits, and two for the stamps")
	})
}
