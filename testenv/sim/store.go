package sim

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	roles        kube.Kind = "rbac.authorization.k8s.io/v1/roles"
	roleBindings kube.Kind = "rbac.authorization.k8s.io/v1/rolebindings"
	clusterRoles kube.Kind = "rbac.authorization.k8s.io/v1/clusterroles"
	namespaces   kube.Kind = "v1/namespaces"
	deployments  kube.Kind = "apps/v1/deployments"
	budgets      kube.Kind = "policy/v1/poddisruptionbudgets"
)

type object interface {
	metav1.Object
	runtime.Object
}

// blank returns the Go type that a kind is decoded into, which drops unknown fields as a real server does.
func blank(kind kube.Kind) (o object, builtIn bool) {
	switch kind {
	case kube.Nodes:
		o = new(corev1.Node)
	case kube.Pods:
		o = new(corev1.Pod)
	case kube.Events:
		o = new(corev1.Event)
	case kube.Services:
		o = new(corev1.Service)
	case kube.Secrets:
		o = new(corev1.Secret)
	case kube.ConfigMaps:
		o = new(corev1.ConfigMap)
	case kube.ServiceAccounts:
		o = new(corev1.ServiceAccount)
	case kube.Quotas:
		o = new(corev1.ResourceQuota)
	case namespaces:
		o = new(corev1.Namespace)
	case kube.DaemonSets:
		o = new(appsv1.DaemonSet)
	case deployments:
		o = new(appsv1.Deployment)
	case kube.Revisions:
		o = new(appsv1.ControllerRevision)
	case kube.Leases:
		o = new(coordinationv1.Lease)
	case kube.EndpointSlices:
		o = new(discoveryv1.EndpointSlice)
	case kube.ClusterRoleBindings:
		o = new(rbacv1.ClusterRoleBinding)
	case clusterRoles:
		o = new(rbacv1.ClusterRole)
	case roles:
		o = new(rbacv1.Role)
	case roleBindings:
		o = new(rbacv1.RoleBinding)
	case budgets:
		o = new(policyv1.PodDisruptionBudget)
	case kube.Policies:
		o = new(admissionv1.ValidatingAdmissionPolicy)
	case kube.PolicyBindings:
		o = new(admissionv1.ValidatingAdmissionPolicyBinding)
	default:
		return new(unstructured.Unstructured), false
	}
	return o, true
}

func kindName(o object) string {
	if custom, isCustom := o.(*unstructured.Unstructured); isCustom {
		return custom.GetKind()
	}
	_, name, _ := strings.Cut(fmt.Sprintf("%T", o), ".")
	return name
}

// entry never changes once stored, so that clones share it.
type entry struct {
	object
	item      func() []byte // its JSON in a list, where built-in kinds carry no type
	canonical func() string // its part of a Snapshot
}

func (e *entry) json(kind kube.Kind) []byte {
	if _, isCustom := e.object.(*unstructured.Unstructured); isCustom {
		return e.item()
	}
	return append(fmt.Appendf(nil, `{"kind":%q,"apiVersion":%q,`, kindName(e.object), kind.APIVersion()), e.item()[1:]...)
}

func newEntry(o object) *entry {
	if _, isCustom := o.(*unstructured.Unstructured); !isCustom {
		o.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	}
	return &entry{o, sync.OnceValue(func() []byte { return kube.Encode(o) }), sync.OnceValue(func() string { return describe(o) })}
}

// store holds each kind as a sorted slice that is replaced, never changed. Cloning and iterating are then free.
type store struct {
	kinds   map[kube.Kind][]*entry
	version int
}

func (s store) clone() store { return store{maps.Clone(s.kinds), s.version} }

func key(o metav1.Object) string { return o.GetNamespace() + "/" + o.GetName() }

func refOf(kind kube.Kind, o metav1.Object) kube.Ref { return kind.In(o.GetNamespace(), o.GetName()) }

func (s *store) search(ref kube.Ref) (int, bool) {
	return slices.BinarySearchFunc(s.kinds[ref.Kind], ref, func(e *entry, ref kube.Ref) int {
		if order := strings.Compare(e.GetNamespace(), ref.Namespace); order != 0 {
			return order
		}
		return strings.Compare(e.GetName(), ref.Name)
	})
}

func (s *store) find(ref kube.Ref) *entry {
	if i, found := s.search(ref); found {
		return s.kinds[ref.Kind][i]
	}
	return nil
}

func (s *store) remove(ref kube.Ref) {
	if i, found := s.search(ref); found {
		s.version++
		s.kinds[ref.Kind] = slices.Concat(s.kinds[ref.Kind][:i], s.kinds[ref.Kind][i+1:])
	}
}

// put stores an object as it is, and takes ownership of it.
func (w *World) put(kind kube.Kind, o object) *entry {
	w.version++
	o.SetResourceVersion(strconv.Itoa(w.version))
	if o.GetUID() == "" {
		o.SetUID(types.UID(fmt.Sprintf("%08x-0000-4000-8000-%012x", w.version, w.version)))
		o.SetCreationTimestamp(w.timestamp())
	}
	e, entries := newEntry(o), w.kinds[kind]
	i, found := w.search(refOf(kind, o))
	rest := entries[i:]
	if found {
		rest = rest[1:]
	}
	w.kinds[kind] = slices.Concat(entries[:i], []*entry{e}, rest)
	return e
}

func get[T any](w *World, ref kube.Ref) *T {
	if e := w.find(ref); e != nil {
		return any(e.object).(*T)
	}
	return nil
}

func all[T any](w *World, kind kube.Kind) []*T {
	objects := make([]*T, len(w.kinds[kind]))
	for i, e := range w.kinds[kind] {
		objects[i] = any(e.object).(*T)
	}
	return objects
}

// edit stores a changed copy.
func edit[T object](w *World, kind kube.Kind, o T, change func(T)) T {
	o = o.DeepCopyObject().(T)
	change(o)
	w.put(kind, o)
	return o
}

func sameJSON[T any](a, b T) bool {
	first, _ := json.Marshal(a)
	second, _ := json.Marshal(b)
	return string(first) == string(second)
}
