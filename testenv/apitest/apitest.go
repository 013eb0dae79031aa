// Package apitest serves a fixed set of objects as a read-only Kubernetes API, for unit tests of decisions.
package apitest

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Objects holds the YAML of each object. A kind without an entry is not served, like a missing CRD.
type Objects map[kube.Kind][]string

// Serve returns a reader of the objects, and a count of its requests. A kind outside allowed is forbidden, as it would
// be by a role made from that list.
func Serve(t testing.TB, allowed []kube.Kind, objects Objects) (kube.Reader, *atomic.Int32) {
	requests := new(atomic.Int32)
	mux := http.NewServeMux()
	for kind, documents := range objects {
		var handler http.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
		if slices.Contains(allowed, kind) {
			handler = newCollection(t, documents)
		}
		prefix := "GET /apis/" + kind.APIVersion()
		if kind.Group() == "" {
			prefix = "GET /api/" + kind.APIVersion()
		}
		for _, path := range []string{"/KIND", "/KIND/{name}", "/namespaces/{namespace}/KIND", "/namespaces/{namespace}/KIND/{name}"} {
			mux.Handle(prefix+strings.Replace(path, "KIND", kind.Resource(), 1), handler)
		}
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	client, err := kube.NewClient(&rest.Config{Host: server.URL}, 0, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	return client.Reader, requests
}

type item struct {
	Metadata struct {
		Name, Namespace string
		Labels          labels.Set
	}
	Spec struct{ NodeName string }
	raw  kube.Object
}

type collection []*item

func newCollection(t testing.TB, documents []string) (c collection) {
	for _, document := range documents {
		raw, err := yaml.YAMLToJSON([]byte(document))
		require.NoError(t, err, document)
		parsed := kube.MustAs[item](raw)
		parsed.raw = raw
		c = append(c, parsed)
	}
	return c
}

func (c collection) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query, name, namespace := r.URL.Query(), r.PathValue("name"), r.PathValue("namespace")
	selector, err := labels.Parse(query.Get("labelSelector"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	node, byNode := strings.CutPrefix(query.Get("fieldSelector"), "spec.nodeName=")
	var found []kube.Object
	for _, i := range c {
		if (name == "" || i.Metadata.Name == name) && (namespace == "" || i.Metadata.Namespace == namespace) &&
			selector.Matches(i.Metadata.Labels) && (!byNode || i.Spec.NodeName == node) {
			found = append(found, i.raw)
		}
	}
	switch {
	case name == "":
		from, _ := strconv.Atoi(query.Get("continue"))
		limit, _ := strconv.Atoi(query.Get("limit"))
		next := ""
		found = found[from:]
		if len(found) > limit {
			found, next = found[:limit], strconv.Itoa(from+limit)
		}
		_, _ = w.Write(kube.Encode(map[string]kube.Object{"items": kube.Encode(found), "metadata": kube.Encode(map[string]string{"continue": next})}))
	case len(found) == 0:
		http.NotFound(w, r)
	default:
		_, _ = w.Write(found[0])
	}
}
