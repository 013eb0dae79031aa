package tasks

import (
	"context"
	"errors"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// How long each of the kubelet's troubles takes to pass by itself.
const (
	kubeletRestart    = 5 * time.Second
	kubeletWatchRetry = 25 * time.Second // it tries to watch a missing directory every 20 s
	kubeletCollection = 70 * time.Second // it removes dead containers once a minute
)

// AwaitKubelet makes sure that the kubelet will act on the handover at once.
type AwaitKubelet struct {
	ManifestDir string // empty unless a static pod is to start
	Reused      bool   // the manifest to come has run here before
}

// Describe implements Task.
func (AwaitKubelet) Describe() Description {
	return Description{Action: "check the kubelet", ReadOnly: true, Gives: Clock}
}

// Apply implements Task.
func (t AwaitKubelet) Apply(ctx context.Context, env *Env) (bool, error) {
	start := time.Now()
	return false, wait.Soon(ctx, 2*kubeletCollection, func(ctx context.Context) error {
		return t.check(ctx, env, time.Since(start))
	})
}

func (t AwaitKubelet) check(ctx context.Context, env *Env, waited time.Duration) error {
	kubelet, err := hostscript.CheckKubelet(ctx, env.Host, t.ManifestDir)
	if err != nil {
		return err
	}
	env.clockAhead = time.Until(kubelet.Now)
	switch {
	case kubelet.Trouble != "" && waited > kubeletRestart:
		return errors.New(kubelet.Trouble)
	case kubelet.Trouble != "":
		return wait.Pendingf("%s", kubelet.Trouble)
	case kubelet.Unwatched && waited < kubeletWatchRetry:
		return wait.Pendingf("the kubelet does not watch %s yet", t.ManifestDir)
	}
	if kubelet.BackOff && t.Reused && waited < kubeletCollection {
		forgotten, err := hostscript.ForgetDead(ctx, env.Host)
		if err != nil {
			return err
		}
		if !forgotten {
			return wait.Pendingf("the kubelet has not removed the container of an earlier proxy")
		}
	}
	if kubelet.Unwatched {
		env.Notice("the kubelet does not seem to watch " + t.ManifestDir + ", so the handover may wait for its next rescan")
	}
	return nil
}
