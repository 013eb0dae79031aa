package tasks

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// Clean removes what kube-proxy owns in the kernel, or with Scope.Keep, what its other modes left.
type Clean struct {
	Scope netfilter.Scope `json:"-"` // it follows the Services, which must not outdate a saved plan
}

// Describe implements Task.
func (t Clean) Describe() Description {
	if t.Scope.Keep == "" {
		return Description{Action: "remove kube-proxy's rules, and only those"}
	}
	return Description{Action: "remove the rules that " + t.Scope.Keep + " mode does not use"}
}

// Apply implements Task.
func (t Clean) Apply(ctx context.Context, env *Env) (changed bool, err error) {
	// A proxy that was stopped is gone in a moment. A new one may be slow with an IP family that the node does not use.
	patience := 5 * time.Second
	if t.Scope.Keep != "" {
		patience = env.Timeout
		err = t.checkRunningMode(ctx, env)
		if err != nil {
			return false, err
		}
	}
	pause := func(look, _ time.Duration) time.Duration { return max(3*pollEvery, restAfter(look)) }
	err = wait.Paced(ctx, patience, pause, func(ctx context.Context) error {
		removed, err := netfilter.Clean(ctx, env.Host, t.Scope)
		changed = removed.Total() > 0
		if errors.Is(err, netfilter.ErrProxyRuns) || errors.Is(err, netfilter.ErrUnsynced) {
			return wait.Pending(err)
		}
		return err
	})
	return changed, err
}

// checkRunningMode fails if the rules to go are those of the proxy that runs. A stuck kubelet, for one, keeps a proxy
// whose manifest has since been given another mode.
func (t Clean) checkRunningMode(ctx context.Context, env *Env) error {
	beat, err := hostscript.Pulse(ctx, env.Host, false)
	if err != nil || beat.Mode == "" || beat.Mode == t.Scope.Keep {
		return err
	}
	return fmt.Errorf("kube-proxy runs in %s mode, not %s, so its rules were left alone; is the kubelet working?", beat.Mode, t.Scope.Keep)
}

// restAfter spaces out looks at the rules. Each takes the node's CPU from the proxy, whose sync we are waiting for or
// following, and lasts longer the more Services there are.
func restAfter(look time.Duration) time.Duration { return 4 * look }

// Bridge copies the running proxy's rules to where the new one's start-up clean-up does not look. Any Clean removes it.
type Bridge struct {
	From  string
	Scope netfilter.Scope `json:"-"`
	// Optional is set on the way back, which goes on with a gap where there can be no bridge.
	Optional bool `json:"-"`
}

// Describe implements Task.
func (t Bridge) Describe() Description {
	return Description{Action: "copy the " + t.From + " rules as a bridge"}
}

// Apply implements Task.
func (t Bridge) Apply(ctx context.Context, env *Env) (bool, error) {
	if err := env.guardRules(ctx, netfilter.WithdrawScript(t.Scope)); err != nil {
		return false, err
	}
	changed, err := netfilter.Bridge(ctx, env.Host, t.From, t.Scope)
	if errors.Is(err, netfilter.ErrNothingToBridge) || t.Optional && errors.Is(err, netfilter.ErrNoBridge) {
		env.Notice(noBridge + err.Error())
		return changed, nil
	}
	return changed, err
}

// UnlessBridged builds a bridge for a put-back. One that is still there is better, as it holds the rules that worked.
// Nothing may keep the old proxy from coming back, so a failure is only reported.
type UnlessBridged struct{ Task }

// Apply implements Task.
func (t UnlessBridged) Apply(ctx context.Context, env *Env) (changed bool, err error) {
	bridged, err := netfilter.Bridged(ctx, env.Host)
	if err == nil && !bridged {
		changed, err = t.Task.Apply(ctx, env)
	}
	if err != nil {
		env.Notice(noBridge + err.Error())
	}
	return changed, nil
}

const noBridge = "new Service connections will fail until the first sync: "
