package tasks

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// Unit stops and masks the systemd unit of a proxy, or unmasks and starts it.
type Unit struct {
	Name string
	On   bool
}

// Describe implements Task.
func (t Unit) Describe() Description {
	if t.On {
		return Description{Action: "unmask and start " + t.Name}
	}
	return Description{Action: "mask and stop " + t.Name}
}

// Apply implements Task.
func (t Unit) Apply(ctx context.Context, env *Env) (bool, error) {
	return hostscript.TurnUnit(ctx, env.Host, t.Name, t.On)
}

// Restart restarts an installer's service, unless its proxy is already switched as wanted.
type Restart struct{ Wanted layout.Unit }

// Describe implements Task.
func (t Restart) Describe() Description { return Description{Action: "restart " + t.Wanted.Name} }

// Apply implements Task.
func (t Restart) Apply(ctx context.Context, env *Env) (bool, error) {
	const slowestStart = 10 * time.Minute
	if t.inForce(ctx, env) == nil {
		return false, nil
	}
	starting, cancel := context.WithTimeout(ctx, max(env.Timeout, slowestStart))
	defer cancel()
	if err := hostscript.Restart(starting, env.Host, t.Wanted.Name, t.Wanted.HasProxy()); err != nil {
		return true, fmt.Errorf("%w; see `journalctl -u %s`", err, t.Wanted.Name)
	}
	return true, wait.Until(ctx, env.Timeout, time.Second/2, func(ctx context.Context) error {
		if err := t.inForce(ctx, env); err != nil {
			return wait.Pending(err)
		}
		return nil
	})
}

func (t Restart) inForce(ctx context.Context, env *Env) error {
	if !t.Wanted.Agent {
		object, err := env.API.Within(0).Fetch(ctx, kube.Node(env.Node))
		if err != nil {
			return err
		}
		if _, start := installer.Started(object.Meta().Annotations); start.Disabled == t.Wanted.Enabled {
			return fmt.Errorf("it reports disable-kube-proxy=%t; does its command line or another file set that?", start.Disabled)
		}
	}
	if t.Wanted.Kind != layout.Embeds {
		return nil
	}
	proxy, err := hostscript.Embedded(ctx, env.Host)
	switch {
	case err != nil:
		return err
	case t.Wanted.Enabled && !proxy.Synced:
		return errors.New("its proxy reports no sync; is it switched on in every server?")
	case !t.Wanted.Enabled && proxy.Mode != "":
		return errors.New("its proxy still runs; is it switched off in every server?")
	}
	return nil
}
