package sim

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/version"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

type request struct {
	verb        string
	ref         kube.Ref // with no Kind, the path is not a resource's
	subresource string
	path        string
	query       url.Values
	body        []byte
}

func parseRequest(method string, address *url.URL, body []byte) request {
	r := request{path: address.Path, query: address.Query(), body: body}
	parts := strings.Split(strings.Trim(address.Path, "/"), "/")
	prefix := map[string]int{"api": 2, "apis": 3}[parts[0]]
	if prefix == 0 || len(parts) <= prefix {
		return r
	}
	apiVersion, parts := strings.Join(parts[1:prefix], "/"), parts[prefix:]
	if parts[0] == "namespaces" && len(parts) > 2 {
		r.ref.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	r.ref.Kind, r.ref.Name, r.subresource = kube.Kind(apiVersion+"/"+parts[0]), parts[1], parts[2]
	r.verb = map[string]string{
		http.MethodGet: "get", http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete",
	}[method]
	if r.verb == "get" && r.ref.Name == "" {
		r.verb = "list"
	}
	return r
}

func (r request) dryRun() bool { return r.query.Has("dryRun") }

func (r request) writes() bool {
	onlyAsks := r.ref.Kind == kube.AccessReviews || r.ref.Kind == kube.SubjectReviews
	return r.ref.Kind != "" && r.verb != "get" && r.verb != "list" && !onlyAsks && !r.dryRun()
}

func resource(kind kube.Kind) schema.GroupResource {
	return schema.GroupResource{Group: kind.Group(), Resource: kind.Resource()}
}

func (w *World) serves(kind kube.Kind) bool {
	if kind == kube.Policies || kind == kube.PolicyBindings {
		return w.atLeast("1.30")
	}
	_, builtIn := blank(kind)
	_, custom := w.kinds[kind]
	return builtIn || custom
}

func (w *World) denied(verb, resource string) bool {
	return slices.ContainsFunc(w.denials, func(d [2]string) bool { return (d[0] == verb || d[0] == "*") && d[1] == resource })
}

func (w *World) serve(r request) ([]byte, error) {
	kind := r.ref.Kind
	switch {
	case r.path == "/version":
		v := parseVersion(w.options.Version)
		return kube.Encode(version.Info{Major: "1", Minor: fmt.Sprint(v.Minor()), GitVersion: w.options.Version}), nil
	case kind == kube.AccessReviews:
		review := kube.MustAs[authorizationv1.SelfSubjectAccessReview](r.body)
		what := review.Spec.ResourceAttributes
		review.Status.Allowed = what != nil && !w.denied(what.Verb, strings.TrimSuffix(what.Resource+"/"+what.Subresource, "/"))
		return kube.Encode(review), nil
	case kind == kube.SubjectReviews && !w.denied(r.verb, kind.Resource()):
		return []byte(`{"status": {"userInfo": {"username": "kubernetes-admin"}}}`), nil
	case kind == "" || !w.serves(kind):
		return nil, apierrors.NewGenericServerResponse(http.StatusNotFound, r.verb, schema.GroupResource{}, "", "", 0, false)
	case w.denied(r.verb, strings.TrimSuffix(kind.Resource()+"/"+r.subresource, "/")):
		return nil, apierrors.NewForbidden(resource(kind), r.ref.Name, fmt.Errorf("User %q cannot %s resource %q", "admin", r.verb, kind.Resource())) //nolint:staticcheck // the server's words
	case r.verb == "list":
		return w.list(r)
	case kind == kube.Pods && (r.subresource == "log" || r.subresource == "proxy"):
		return w.throughKubelet(r)
	}
	if r.dryRun() {
		defer func(before store) { w.store = before }(w.clone())
	}
	e, err := w.act(r)
	if err != nil {
		return nil, err
	}
	return e.json(kind), nil
}

// throughKubelet serves a pod's log, and a port of its node.
func (w *World) throughKubelet(r request) ([]byte, error) {
	name, port, _ := strings.Cut(r.ref.Name, ":")
	pod := get[corev1.Pod](w, kube.Pods.In(r.ref.Namespace, name))
	if pod == nil {
		return nil, apierrors.NewNotFound(resource(kube.Pods), name)
	}
	switch h := w.host(pod.Spec.NodeName); {
	case r.subresource == "log":
		return []byte(h.Log(pod)), nil
	case port == "10256" && h.AnswersHealthPort():
		return []byte(`{"currentTime": "now", "nodeEligible": true}`), nil
	}
	return nil, apierrors.NewServiceUnavailable("error trying to reach service: dial tcp: connect: connection refused")
}

func (w *World) act(r request) (*entry, error) {
	if r.verb == "create" && r.subresource == "" {
		o, err := decodeObject(r.ref, r.body)
		if err != nil {
			return nil, err
		}
		w.mutate(o)
		return w.create(r.ref.Kind, o)
	}
	old := w.find(r.ref)
	if old == nil {
		return nil, apierrors.NewNotFound(resource(r.ref.Kind), r.ref.Name)
	}
	switch r.verb + " " + r.subresource {
	case "get ":
		return old, nil
	case "delete ":
		return old, w.delete(r.ref.Kind, old, *kube.MustAs[metav1.DeleteOptions](r.body))
	case "create eviction":
		return old, w.evict(old)
	case "patch ", "patch status":
		patched, err := jsonpatch.MergePatch(old.json(r.ref.Kind), r.body)
		if err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
		r.body = patched
	case "update ", "update status":
	default:
		return nil, apierrors.NewMethodNotSupported(resource(r.ref.Kind), r.verb+" "+r.subresource)
	}
	o, err := decodeObject(r.ref, r.body)
	if err != nil {
		return nil, err
	}
	w.mutate(o)
	return w.update(r, old, o)
}

func decodeObject(ref kube.Ref, body []byte) (object, error) {
	o, _ := blank(ref.Kind)
	if err := utiljson.Unmarshal(body, o); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if ref.Name != "" && o.GetName() != ref.Name || ref.Namespace != "" && o.GetNamespace() != "" && o.GetNamespace() != ref.Namespace {
		return nil, apierrors.NewBadRequest("the name of the object (" + key(o) + ") does not match the name on the URL")
	}
	o.SetNamespace(ref.Namespace)
	return o, nil
}

func (w *World) list(r request) ([]byte, error) {
	byLabel, labelErr := labels.Parse(r.query.Get("labelSelector"))
	byField, fieldErr := fields.ParseSelector(r.query.Get("fieldSelector"))
	if err := errors.Join(labelErr, fieldErr); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	empty, _ := blank(r.ref.Kind)
	for _, requirement := range byField.Requirements() {
		if !selectable(empty).Has(requirement.Field) {
			return nil, apierrors.NewBadRequest("field label not supported: " + requirement.Field)
		}
	}
	entries := w.kinds[r.ref.Kind]
	if namespace, name, found := strings.Cut(r.query.Get("continue"), "/"); found {
		first, _ := w.search(r.ref.Kind.In(namespace, name))
		entries = entries[first:]
	}
	limit, _ := strconv.Atoi(r.query.Get("limit"))
	meta := metav1.ListMeta{ResourceVersion: strconv.Itoa(w.version)}
	var items [][]byte
	for _, e := range entries {
		if r.ref.Namespace != "" && e.GetNamespace() != r.ref.Namespace || !byLabel.Matches(labels.Set(e.GetLabels())) ||
			!byField.Empty() && !byField.Matches(selectable(e.object)) {
			continue
		}
		if limit > 0 && len(items) == limit {
			meta.Continue = key(e)
			break
		}
		items = append(items, e.item())
	}
	return fmt.Appendf(nil, `{"kind":"%sList","apiVersion":%q,"metadata":%s,"items":[%s]}`,
		kindName(empty), r.ref.Kind.APIVersion(), kube.Encode(meta), bytes.Join(items, []byte(","))), nil
}

func selectable(o object) fields.Set {
	set := fields.Set{"metadata.name": o.GetName(), "metadata.namespace": o.GetNamespace()}
	switch o := o.(type) {
	case *corev1.Pod:
		set["spec.nodeName"], set["status.phase"] = o.Spec.NodeName, string(o.Status.Phase)
		set["spec.hostNetwork"], set["spec.serviceAccountName"] = strconv.FormatBool(o.Spec.HostNetwork), o.Spec.ServiceAccountName
	case *corev1.Node:
		set["spec.unschedulable"] = strconv.FormatBool(o.Spec.Unschedulable)
	case *corev1.Secret:
		set["type"] = string(o.Type)
	case *corev1.Service:
		set["spec.type"], set["spec.clusterIP"] = string(o.Spec.Type), o.Spec.ClusterIP
	case *corev1.Event:
		about := o.InvolvedObject
		set["type"], set["reason"], set["source"] = o.Type, o.Reason, o.Source.Component
		set["involvedObject.kind"], set["involvedObject.uid"] = about.Kind, string(about.UID)
		set["involvedObject.namespace"], set["involvedObject.name"] = about.Namespace, about.Name
	}
	return set
}

func statusJSON(failure apierrors.APIStatus) (int, []byte) {
	status := failure.Status()
	status.Kind, status.APIVersion = "Status", "v1"
	body, _ := json.Marshal(status)
	return int(status.Code), body
}
