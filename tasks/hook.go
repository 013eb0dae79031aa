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
)

// Hook runs the operator's command on the operator's machine.
type Hook struct {
	Flag, Command string
	Timeout       time.Duration
	Checks        bool // and so changes nothing
}

// Describe implements Task. The command stays out of plans and logs, as it may hold a secret.
func (t Hook) Describe() Description {
	return Description{Action: "run the " + t.Flag + " command", ReadOnly: t.Checks}
}

// Apply implements Task.
func (t Hook) Apply(ctx context.Context, env *Env) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	command := exec.CommandContext(ctx, "/bin/sh", "-c", t.Command)
	command.Env = append(os.Environ(), "KPMIGRATE_NODE="+env.Node, "KPMIGRATE_HOST="+env.HostName)
	command.WaitDelay = time.Second
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // a first Ctrl-C lets the node finish
	changed := !t.Checks
	output, err := command.CombinedOutput()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) { // the command may leave a child behind that keeps its output open
		return changed, nil
	}
	const shown = 2000
	end := output[max(0, len(output)-shown):]
	return changed, fmt.Errorf("%w\n%s", err, strings.TrimSpace(string(end)))
}

// HookStays tells the operator, when a node is put back, that the hook's work is not undone with it.
type HookStays struct{}

// Describe implements Task.
func (HookStays) Describe() Description {
	return Description{Action: "leave what the --node-hook did", ReadOnly: true}
}

// Apply implements Task.
func (HookStays) Apply(_ context.Context, env *Env) (bool, error) {
	env.Notice("what the --node-hook did on this node stays: undo it yourself, or Services may go on failing although the proxy is back")
	return false, nil
}
