package kube

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Client can change the cluster.
type Client struct {
	Reader
	guard func(context.Context) error
}

// NewClient waits for an outage to end for as long as patience.
func NewClient(config *rest.Config, patience time.Duration, log *slog.Logger) (Client, error) {
	client, err := newREST(config)
	return Client{Reader: Reader{rest: client, patience: patience, log: log}}, err
}

// Guarded returns a client that writes only while guard agrees.
func (c Client) Guarded(guard func(context.Context) error) Client {
	c.guard = guard
	return c
}

// Create returns the object as stored.
func (c Client) Create(ctx context.Context, ref Ref, object Object) (Object, error) {
	return c.write(ctx, "create", ref, request{method: http.MethodPost, path: ref.Kind.In(ref.Namespace, "").path(), body: object})
}

// Update fails with Conflict unless the object carries the current resource version.
func (c Client) Update(ctx context.Context, ref Ref, object Object) (Object, error) {
	return c.write(ctx, "update", ref, request{method: http.MethodPut, path: ref.path(), body: object})
}

// Patch applies a JSON merge patch.
func (c Client) Patch(ctx context.Context, ref Ref, patch Object) error {
	_, err := c.write(ctx, "patch", ref, request{method: http.MethodPatch, path: ref.path(), body: patch})
	return err
}

// Delete succeeds when the object is already gone.
func (c Client) Delete(ctx context.Context, ref Ref, options metav1.DeleteOptions) error {
	_, err := c.write(ctx, "delete", ref, request{method: http.MethodDelete, path: ref.path(), body: Encode(options)})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Evict removes a pod if its disruption budget allows. The error of a budget that says no is not retried here.
func (c Client) Evict(ctx context.Context, ref Ref, uid types.UID) error {
	c.patience = 0
	eviction := Object(`{"apiVersion":"policy/v1","kind":"Eviction"}`).With(ref.Name, "metadata", "name").With(uid, "deleteOptions", "preconditions", "uid")
	_, err := c.write(ctx, "evict", ref, request{method: http.MethodPost, path: ref.path() + "/eviction", body: eviction})
	return err
}

func (c Client) write(ctx context.Context, verb string, ref Ref, req request) (Object, error) {
	req.guard = c.guard
	body, err := c.send(ctx, req)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", verb, ref, err)
	}
	return body, nil
}
