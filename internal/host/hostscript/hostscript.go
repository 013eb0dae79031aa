// Package hostscript does the work on a host: a few POSIX sh scripts behind one call. The scripts look and write; every
// decision is made in Go.
package hostscript

import (
	"context"
	"embed"
	"errors"
	"strconv"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

//go:embed scripts
var scripts embed.FS

// Home holds everything that we keep on a host, for root only.
const Home = "/var/lib/kpmigrate"

// ErrFenced means that the node has seen a later run.
var ErrFenced = errors.New("the node refused the write: a later run holds the lock")

const fencedStatus = 77

// code is the text of each file in scripts/, by name.
var code = sync.OnceValue(func() map[string]string { return scripting.Load(scripts) })

// script is the operation's own file, after the other files that it needs.
func script(operation string, vars scripting.Vars, needs ...string) string {
	var parts []string
	for _, name := range append(needs, operation) {
		parts = append(parts, code()[name+".sh"])
	}
	return scripting.Script(operation, vars, parts...)
}

// Fence identifies one holding of the cluster's lock. A node remembers the highest epoch that it has seen.
type Fence struct {
	Lock  string
	Epoch int
}

// Fenced returns a runner whose scripts start only while guard agrees and the node has seen no later run.
func Fenced(host remote.Runner, fence Fence, guard func(context.Context) error) remote.Runner {
	vars := scripting.Vars{"lock": fence.Lock, "epoch": strconv.Itoa(fence.Epoch)}
	return fenced{host, scripting.Header("fence", vars) + code()["fence.sh"] + "# kpmigrate: fenced\n", guard}
}

type fenced struct {
	host   remote.Runner
	header string
	guard  func(context.Context) error
}

func (f fenced) Run(ctx context.Context, script string) ([]byte, error) {
	if err := f.guard(ctx); err != nil {
		return nil, err
	}
	output, err := f.host.Run(ctx, f.header+script)
	if exit := new(remote.ExitError); errors.As(err, &exit) && exit.Status == fencedStatus {
		return nil, ErrFenced
	}
	return output, err
}

// Claim shows a fenced host our epoch, so that it refuses earlier runs from now on.
func Claim(ctx context.Context, host remote.Runner) error {
	_, err := host.Run(ctx, "")
	return err
}
