package layout

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// excludesAnnotation tells the selectors that we added to the default DaemonSet from those that it inherited.
const excludesAnnotation = "kpmigrate.io/excludes"

// Selector is one Node label, as KEY=VALUE. Unlabelled nodes that have it go to a pool, not to the default.
type Selector string

// Matches reports whether a Node has the label.
func (s Selector) Matches(labels map[string]string) bool {
	key, want, _ := strings.Cut(string(s), "=")
	value, found := labels[key]
	return found && value == want
}

func (s Selector) requirement(operator corev1.NodeSelectorOperator) corev1.NodeSelectorRequirement {
	key, value, _ := strings.Cut(string(s), "=")
	return corev1.NodeSelectorRequirement{Key: key, Operator: operator, Values: []string{value}}
}

// TakesJoiners reports whether a pool also serves unlabelled nodes.
func (d Daemon) TakesJoiners() bool { return d.IsPool() && len(terms(d.Object)) > 1 }

// Adoptable reports whether a pool's pods can stay on a node that loses its slot. A nodeSelector, which the first
// release used, is copied into them, and the kubelet checks it at each of its starts.
func (d Daemon) Adoptable() bool { return d.Spec.Template.Spec.NodeSelector[SlotLabel] == "" }

func terms(ds kube.Object) []corev1.NodeSelectorTerm {
	return *kube.MustAs[[]corev1.NodeSelectorTerm](ds.Field(termsPath()...))
}

// WithoutJoiners returns a pool that serves only the nodes that carry its name.
func WithoutJoiners(pool kube.Object) kube.Object {
	own := Selector(SlotLabel + "=" + pool.Meta().Name).requirement(corev1.NodeSelectorOpIn)
	return pool.With([]corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{own}}}, termsPath()...).
		With(map[string]string{corev1.LabelOSStable: "linux"}, "spec", "template", "spec", "nodeSelector")
}

// WithJoiners returns a pool that also serves the unlabelled nodes that match a selector and none of those before it.
func WithJoiners(pool kube.Object, selector Selector, before []Selector) kube.Object {
	if len(terms(pool)) == 0 {
		pool = WithoutJoiners(pool)
	}
	joiners := []corev1.NodeSelectorRequirement{{Key: SlotLabel, Operator: corev1.NodeSelectorOpDoesNotExist}, selector.requirement(corev1.NodeSelectorOpIn)}
	for _, other := range before {
		joiners = append(joiners, other.requirement(corev1.NodeSelectorOpNotIn))
	}
	return pool.With(append(terms(pool), corev1.NodeSelectorTerm{MatchExpressions: joiners}), termsPath()...)
}

// Excluding returns the default DaemonSet without the nodes that match the selectors, and with all others that an
// earlier call had taken from it.
func Excluding(ds kube.Object, selectors []Selector) kube.Object {
	earlier := Excluded(ds)
	terms := terms(Ungate(ds))
	if len(earlier)+len(selectors) == 0 {
		return ds
	} else if len(terms) == 0 {
		terms = make([]corev1.NodeSelectorTerm, 1)
	}
	for i := range terms {
		expressions := &terms[i].MatchExpressions
		*expressions = (*expressions)[:max(0, len(*expressions)-len(earlier))] // ours come last
		for _, selector := range selectors {
			*expressions = append(*expressions, selector.requirement(corev1.NodeSelectorOpNotIn))
		}
	}
	ds = Gate(ds.With(terms, termsPath()...))
	if len(selectors) == 0 {
		return ds.Without("metadata", "annotations", excludesAnnotation)
	}
	return ds.With(string(kube.Encode(selectors)), "metadata", "annotations", excludesAnnotation)
}

// Excluded lists the selectors that Excluding was last given.
func Excluded(ds kube.Object) []Selector {
	return slices.Clip(*kube.MustAs[[]Selector](kube.Object(ds.Meta().Annotations[excludesAnnotation])))
}

// Unplaced is a DaemonSet without what says where it runs, none of which reaches its pods' processes.
func Unplaced(ds kube.Object) kube.Object {
	return ds.Without(termsPath()...).Without("spec", "template", "spec", "nodeSelector").Without("metadata", "annotations", excludesAnnotation)
}
