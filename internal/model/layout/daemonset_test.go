package layout

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

func selects(ds kube.Object, labels map[string]string) bool {
	return Daemons(map[kube.Ref]kube.Object{Default(): ds})[0].Selects()(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}})
}

func TestPlacementEditsAreExactAndReversible(t *testing.T) {
	plain := kube.Object(`{"spec":{"updateStrategy":{"type":"RollingUpdate","rollingUpdate":{"maxUnavailable":"10%"}},
		"template":{"spec":{"fieldOfTomorrow":9007199254740993}}}}`).Declared()
	alternatives := plain.With([]corev1.NodeSelectorTerm{
		{MatchExpressions: []corev1.NodeSelectorRequirement{Selector("zone=a").requirement(corev1.NodeSelectorOpIn)}},
		{MatchExpressions: []corev1.NodeSelectorRequirement{Selector("zone=b").requirement(corev1.NodeSelectorOpIn)}},
	}, termsPath()...)
	for _, ds := range []kube.Object{plain, alternatives} {
		gated := Gate(ds)
		assert.True(t, selects(gated, map[string]string{"zone": "b"}))
		assert.False(t, selects(gated, map[string]string{"zone": "b", SlotLabel: "static"}))
		assert.False(t, selects(Park(ds), map[string]string{"zone": "b"}))
		assert.Equal(t, string(gated), string(Gate(Park(gated))))
		assert.Equal(t, string(ds), string(Ungate(Park(ds))))

		excluding := Excluding(gated, []Selector{"pool=gpu", "pool=spot"})
		assert.False(t, selects(excluding, map[string]string{"zone": "b", "pool": "spot"}))
		assert.True(t, selects(excluding, map[string]string{"zone": "b", "pool": "other"}))
		assert.Equal(t, string(gated), string(Excluding(excluding, nil)))

		resumed, paused := Resume(Pause(ds))
		assert.True(t, paused)
		assert.Equal(t, string(ds), string(resumed))
	}
	assert.False(t, selects(Gate(alternatives), map[string]string{"zone": "c"}), "another tool's gate stays")
}
