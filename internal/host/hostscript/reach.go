package hostscript

import (
	"context"
	"errors"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// ErrNoTLSClient means that a credential could not be tried, which says nothing about it.
var ErrNoTLSClient = errors.New("the host has neither curl nor python3")

// loginCode is login.sh with its input.
func loginCode() string {
	return scripting.Assign("login_py", code()["login.py"]) + code()["login.sh"]
}

// Reach tries the node's credential against an API server.
func Reach(ctx context.Context, host remote.Runner, server string) error {
	reply, err := scripting.Call(ctx, host, scripting.Script("reach", scripting.Vars{"server": server}, loginCode(), code()["reach.sh"]))
	if err == nil && reply.Has("untried") {
		return ErrNoTLSClient
	}
	return err
}
