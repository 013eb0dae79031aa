package tasks

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// Briefly is a step of a put-back that must not keep the old proxy from starting. It gets a few seconds, and if it
// fails the put-back goes on. A kubelet that is stuck with the failed pod, for one, may still start another.
type Briefly struct {
	Task
	Patience time.Duration // for a step that takes longer than a few seconds even when all is well
}

// Apply implements Task.
func (t Briefly) Apply(ctx context.Context, env *Env) (bool, error) {
	patience := cmp.Or(t.Patience, 10*time.Second)
	timeout, api := env.Timeout, env.API
	defer func() { env.Timeout, env.API = timeout, api }()
	env.Timeout = min(timeout, patience)
	env.API.Reader = api.Within(time.Second)
	changed, err := t.Task.Apply(ctx, env)
	if errors.Is(err, hostscript.ErrFenced) || errors.Is(err, ErrNodeGone) {
		return changed, err
	}
	if err != nil {
		env.Notice(fmt.Sprintf("going on with the put-back, although we could not %s: %v", t.Describe().Action, err))
	}
	return changed, nil
}

// Revive writes the manifest of a static proxy that has run on the node before, so that the kubelet starts it at once
// and not after its crash back-off.
type Revive struct {
	Manifest
	// MayRename is set in a put-back, which cannot wait a minute for the kubelet to remove the dead container by itself.
	MayRename bool
	Foreign   bool // someone else wrote the manifest
}

// Apply implements Task.
func (t Revive) Apply(ctx context.Context, env *Env) (bool, error) {
	forgotten, err := hostscript.ForgetDead(ctx, env.Host)
	if err != nil {
		return false, err
	}
	changed, err := t.Manifest.Apply(ctx, env)
	if err != nil || forgotten || !t.MayRename {
		return changed, err
	}
	const usualStart = 5 * time.Second
	err = wait.Until(ctx, usualStart, pollEvery, func(ctx context.Context) error {
		beat, err := hostscript.Pulse(ctx, env.Host, false)
		if err == nil && len(beat.Processes) == 0 {
			return wait.Pendingf("no kube-proxy process runs")
		}
		return err
	})
	if errors.Is(err, wait.ErrTimeout) {
		return true, t.rename(ctx, env)
	}
	return changed, err
}

// rename gives the pod another UID, which is a hash of the manifest and its path.
func (t Revive) rename(ctx context.Context, env *Env) error {
	// The kubelet keeps the last file of a pod name. An installer's next write must win over our copy of its manifest,
	// while our own manifest must go on hiding an installer's.
	prefix := "kube-proxy_"
	if t.Foreign {
		prefix = "kpmigrate-kube-proxy_"
	}
	renamed := t.After
	renamed.Path = path.Join(path.Dir(t.After.Path), prefix+strings.ToLower(rand.Text()[:8])+".yaml")
	for _, task := range []Task{
		Manifest{After: hostscript.File{Path: t.After.Path}, Force: true},
		Briefly{Task: AwaitGone{AwaitsFreeName: true}},
		Manifest{After: renamed, Force: true},
	} {
		_, err := task.Apply(ctx, env)
		if err != nil {
			return err
		}
	}
	env.Notice(fmt.Sprintf("the kubelet held %s back as if it had crashed, so that file is now %s; `kpmigrate rollback` gives it its old name. "+
		"With crictl or curl on the host it would have kept it", t.After.Path, path.Base(renamed.Path)))
	return nil
}
