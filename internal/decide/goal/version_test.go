package goal_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
)

func TestWhichImageANodeGets(t *testing.T) {
	const repository = "registry.test/kube-proxy:"
	digest, other := "@sha256:"+strings.Repeat("a", 64), "@sha256:"+strings.Repeat("b", 64)
	for name, c := range map[string]struct {
		running, declared, cluster, kubelet string
		known                               []string
		want                                string
	}{
		"it follows the control plane":    {"v1.33.4", "", "v1.34.3", "v1.33.4", nil, "v1.34.3"},
		"as far as the kubelet allows":    {"v1.29.1", "", "v1.34.3", "v1.30.2", nil, "v1.30.2"},
		"and never down":                  {"v1.33.9", "", "v1.33.4", "v1.33.4", nil, "v1.33.9"},
		"auto waits for the kubelet":      {"v1.33.4", "auto", "v1.34.3", "v1.33.4", nil, "v1.33.4"},
		"auto downgrades nothing for it":  {"v1.34.3", "auto", "v1.34.3", "v1.33.4", nil, "v1.34.3"},
		"unless the policy asks":          {"v1.34.3", "auto", "v1.33.4", "v1.33.4", nil, "v1.33.4"},
		"a digest is taken as given":      {"v1.33.4" + digest, "v1.34.3" + other, "v1.34.3", "v1.34.3", nil, "v1.34.3" + other},
		"or from an image in the cluster": {"v1.33.4" + digest, "", "v1.34.3", "v1.34.3", []string{"other.test/x:v1.34.3" + digest, repository + "v1.34.3" + other}, "v1.34.3" + other},
		"as is a dated tag":               {"v1.33.4-rke2r1-build20250101", "auto", "v1.34.3+rke2r1", "v1.34.3+rke2r1", []string{repository + "v1.34.3-rke2r1-build20260101"}, "v1.34.3-rke2r1-build20260101"},
		"without one, the image is kept":  {"v1.33.4" + digest, "", "v1.34.3", "v1.34.3", []string{repository + "v1.34.3"}, "v1.33.4" + digest},
	} {
		g := decide(func(w world) {
			spec, err := w.Specs[w.A().Spec].With(proxy.Overrides{Version: c.running})
			require.NoError(t, err)
			w.Specs[spec.ID()], w.A().Spec, w.Version, w.Images = spec, spec.ID(), c.cluster, c.known
			w.A().Host.Version.Value, w.A().Object.Status.NodeInfo.KubeletVersion = c.declared, c.kubelet
		}, toStatic)
		assert.Equal(t, repository+c.want, g.Goal.Changes[0].New().Image, name)
		assert.Equal(t, name == "without one, the image is kept", strings.Contains(fmt.Sprint(g.Plan.Findings), "lags the cluster's"), name)
	}
}
