package tasks

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// Credential gives the node the cluster's CA bundle and a token of its own. The token of a Secret has no end, needs no
// signer, and is revoked by deleting the Secret.
type Credential struct {
	Secret  string
	CA      []byte
	NonRoot bool // a container that is not root reads it, so only the parent directory guards it
}

// Describe implements Task.
func (Credential) Describe() Description {
	return Description{Action: "give the node a token of its own", Writes: []kube.Kind{kube.Secrets}}
}

// Apply implements Task.
func (t Credential) Apply(ctx context.Context, env *Env) (bool, error) {
	ref := kube.Secrets.In(kube.System, t.Secret)
	if _, err := env.API.Create(ctx, ref, layout.NewToken(t.Secret, env.Node)); err != nil && !apierrors.IsAlreadyExists(err) {
		return false, err
	}
	var token []byte
	err := wait.Soon(ctx, env.Timeout, func(ctx context.Context) error {
		object, err := env.API.Fetch(ctx, ref)
		if err == nil && object == nil { // the controller deletes one whose account it does not know of
			_, err = env.API.Create(ctx, ref, layout.NewToken(t.Secret, env.Node))
		}
		if token = kube.As[corev1.Secret](object).Data[corev1.ServiceAccountTokenKey]; err == nil && len(token) == 0 {
			return wait.Pendingf("%s gets no token: the controller manager needs --service-account-private-key-file", ref)
		}
		return err
	})
	if err != nil {
		return false, err
	}
	var changes []hostscript.Change
	for _, file := range []hostscript.File{hostscript.Private(proxy.CAFile, t.CA), hostscript.Private(proxy.TokenFile, token)} {
		if t.NonRoot {
			file.Mode = "644"
		}
		changes = append(changes, hostscript.Change{Before: hostscript.Any, After: file})
	}
	return hostscript.Write(ctx, env.Host, changes...)
}

// Revoke deletes the Secrets of tokens that no proxy uses.
type Revoke struct{ Secrets []string }

// Describe implements Task.
func (Revoke) Describe() Description {
	return Description{Action: "revoke the tokens that no proxy uses", Writes: []kube.Kind{kube.Secrets}}
}

// Apply implements Task.
func (t Revoke) Apply(ctx context.Context, env *Env) (bool, error) {
	for _, name := range t.Secrets {
		if err := env.API.Delete(ctx, kube.Secrets.In(kube.System, name), metav1.DeleteOptions{}); err != nil {
			return false, err
		}
	}
	return true, nil
}

// Reach tries the node's credential from the node.
type Reach struct{ Server string }

// Describe implements Task.
func (Reach) Describe() Description {
	return Description{Action: "try the token from the node", ReadOnly: true}
}

// Apply implements Task.
func (t Reach) Apply(ctx context.Context, env *Env) (bool, error) {
	const patience = 10 * time.Second
	reach := func(ctx context.Context) error {
		err := hostscript.Reach(ctx, env.Host, t.Server)
		if errors.Is(err, hostscript.ErrNoTLSClient) {
			env.Notice("not checked: the token, from the node (" + err.Error() + ")")
			return nil
		}
		if err == nil {
			return nil
		}
		// This waits out an API server that is restarting for everyone.
		if _, err := env.API.Version(ctx); err != nil {
			return err
		}
		return wait.Pendingf("the node cannot use the API at %s: %w", t.Server, err)
	}
	if reach(ctx) == nil {
		return false, nil
	}
	return false, wait.Retry(ctx, patience, reach)
}
