// Package kube is a small JSON client for the Kubernetes API. Objects stay raw, so that fields which our Go types
// do not know survive a round trip.
package kube

import (
	"fmt"
	"strings"
)

// System is the namespace of kube-proxy and of everything that we store.
const System = "kube-system"

// Kind is a type of object, as "apiVersion/resource".
type Kind string

// The kinds that the tool reads or writes.
const (
	Nodes               Kind = "v1/nodes"
	Pods                Kind = "v1/pods"
	Events              Kind = "v1/events"
	Evictions           Kind = "v1/evictions" // only as a permission
	Services            Kind = "v1/services"
	Secrets             Kind = "v1/secrets"
	ConfigMaps          Kind = "v1/configmaps"
	ServiceAccounts     Kind = "v1/serviceaccounts"
	Quotas              Kind = "v1/resourcequotas"
	DaemonSets          Kind = "apps/v1/daemonsets"
	Revisions           Kind = "apps/v1/controllerrevisions"
	Leases              Kind = "coordination.k8s.io/v1/leases"
	EndpointSlices      Kind = "discovery.k8s.io/v1/endpointslices"
	ClusterRoleBindings Kind = "rbac.authorization.k8s.io/v1/clusterrolebindings"
	Policies            Kind = "admissionregistration.k8s.io/v1/validatingadmissionpolicies"
	PolicyBindings      Kind = "admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
	AccessReviews       Kind = "authorization.k8s.io/v1/selfsubjectaccessreviews"
)

// Resource is the kind's plural name.
func (k Kind) Resource() string { return string(k[strings.LastIndex(string(k), "/")+1:]) }

// APIVersion is the kind's group and version.
func (k Kind) APIVersion() string { return strings.TrimSuffix(string(k), "/"+k.Resource()) }

// Group is empty for the core API.
func (k Kind) Group() string {
	if group, _, found := strings.Cut(k.APIVersion(), "/"); found {
		return group
	}
	return ""
}

// In names one object. The namespace is empty for cluster-scoped kinds.
func (k Kind) In(namespace, name string) Ref { return Ref{Kind: k, Namespace: namespace, Name: name} }

// Ref names an object, or with no name a collection.
type Ref struct {
	Kind            Kind
	Namespace, Name string
}

// Node names a Node.
func Node(name string) Ref { return Nodes.In("", name) }

// String reads as kubectl would name the object.
func (r Ref) String() string {
	kind := strings.TrimSuffix(r.Kind.Resource(), "s")
	if stem, found := strings.CutSuffix(kind, "ie"); found {
		kind = stem + "y"
	}
	if r.Namespace != "" && r.Namespace != System {
		return kind + " " + r.Namespace + "/" + r.Name
	}
	return kind + " " + r.Name
}

// MarshalText lets a Ref be the key of a stored map.
func (r Ref) MarshalText() ([]byte, error) {
	return []byte(string(r.Kind) + " " + r.Namespace + "/" + r.Name), nil
}

// UnmarshalText reverses MarshalText.
func (r *Ref) UnmarshalText(text []byte) error {
	kind, object, hasKind := strings.Cut(string(text), " ")
	namespace, name, hasName := strings.Cut(object, "/")
	if !hasKind || !hasName {
		return fmt.Errorf("%q does not name an object", text)
	}
	*r = Kind(kind).In(namespace, name)
	return nil
}

func (r Ref) path() string {
	path := "/apis/" + r.Kind.APIVersion()
	if r.Kind.Group() == "" {
		path = "/api/" + r.Kind.APIVersion()
	}
	if r.Namespace != "" {
		path += "/namespaces/" + r.Namespace
	}
	path += "/" + r.Kind.Resource()
	if r.Name != "" {
		path += "/" + r.Name
	}
	return path
}
