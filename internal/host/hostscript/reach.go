package hostscript

import (
	"context"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/host/shell"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Reach tries the node's credential against an API server. A host without curl passes.
func Reach(ctx context.Context, host remote.Runner, server string) error {
	_, err := host.Run(ctx, script("reach", shell.Vars{"server": strings.TrimSuffix(server, "/")}))
	return err
}
