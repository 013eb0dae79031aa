package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// fleet makes a node of each "name zone kernel".
func fleet(nodes ...string) *plan.Plan {
	planned := new(plan.Plan)
	for _, text := range nodes {
		words := append(strings.Fields(text), "", "")
		n := &facts.Node{Object: new(corev1.Node), ControlPlane: strings.HasPrefix(text, "cp")}
		n.Name, n.Object.Labels, n.Object.Status.NodeInfo.KernelVersion = words[0], map[string]string{corev1.LabelTopologyZone: words[1]}, words[2]
		planned.Nodes = append(planned.Nodes, &plan.NodePlan{Node: n, Phases: []plan.Phase{{}}})
	}
	return planned
}

func workers(count int) (nodes []string) {
	for i := range count {
		nodes = append(nodes, fmt.Sprint("w", i))
	}
	return nodes
}

// order has | where all earlier turns must end, and || at a checkpoint.
func order(s Schedule) string {
	var words []string
	for _, turn := range s.Turns {
		bars := map[[2]bool]string{{true, false}: "| ", {true, true}: "|| "}
		words = append(words, bars[[2]bool{turn.Waits, turn.Checkpoint}]+turn.Node.Node.Name)
	}
	return strings.Join(words, " ")
}

func TestOrder(t *testing.T) {
	mixed := []string{"cp1 a", "b1 b old", "a1 a old", "b2 b new", "a2 a old", "a3 a old", "b3 b new"}
	for _, test := range []struct {
		nodes  []string
		serial string
		pause  bool
		want   string
	}{
		{[]string{"cp1", "w1", "w2"}, "", false, "w1 | w2 cp1"},
		{mixed, "", false, "a1 | b2 | a2 a3 | b1 b3 | cp1"},
		{mixed, "100%", false, "a1 a2 a3 | b1 b2 b3 | cp1"},
		{mixed, "", true, "a1 | b2 || a2 a3 || b1 b3 | cp1"},
		{workers(8), "1,3,50%", true, "w0 || w1 w2 w3 || w4 w5 w6 w7"},
		{[]string{"cp1", "cp2"}, "", true, "cp1 || cp2"},
	} {
		asked, err := request.Parse(request.Flags{"serial": {test.serial}})
		require.NoError(t, err)
		assert.Equal(t, test.want, order(New(fleet(test.nodes...), Pace{Serial: asked.Serial, Forks: 50, Pause: test.pause})))
	}
}

func TestTakes(t *testing.T) {
	second := func(*plan.NodePlan) time.Duration { return time.Second }
	// 1, 2, 4, 8, 16 and 32 nodes, and the other 937 fifty at a time.
	assert.Equal(t, 25*time.Second, New(fleet(workers(1000)...), Pace{Forks: 50}).Takes(second))
	assert.Equal(t, 25*time.Second+7*time.Minute, New(fleet(workers(1000)...), Pace{Forks: 50, Soak: time.Minute}).Takes(second))
	assert.Equal(t, 61*time.Second, New(fleet("w1"), Pace{Forks: 50, Soak: time.Minute}).Takes(second))
	assert.Equal(t, 4*time.Second, New(fleet("cp1", "cp2", "w1", "w2"), Pace{Forks: 50}).Takes(second))
}
