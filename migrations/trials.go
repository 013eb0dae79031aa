package migrations

import (
	"cmp"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// addTrials lists the pods that a plan sends to the API as a dry run, since it must admit them: the new one, and the old
// one for a put-back. A static pod needs no trial, because it runs even if the API refuses its mirror.
func (m move) addTrials(trials map[string]kube.Object) {
	for _, n := range []layout.Node{m.To, m.Safe} {
		if !m.Swaps || !n.Daemon || trials[n.Spec] != nil {
			continue
		}
		objects, err := m.Specs[n.Spec].Objects()
		if err != nil {
			continue // a proxy that is not understood
		}
		pod := kube.Object(objects.Template).With("kube-proxy-trial", "metadata", "name")
		// The account that the run is about to make would be refused before anything else was looked at.
		account := kube.ServiceAccounts.In(kube.System, cmp.Or(m.Specs[n.Spec].ServiceAccount(), "default"))
		if m.World.Objects[account] == nil && m.Goal.Objects[account] != nil {
			pod = pod.Without("spec", "serviceAccountName").Without("spec", "serviceAccount")
		}
		trials[n.Spec] = pod
	}
}
