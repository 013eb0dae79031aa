package goal

import (
	"maps"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Committed lists the DaemonSets that a tool keeps as some source says. It would put back one that we deleted.
func (g *Goal) Committed() (daemons []*facts.Daemon) {
	for _, ref := range layout.SortedRefs(g.World.Daemons) {
		if d := g.World.Daemons[ref]; d.Reconciler != nil && d.Reconciler.Source != "" && !d.OptIn() {
			daemons = append(daemons, d)
		}
	}
	return daemons
}

// ParkingSelector is what keeps a DaemonSet off every node, unless that is only our gate or kube-up's.
func ParkingSelector(d layout.Daemon, nodes []*facts.Node) string {
	open := layout.DaemonOf(d.Ref, layout.Ungate(d.Object))
	pod, selects := open.Spec.Template.Spec, open.Selects()
	forWindows := pod.NodeSelector[corev1.LabelOSStable] == "windows"
	if d.OptIn() || forWindows || slices.ContainsFunc(nodes, func(n *facts.Node) bool { return selects(n.Object) }) {
		return ""
	}
	selector := labels.Set(maps.Clone(pod.NodeSelector))
	delete(selector, corev1.LabelOSStable)
	affinity := open.Object.Field("spec", "template", "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
	return strings.TrimSpace(selector.String() + " " + string(affinity))
}
