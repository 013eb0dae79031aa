package layout

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

func TestCheckNamesWhatCannotBeDecoded(t *testing.T) {
	ds := kube.DaemonSets.In(kube.System, "kube-proxy")
	paused := Pause(kube.Object(`{"spec": {"updateStrategy": {"type": "RollingUpdate"}}}`))
	assert.NoError(t, Check(ds, paused))
	assert.NoError(t, Check(ds, nil))

	for _, annotation := range []string{pausedAnnotation, excludesAnnotation} {
		assert.ErrorContains(t, Check(ds, paused.With("{oops", "metadata", "annotations", annotation)), annotation)
	}
	assert.ErrorContains(t, Check(ds, paused.With(7, "spec", "template")), "daemonset kube-proxy")
	assert.Error(t, Check(kube.ConfigMaps.In(kube.System, "kube-proxy"), kube.Object(`{"data": []}`)))
}
