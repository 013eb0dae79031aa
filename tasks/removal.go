package tasks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// AwaitReplacement waits until the replacement is ready on the node.
type AwaitReplacement struct{ Name string }

// Describe implements Task.
func (t AwaitReplacement) Describe() Description {
	return Description{Action: "check that " + t.Name + " is ready on the node", ReadOnly: true}
}

// Apply implements Task.
func (AwaitReplacement) Apply(ctx context.Context, env *Env) (bool, error) {
	return false, wait.Until(ctx, env.Timeout, time.Second, func(ctx context.Context) error {
		reason, err := env.Replacement.Recheck(ctx, env.API.Reader, env.Node)
		if err == nil && reason != "" {
			return wait.Pending(errors.New(reason))
		}
		return err
	})
}

// Hook runs the operator's command on the operator's machine.
type Hook struct {
	Command string
	Timeout time.Duration
}

// Describe implements Task. The command stays out of plans and logs, as it may hold a secret.
func (Hook) Describe() Description { return Description{Action: "run the --node-hook command"} }

// Apply implements Task.
func (t Hook) Apply(ctx context.Context, env *Env) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	command := exec.CommandContext(ctx, "/bin/sh", "-c", t.Command)
	command.Env = append(os.Environ(), "KPMIGRATE_NODE="+env.Node, "KPMIGRATE_HOST="+env.HostName)
	command.WaitDelay = time.Second
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // a first Ctrl-C lets the node finish
	if output, err := command.CombinedOutput(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		const shown = 2000
		return true, fmt.Errorf("%w\n%s", err, strings.TrimSpace(string(output[max(0, len(output)-shown):])))
	}
	return true, nil
}
