package layout

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	// ManagedLabel, with the value ManagedValue, marks the shared objects that we made.
	ManagedLabel, ManagedValue = "kpmigrate.io/managed", "true"
	// OwnerLabel is the selector of our DaemonSets.
	OwnerLabel = "kpmigrate.io/daemonset"
	// DefaultName is our DaemonSet for unlabelled nodes, which an installer's upgrade cannot overwrite.
	DefaultName = "kube-proxy-default"
	// InstallerName is what kubeadm, kube-up, k0s, Talos and EKS call the DaemonSet, and kubeadm its ConfigMap.
	InstallerName = "kube-proxy"
	// pausedAnnotation holds a DaemonSet's update strategy while we have it at OnDelete.
	pausedAnnotation = "kpmigrate.io/update-strategy"
)

// Daemon is a kube-proxy DaemonSet.
type Daemon struct {
	Ref    kube.Ref
	Object kube.Object
	*appsv1.DaemonSet
}

// DaemonOf decodes a DaemonSet.
func DaemonOf(ref kube.Ref, object kube.Object) Daemon {
	return Daemon{ref, object, kube.MustAs[appsv1.DaemonSet](object)}
}

// Daemons returns the DaemonSets among the objects, by name.
func Daemons(objects map[kube.Ref]kube.Object) []Daemon {
	var daemons []Daemon
	for _, ref := range SortedRefs(objects) {
		if ref.Kind == kube.DaemonSets && objects[ref] != nil {
			daemons = append(daemons, DaemonOf(ref, objects[ref]))
		}
	}
	return daemons
}

// ForeignDaemonSets returns the DaemonSets that are not ours.
func ForeignDaemonSets(objects map[kube.Ref]kube.Object) []Daemon {
	return slices.DeleteFunc(Daemons(objects), Daemon.Ours)
}

// Active returns the installers' DaemonSets that neither the policy nor parking holds back.
func Active(objects map[kube.Ref]kube.Object) []Daemon {
	refused := Refused(objects)
	return slices.DeleteFunc(ForeignDaemonSets(objects), func(d Daemon) bool { return d.Parked() || slices.Contains(refused, d.Name) })
}

// SortedRefs gives map keys a stable order.
func SortedRefs[T any](objects map[kube.Ref]T) []kube.Ref {
	return slices.SortedFunc(maps.Keys(objects), func(a, b kube.Ref) int { return strings.Compare(a.String(), b.String()) })
}

// Ours reports whether we made it.
func (d Daemon) Ours() bool { return d.Labels[ManagedLabel] == ManagedValue }

// IsPool reports whether it serves the nodes whose slot is its name.
func (d Daemon) IsPool() bool { return d.Ours() && d.Ref != Default() }

// NeedsGate reports whether only our gate can keep it off a node.
func (d Daemon) NeedsGate() bool { return !d.OptIn() && !d.Parked() }

// OptIn reports whether it has kube-up's gate, so that we never need to edit it.
func (d Daemon) OptIn() bool { return d.Spec.Template.Spec.NodeSelector[ReadyLabel] != "" }

// Parked reports whether our gate keeps it off every node.
func (d Daemon) Parked() bool { return d.Object.Equal(Park(d.Object)) }

// Mounts lists the ConfigMaps and Secrets that its pods need.
func (d Daemon) Mounts() []kube.Ref { return Mounts(d.Namespace, &d.Spec.Template.Spec) }

// Proxy reads the DaemonSet's spec, with the data that it finds among the objects.
func (d Daemon) Proxy(objects map[kube.Ref]kube.Object) (proxy.Spec, error) {
	return proxy.FromDaemonSet(d.Object, Data(d.Namespace, proxy.References(&d.Spec.Template.Spec), objects))
}

// Selects returns a test of whether the DaemonSet controller would place a pod on a node.
func (d Daemon) Selects() func(*corev1.Node) bool {
	pod := &d.Spec.Template.Spec
	affinity := nodeaffinity.NewRequiredNodeAffinity(pod.NodeSelector, pod.Affinity)
	repels := func(taint *corev1.Taint) bool {
		// The controller adds tolerations for the taints that Kubernetes itself sets.
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/")
	}
	return func(n *corev1.Node) bool {
		matches, _ := affinity.Match(n) // the API server has validated the terms
		_, repelled := schedulinghelpers.FindMatchingUntoleratedTaint(klog.Background(), n.Spec.Taints, pod.Tolerations, repels, false)
		return matches && !repelled
	}
}

// Gate keeps a DaemonSet off every node that has the slot label. As an affinity it leaves no trace in the pods.
func Gate(ds kube.Object) kube.Object { return withGate(ds, corev1.NodeSelectorOpDoesNotExist) }

// Park keeps a DaemonSet off all nodes, for installers that fail when it is missing.
func Park(ds kube.Object) kube.Object {
	return withGate(ds, corev1.NodeSelectorOpDoesNotExist, corev1.NodeSelectorOpExists)
}

// Ungate reverses Gate and Park. Other tools' gates stay.
func Ungate(ds kube.Object) kube.Object { return withGate(ds) }

func termsPath() []string {
	return []string{"spec", "template", "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"}
}

func withGate(ds kube.Object, operators ...corev1.NodeSelectorOperator) kube.Object {
	path := termsPath()
	terms := terms(ds)
	if len(terms) == 0 {
		if len(operators) == 0 {
			return ds
		}
		terms = make([]corev1.NodeSelectorTerm, 1)
	}
	// Terms are alternatives, so each needs the gate.
	for i := range terms {
		term := &terms[i]
		term.MatchExpressions = slices.DeleteFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool { return r.Key == SlotLabel })
		for _, operator := range operators {
			term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: SlotLabel, Operator: operator})
		}
	}
	if len(terms[0].MatchExpressions)+len(terms[0].MatchFields) == 0 {
		return ds.Without(path...)
	}
	return ds.With(terms, path...)
}

// Pause sets OnDelete, so that a change of template restarts nothing, and notes the strategy to return to.
func Pause(ds kube.Object) kube.Object {
	return ds.With(string(ds.Field("spec", "updateStrategy")), "metadata", "annotations", pausedAnnotation).
		With(appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType}, "spec", "updateStrategy")
}

// Resume reverses Pause, and reports whether there was anything to reverse.
func Resume(ds kube.Object) (resumed kube.Object, paused bool) {
	strategy, paused := ds.Meta().Annotations[pausedAnnotation]
	if !paused {
		return ds, false
	}
	return ds.Without("metadata", "annotations", pausedAnnotation).
		With(kube.MustAs[appsv1.DaemonSetUpdateStrategy](kube.Object(strategy)), "spec", "updateStrategy"), true
}
