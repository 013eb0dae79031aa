package kube

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AsStored returns an object as the server would store it, declared: with defaults filled in, zero values dropped and
// webhooks applied. It asks in a dry run, as an update of live or, where that is nil, as a creation.
func (r Reader) AsStored(ctx context.Context, ref Ref, live, object Object) (Object, error) {
	req := request{method: http.MethodPut, path: ref.path(), query: url.Values{"dryRun": {metav1.DryRunAll}}}
	if live == nil {
		// Under another name, since the object may exist.
		req.method, req.path = http.MethodPost, ref.Kind.In(ref.Namespace, "").path()
		req.body = object.With(ref.Name+"-trial", "metadata", "name")
	} else {
		req.body = object.With(live.Meta().ResourceVersion, "metadata", "resourceVersion")
	}
	stored, err := r.send(ctx, req)
	if err != nil {
		return nil, fmt.Errorf("try %s: %w", ref, err)
	}
	return Object(stored).With(ref.Name, "metadata", "name").Declared(), nil
}

// Became reports whether view, the declared form of live, is what the server makes of sent. A webhook may act on
// creation alone, so both ways are tried. A server that refuses the trial gives no.
func (r Reader) Became(ctx context.Context, ref Ref, live, view, sent Object) bool {
	return view != nil && sent != nil && slices.ContainsFunc([]Object{live, nil}, func(over Object) bool {
		stored, err := r.AsStored(ctx, ref, over, sent)
		return err == nil && stored.Equal(view)
	})
}
