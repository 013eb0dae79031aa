package tasks

import (
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Straight after the API has restarted, the controller may not have given the template's revision the highest number.
func TestTheCurrentRevisionIsTheOneWithTheTemplate(t *testing.T) {
	revision := func(number int64, image string) *appsv1.ControllerRevision {
		data := `{"spec":{"template":{"$patch":"replace","metadata":{"creationTimestamp":null},"spec":{"containers":[{"image":"` + image + `"}]}}}}`
		return &appsv1.ControllerRevision{Revision: number, Data: runtime.RawExtension{Raw: []byte(data)}}
	}
	ds := &appsv1.DaemonSet{}
	ds.Spec.Template.Spec.Containers = []corev1.Container{{Image: "wanted"}}
	for want, newestFirst := range map[int][]*appsv1.ControllerRevision{
		0:  {revision(3, "wanted"), revision(2, "other"), revision(1, "wanted")},
		1:  {revision(2, "other"), revision(2, "wanted")},
		2:  {revision(9, "other"), revision(8, "third"), revision(1, "wanted")},
		-1: {revision(1, "other")},
	} {
		assert.Equal(t, want, indexOfTemplate(newestFirst, ds))
	}
}
