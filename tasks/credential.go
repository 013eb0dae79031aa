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
	token, err := t.token(ctx, env)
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

// token makes the Secret, and waits for the controller manager to fill it.
func (t Credential) token(ctx context.Context, env *Env) (token []byte, err error) {
	ref := kube.Secrets.In(kube.System, t.Secret)
	_, err = env.API.Create(ctx, ref, layout.NewToken(t.Secret, env.Node))
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, err
	}
	err = wait.Soon(ctx, env.Timeout, func(ctx context.Context) error {
		object, err := env.API.Fetch(ctx, ref)
		if err == nil && object == nil { // the controller deletes one whose account it does not know of yet
			_, err = env.API.Create(ctx, ref, layout.NewToken(t.Secret, env.Node))
		}
		if err != nil {
			return err
		}
		secret, err := kube.As[corev1.Secret](object)
		if err != nil {
			return err
		}
		token = secret.Data[corev1.ServiceAccountTokenKey]
		if len(token) == 0 {
			return wait.Pendingf("%s gets no token: the controller manager needs --service-account-private-key-file", ref)
		}
		return nil
	})
	return token, err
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
	err := hostscript.Reach(ctx, env.Host, t.Server)
	if errors.Is(err, hostscript.ErrNoTLSClient) {
		env.Notice("not checked: the token, from the node (" + err.Error() + ")")
		return false, ErrSkipped
	}
	if err == nil {
		return false, nil
	}
	// An API server that is restarting for everyone is waited out first, and does not use up the patience.
	_, err = env.API.Version(ctx)
	if err != nil {
		return false, err
	}
	return false, wait.Retry(ctx, patience, func(ctx context.Context) error {
		err := hostscript.Reach(ctx, env.Host, t.Server)
		if err != nil {
			return wait.Pendingf("the node cannot use the API at %s: %w", t.Server, err)
		}
		return nil
	})
}
