package basis

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Ensure adds the wanted objects. One that is there already, with the server's defaults filled in, stays as it is.
func Ensure(objects, wanted map[kube.Ref]kube.Object) {
	for ref, object := range wanted {
		if !objects[ref].Covers(object) {
			objects[ref] = object
		}
	}
}

// AddDaemonSet adds a DaemonSet of ours for a proxy to the objects, with the data and the account that it needs.
func (p *Proxies) AddDaemonSet(objects map[kube.Ref]kube.Object, name, spec string, placedLike *corev1.PodSpec) finding.List {
	wanted, err := layout.NewDaemon(name, p.Specs[spec], placedLike)
	if err != nil {
		return finding.Refusef("no-daemonset", finding.Cluster, "cannot make daemonset %s: %v", name, err)
	}
	Ensure(objects, wanted)
	return nil
}
