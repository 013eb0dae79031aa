// Package installer knows who brings kube-proxy back, how to recognise them, and the setting that stops them. Each has
// a file of its own and an entry in All. Several can match one cluster: kubespray sits on kubeadm.
package installer

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// All lists the installers. Where marks of two match one object, the first wins.
func All() []Installer {
	return []Installer{
		kubespray(), clusterAPI(), kubeadm(), talos(),
		kops(), rke2(), gke(), kubeUp(), k3s(), microK8s(), systemd(),
		aks(), addonManager(), k0s(), eks(), gardener(),
		argoCD(), flux(), helm(),
	}
}

// Installer is something that keeps a kube-proxy in place. A mark is KEY or KEY=VALUE, or several of those with spaces
// between them, which must all hold.
type Installer struct {
	Name   string // the record stores a writer's, so those never change
	Advice string // how the operator switches its proxy off

	// Reconciles are the marks of a DaemonSet to which it would undo our edits: labels, annotations, or manager=NAME.
	Reconciles []string
	// Source is where its operator declares that DaemonSet. A change committed there lasts.
	Source string
	// AllAtOnce says that its switch deletes the DaemonSet, and that there is no way to take it over first.
	AllAtOnce bool
	// Writes are the marks of a static pod that it writes at each boot and on each new node: its labels, its Node's, or dir=PATH.
	Writes []string
	// Deletes is how the path ends of a manifest that it deletes at each start, whoever wrote that.
	Deletes string
	// Manages are the marks of its clusters: a Node's labels or annotations, system=NAME (the first word of its OS image), or inventory=NAME.
	Manages []string
	// Keeps is an object that only its clusters have.
	Keeps kube.Ref
	// Program is its systemd service's, if it takes k3s's switch, and Unit how that gives a node its proxy.
	Program string
	Unit    layout.UnitKind
	// Fixed says that the proxy is a part of its process, with no switch.
	Fixed bool

	// BeforeRemoval is what the operator must know before switching a replacement on.
	BeforeRemoval string
	// Wipes names another installer, whose switch this one drops whenever it rewrites the object that holds it.
	Wipes string

	MakesDaemonSet bool // an upgrade creates the DaemonSet if that is missing
	KeepsConfig    bool // an upgrade keeps the configuration that is in the ConfigMap
	ReadsMode      bool // an upgrade takes the mode from kube_proxy_mode in group_vars
	NeedsObjects   bool // it fails without the DaemonSet and the ConfigMap

	// SwitchName is the name under which journals hold its setting in the API.
	SwitchName layout.SwitchName
	// Places lists where that setting may be, given the annotations of a Node that it manages.
	Places func(annotations map[string]string) []Switch
	// Threat says how it could bring its proxy back to a cluster that it manages. Empty means that it cannot.
	Threat func(Defences) (text string, guarded bool)
}

// Defences is what stands between an installer and the proxy once a run has ended.
type Defences struct {
	Minor       int  // of Kubernetes
	SwitchIsSet bool // this installer's
	HasPolicy   bool
	KeepsConfig bool // kubeadm's ConfigMap is still there
}

// Reconciler returns who would undo our edits to a DaemonSet, or nil.
func Reconciler(ds metav1.ObjectMeta) *Installer {
	sets := []map[string]string{ds.Labels, ds.Annotations}
	for _, entry := range ds.ManagedFields {
		sets = append(sets, map[string]string{"manager": entry.Manager})
	}
	return find(func(i Installer) bool { return marked(i.Reconciles, sets...) })
}

// Writer returns who would write a static pod's manifest again, or nil.
func Writer(podLabels, nodeLabels map[string]string, manifestDir string) *Installer {
	return find(func(i Installer) bool {
		return marked(i.Writes, podLabels, nodeLabels, map[string]string{"dir": manifestDir})
	})
}

// Deletes reports whether an installer would delete a manifest of ours at that path.
func Deletes(path string) bool {
	return find(func(i Installer) bool { return i.Deletes != "" && strings.HasSuffix(path, i.Deletes) }) != nil
}

// Named returns the installer of that name, or nil.
func Named(name string) *Installer { return find(func(i Installer) bool { return i.Name == name }) }

// Managed reports whether one of the sets shows that the cluster is the installer's.
func (i Installer) Managed(sets ...map[string]string) bool { return marked(i.Manages, sets...) }

func find(matches func(Installer) bool) *Installer {
	all := All()
	if at := slices.IndexFunc(all, matches); at >= 0 {
		return &all[at]
	}
	return nil
}

func marked(marks []string, sets ...map[string]string) bool {
	return slices.ContainsFunc(marks, func(mark string) bool {
		return slices.ContainsFunc(sets, func(set map[string]string) bool { return carries(set, mark) })
	})
}

func carries(set map[string]string, mark string) bool {
	for term := range strings.FieldsSeq(mark) {
		key, want, hasValue := strings.Cut(term, "=")
		if value, found := set[key]; !found || hasValue && value != want {
			return false
		}
	}
	return true
}
