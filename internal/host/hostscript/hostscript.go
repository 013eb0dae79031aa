// Package hostscript does the work on a host: a few POSIX sh scripts behind one call. The scripts look and write; every
// decision is made in Go.
package hostscript

import (
	"context"
	"embed"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/host/process"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

//go:embed scripts/*.sh
var scripts embed.FS

// Home holds everything that we keep on a host, for root only.
const Home = "/var/lib/kpmigrate"

// ErrFenced means that the node has seen a later run.
var ErrFenced = errors.New("the node refused the write: a later run holds the lock")

const fencedStatus = 77

type variables map[string]string

// code is the text of each script, by name.
var code = sync.OnceValue(func() map[string]string {
	texts := map[string]string{}
	files, _ := scripts.ReadDir("scripts") // they are embedded
	for _, file := range files {
		text, _ := scripts.ReadFile("scripts/" + file.Name())
		texts[strings.TrimSuffix(file.Name(), ".sh")] = remote.Compact(string(text))
	}
	texts["common"] += process.Functions()
	return texts
})

// header names the operation and sets its variables, and ends in an empty line.
func header(operation string, vars variables) string {
	text := "# kpmigrate: " + operation + "\n"
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		text += name + "=" + remote.Quote(vars[name]) + "\n"
	}
	return text + "\n"
}

// script is a header, the shared functions, the other files that the operation needs, and its own.
func script(operation string, vars variables, needs ...string) string {
	parts := []string{header(operation, vars), code()["common"]}
	for _, file := range append(needs, operation) {
		parts = append(parts, code()[file])
	}
	return strings.Join(parts, "")
}

// reply maps the first word of each line of output to the rest of those lines.
type reply map[string][]string

func parseReply(output []byte) reply {
	r := reply{}
	for line := range strings.Lines(string(output)) {
		key, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		r[key] = append(r[key], rest)
	}
	return r
}

func (r reply) has(key string) bool { return len(r[key]) > 0 }

func (r reply) last(key string) string {
	if !r.has(key) {
		return ""
	}
	return r[key][len(r[key])-1]
}

func call(ctx context.Context, host remote.Runner, script string) (reply, error) {
	output, err := host.Run(ctx, script)
	return parseReply(output), err
}

func encode(data string) string { return base64.StdEncoding.EncodeToString([]byte(data)) }

func decode(text string) ([]byte, error) {
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil, fmt.Errorf("the host's answer is garbled: %w", err)
	}
	return data, nil
}

// Fence identifies one holding of the cluster's lock. A node remembers the highest epoch that it has seen.
type Fence struct {
	Lock  string
	Epoch int
}

// Fenced returns a runner whose scripts start only while guard agrees and the node has seen no later run.
func Fenced(host remote.Runner, fence Fence, guard func(context.Context) error) remote.Runner {
	vars := variables{"lock": fence.Lock, "epoch": strconv.Itoa(fence.Epoch)}
	return fenced{host, header("fence", vars) + code()["fence"] + "# kpmigrate: fenced\n", guard}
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
