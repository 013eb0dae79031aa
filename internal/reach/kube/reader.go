package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"
)

const pageSize = 500

// Reader can look at the cluster and cannot change it.
type Reader struct {
	rest     *rest.RESTClient
	patience time.Duration
	log      *slog.Logger
}

// Within returns a Reader that waits this long for an outage to end.
func (r Reader) Within(patience time.Duration) Reader {
	r.patience = patience
	return r
}

// Query selects objects of one kind, in one namespace or in all.
type Query struct {
	Kind           Kind
	Namespace      string
	Labels, Fields string
	// Cached accepts an answer that is a moment old, in one page, from the API server's memory. There pods are indexed
	// by node. Otherwise a server before 1.31, or with an older etcd, reads every pod to find those of one node.
	Cached bool
}

// Get returns nil when the object does not exist.
func Get[T any](ctx context.Context, r Reader, ref Ref) (*T, error) {
	object := new(T)
	err := r.decode(ctx, request{method: http.MethodGet, path: ref.path()}, object)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", ref, err)
	}
	return object, nil
}

// Each visits the objects a page at a time, so that the caller can keep only what it needs. For a kind that the
// cluster does not serve, the error satisfies apierrors.IsNotFound.
func Each[T any](ctx context.Context, r Reader, q Query, visit func(*T)) error {
	query := url.Values{"limit": {strconv.Itoa(pageSize)}}
	if q.Cached {
		query.Set("resourceVersion", "0")
	}
	for key, value := range map[string]string{"labelSelector": q.Labels, "fieldSelector": q.Fields} {
		if value != "" {
			query.Set(key, value)
		}
	}
	for {
		var page struct {
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []*T            `json:"items"`
		}
		err := r.decode(ctx, request{method: http.MethodGet, path: q.Kind.In(q.Namespace, "").path(), query: query}, &page)
		// An expired list comes with a token that goes on from the same key.
		if status := new(apierrors.StatusError); errors.As(err, &status) && status.ErrStatus.Continue != "" {
			page.Metadata.Continue, err = status.ErrStatus.Continue, nil
		}
		if err != nil {
			return fmt.Errorf("list %s: %w", q.Kind.Resource(), err)
		}
		for _, item := range page.Items {
			visit(item)
		}
		if page.Metadata.Continue == "" {
			return nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}

// List collects what Each visits.
func List[T any](ctx context.Context, r Reader, q Query) ([]*T, error) {
	var items []*T
	err := Each(ctx, r, q, func(item *T) { items = append(items, item) })
	return items, err
}

// Version asks whichever API server answers.
func (r Reader) Version(ctx context.Context) (string, error) {
	var info version.Info
	err := r.decode(ctx, request{method: http.MethodGet, path: "/version"}, &info)
	return info.GitVersion, err
}

// Allowed asks whether we may do something. The review is not stored.
func (r Reader) Allowed(ctx context.Context, what authorizationv1.ResourceAttributes) (bool, error) {
	review := authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &what}}
	err := r.decode(ctx, request{method: http.MethodPost, path: AccessReviews.In("", "").path(), body: Encode(review)}, &review)
	return review.Status.Allowed, err
}

// TryCreate runs an object through admission without storing it.
func (r Reader) TryCreate(ctx context.Context, ref Ref, object Object) error {
	ref.Name = ""
	_, err := r.send(ctx, request{method: http.MethodPost, path: ref.path(), query: url.Values{"dryRun": {metav1.DryRunAll}}, body: object})
	return err
}

// Log returns the log of a pod's container, with the time before each line. The query takes PodLogOptions' fields.
func (r Reader) Log(ctx context.Context, pod Ref, query url.Values) (string, error) {
	query.Set("timestamps", "true")
	text, err := r.sendOnce(ctx, request{method: http.MethodGet, path: pod.path() + "/log", query: query, once: true})
	return string(text), err
}

// Through has the API server ask a pod's port for a page, which for a pod on the host's network is the node's port.
// The body is returned even beside an error status.
func (r Reader) Through(ctx context.Context, pod Ref, port int, page string) ([]byte, error) {
	return r.sendOnce(ctx, request{method: http.MethodGet, path: fmt.Sprintf("%s:%d/proxy/%s", pod.path(), port, page), once: true})
}

// HealthStatus has the API server ask a pod's port for /healthz. The status is 0 if nothing answered there. An error means
// that the API server would not ask.
func (r Reader) HealthStatus(ctx context.Context, pod Ref, port uint16) (status int, err error) {
	bounded, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, err = r.Through(bounded, pod, int(port), "healthz")
	if err == nil {
		return http.StatusOK, nil
	}
	if bounded.Err() != nil || strings.Contains(err.Error(), "error trying to reach service") {
		return 0, ctx.Err()
	}
	// Any other 503 is the port's own answer.
	if apierrors.IsServiceUnavailable(err) {
		return http.StatusServiceUnavailable, nil
	}
	return 0, err
}
