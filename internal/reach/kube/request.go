package kube

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"

	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

const (
	requestTimeout = 30 * time.Second
	// The limit leaves room for other clients on a small control plane, and still labels 5,000 pods in 20 s.
	requestsPerSecond, requestBurst = 250, 500
)

// ErrUnavailable is wrapped when the API stayed out of reach for as long as the client was willing to wait.
var ErrUnavailable = errors.New("the Kubernetes API is not answering")

// newREST knows no type but Status, since objects stay raw.
func newREST(config *rest.Config) (*rest.RESTClient, error) {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	config = rest.CopyConfig(config)
	config.UserAgent = "kpmigrate" // also our name as a field manager
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.QPS = requestsPerSecond
	config.Burst = requestBurst
	config.WarningHandler = rest.NoWarnings{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return network{next} })
	return rest.UnversionedRESTClientFor(config)
}

// network lies below client-go's credentials, so it can tell a server that is away from a plugin that fails.
type network struct{ next http.RoundTripper }

type networkError struct{ error }

func (e networkError) Unwrap() error { return e.error }

func (n network) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := n.next.RoundTrip(request)
	if err != nil && !misconfigured(err) {
		err = networkError{err}
	}
	return response, err
}

// misconfigured recognises a connection that no wait would bring about.
func misconfigured(err error) bool {
	if name, failed := errors.AsType[*net.DNSError](err); failed {
		return name.IsNotFound
	}
	if operation, failed := errors.AsType[*net.OpError](err); failed {
		return operation.Op == "remote error" // a TLS alert
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	return untrusted || notTLS
}

type request struct {
	method, path string
	query        url.Values
	body         Object
	once         bool // client-go may not repeat it
	// guard runs before every attempt, since a retry may come long after the first.
	guard func(context.Context) error
}

// guarded runs the guard where client-go waits for its turn, which it does before each of its own retries too.
type guarded struct {
	flowcontrol.RateLimiter
	guard func(context.Context) error
}

func (g guarded) Wait(ctx context.Context) error {
	if err := g.RateLimiter.Wait(ctx); err != nil || g.guard == nil {
		return err
	}
	return g.guard(ctx)
}

func (r Reader) decode(ctx context.Context, req request, into any) error {
	body, err := r.send(ctx, req)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, into)
}

// send waits out an outage. Repeating a write is safe: a create then fails with AlreadyExists, an update with
// Conflict, and our patches set absolute values.
func (r Reader) send(ctx context.Context, req request) (body []byte, err error) {
	req.once = r.patience == 0
	waited := wait.Retry(ctx, r.patience, func(ctx context.Context) error {
		body, err = r.sendOnce(ctx, req)
		if apierrors.IsForbidden(err) || apierrors.IsInternalError(err) {
			if r.starting(ctx) {
				return wait.Pending(err)
			}
			body, err = r.sendOnce(ctx, req) // it may have become ready since
		}
		if isOutage(err) {
			return wait.Pending(err)
		}
		return err
	})
	if errors.Is(waited, wait.ErrTimeout) {
		return nil, fmt.Errorf("%w at %s: %w after %s: %w", ErrUnavailable, strings.TrimSuffix(r.rest.Get().URL().String(), "/"), wait.ErrTimeout, r.patience, err)
	}
	return body, waited
}

// starting recognises a server that has lost etcd, or that refuses everyone until it has read its RBAC rules.
func (r Reader) starting(ctx context.Context) bool {
	_, err := r.sendOnce(ctx, request{method: http.MethodGet, path: "/readyz", once: true})
	return apierrors.IsForbidden(err) || apierrors.IsInternalError(err) || isOutage(err)
}

func isOutage(err error) bool {
	if status := apierrors.APIStatus(nil); errors.As(err, &status) {
		code := status.Status().Code
		storage := code == http.StatusInternalServerError && strings.Contains(err.Error(), "etcd")
		return storage || code == http.StatusTooManyRequests || code > http.StatusNotImplemented || apierrors.IsServerTimeout(err)
	}
	_, lost := errors.AsType[networkError](err)
	return lost || errors.Is(err, context.DeadlineExceeded) || err != nil && strings.Contains(err.Error(), "reading response body")
}

func (r Reader) sendOnce(ctx context.Context, req request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	out := r.rest.Verb(req.method).AbsPath(req.path).Throttle(guarded{r.rest.GetRateLimiter(), req.guard})
	for key := range req.query {
		out.Param(key, req.query.Get(key))
	}
	if req.body != nil {
		out.SetHeader("Content-Type", runtime.ContentTypeJSON).Body([]byte(req.body))
	}
	if req.method == http.MethodPatch {
		out.SetHeader("Content-Type", string(types.MergePatchType))
	}
	if req.once {
		out.MaxRetries(0)
	}
	var status int
	result := out.Do(klog.NewContext(ctx, logr.Discard())).StatusCode(&status)
	r.log.Debug("api", "method", req.method, "path", out.URL().RequestURI(), "status", status)
	body, _ := result.Raw() // Error has the same error, with the server's own words
	return body, result.Error()
}
