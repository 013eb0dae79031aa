package hostscript

import (
	"context"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Traces lists the directories of ours that a host has.
func Traces(ctx context.Context, host remote.Runner) ([]string, error) {
	r, err := scripting.Call(ctx, host, script("traces", nil))
	return r["trace"], err
}

// Purge removes them.
func Purge(ctx context.Context, host remote.Runner) error {
	_, err := host.Run(ctx, script("purge", nil, "standby"))
	return err
}
