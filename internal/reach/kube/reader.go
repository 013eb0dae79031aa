package kube

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

const (
	requestTimeout = 30 * time.Second
	pageSize       = 500
	// The limit leaves room for other clients on a small control plane, and still labels 5,000 pods in 20 s.
	requestsPerSecond, requestBurst = 250, 500
)

// ErrUnavailable is wrapped when the API stayed out of reach for as long as the client was willing to wait.
var ErrUnavailable = errors.New("the Kubernetes API is not answering")

// Reader can look at the cluster and cannot change it.
type Reader struct {
	server   string
	http     *http.Client
	limiter  flowcontrol.RateLimiter
	patience time.Duration
	log      *slog.Logger
}

// Within returns a Reader that retries passing faults for this long.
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
		path := q.Kind.In(q.Namespace, "").path() + "?" + query.Encode()
		err := r.decode(ctx, request{method: http.MethodGet, path: path}, &page)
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
	_, err := r.send(ctx, request{method: http.MethodPost, path: ref.path() + "?dryRun=All", body: object})
	return err
}

type request struct {
	method, path string
	body         Object
	// guard runs before every attempt, since a retry may come long after the first.
	guard func(context.Context) error
}

func (r Reader) decode(ctx context.Context, req request, into any) error {
	body, err := r.send(ctx, req)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, into)
}

// send retries faults that may pass. Repeating a write is safe: a create then fails with AlreadyExists, an update
// with Conflict, and our patches set absolute values.
func (r Reader) send(ctx context.Context, req request) (body []byte, err error) {
	err = wait.Retry(ctx, r.patience, func(ctx context.Context) (err error) {
		if req.guard != nil {
			if err := req.guard(ctx); err != nil {
				return err
			}
		}
		body, err = r.sendOnce(ctx, req)
		if !apierrors.IsForbidden(err) {
			return err
		}
		// A server that has just started refuses everyone until it has read its RBAC rules.
		if _, ready := r.sendOnce(ctx, request{method: http.MethodGet, path: "/readyz"}); apierrors.IsForbidden(ready) || apierrors.IsInternalError(ready) {
			return wait.Pending(err)
		}
		body, err = r.sendOnce(ctx, req)
		return err
	})
	if errors.Is(err, wait.ErrTimeout) {
		err = fmt.Errorf("%w at %s: %w", ErrUnavailable, r.server, err)
	}
	return body, err
}

func (r Reader) sendOnce(ctx context.Context, req request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := r.limiter.Wait(ctx); err != nil {
		return nil, err
	}
	out, err := http.NewRequestWithContext(ctx, req.method, r.server+req.path, bytes.NewReader(req.body))
	if err != nil {
		return nil, err
	}
	out.Header.Set("Accept", "application/json")
	out.Header.Set("Content-Type", "application/json")
	if req.method == http.MethodPatch {
		out.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := r.http.Do(out)
	if untrusted := new(tls.CertificateVerificationError); errors.As(err, &untrusted) {
		return nil, err
	}
	if err != nil {
		return nil, wait.Pending(err)
	}
	defer response.Body.Close()
	r.log.Debug("api", "method", req.method, "path", req.path, "status", response.StatusCode)
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, wait.Pending(err)
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return body, nil
	}
	failure := apierrors.NewGenericServerResponse(response.StatusCode, req.method, schema.GroupResource{}, "", "", 0, false)
	if status := (metav1.Status{}); json.Unmarshal(body, &status) == nil && status.Code != 0 {
		failure.ErrStatus = status
	}
	if response.StatusCode == http.StatusTooManyRequests || response.StatusCode >= http.StatusInternalServerError {
		return nil, wait.Pending(failure)
	}
	return nil, failure
}
