package hostscript

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// File is a file on a host. With no Data it does not exist.
type File struct {
	Path  string `json:"path"`
	Mode  string `json:"mode"`  // octal
	Owner string `json:"owner"` // UID:GID
	Data  []byte `json:"data"`
}

// Private is a file that only root can read.
func Private(path string, data []byte) File {
	return File{Path: path, Mode: "600", Owner: "0:0", Data: data}
}

// What a Change may expect to find, besides a digest.
const (
	Absent = "absent"
	Any    = "any"
)

// Digest identifies the content.
func (f File) Digest() string {
	if f.Data == nil {
		return Absent
	}
	sum := sha256.Sum256(f.Data)
	return hex.EncodeToString(sum[:])
}

// Change brings a file from Before to After.
type Change struct {
	Before string
	After  File
	Backup bool // keep a copy of what is there, under Home
}

// ErrDrift means that something is neither as the plan found it nor as the plan wants it.
var ErrDrift = errors.New("was changed by someone else since the plan was made")

// Write checks and changes each file in turn, each by one rename.
func Write(ctx context.Context, host remote.Runner, changes ...Change) (changed bool, err error) {
	lines := make([]string, len(changes))
	for i, c := range changes {
		f := c.After
		if f.Data == nil {
			f.Mode, f.Owner = "-", "-"
		}
		lines[i] = fmt.Sprint(scripting.Encode(f.Path), " ", f.Mode, " ", f.Owner, " ", c.Before, " ", f.Digest(), " ", c.Backup, " ", scripting.Encode(string(f.Data)))
	}
	r, err := scripting.Call(ctx, host, script("write", scripting.Vars{"files": strings.Join(lines, "\n")}))
	if err == nil && r.Has("drift") {
		path, _ := scripting.Decode(r.Last("drift"))
		err = fmt.Errorf("%s %w", path, ErrDrift)
	}
	return r.Has("changed"), err
}

// Read returns those of the files that exist, by path.
func Read(ctx context.Context, host remote.Runner, paths ...string) (map[string][]byte, error) {
	names := make([]string, len(paths))
	for i, path := range paths {
		names[i] = scripting.Encode(path)
	}
	r, err := scripting.Call(ctx, host, script("read", scripting.Vars{"paths": strings.Join(names, " ")}))
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for _, line := range r["content"] {
		name, content, _ := strings.Cut(line, " ")
		path, pathErr := scripting.Decode(name)
		data, dataErr := scripting.Decode(content)
		if err := errors.Join(pathErr, dataErr); err != nil {
			return nil, err
		}
		files[string(path)] = data
	}
	return files, nil
}

// MakeDir makes a directory that everyone may read.
func MakeDir(ctx context.Context, host remote.Runner, dir string) (changed bool, err error) {
	r, err := scripting.Call(ctx, host, script("mkdir", scripting.Vars{"dir": dir}))
	return r.Has("changed"), err
}

// Tidy disarms the watchdog and removes our files for every proxy but those kept. With none kept, the credential
// goes too. So do the backups with the restored digests, whose originals are in place again.
func Tidy(ctx context.Context, host remote.Runner, keep []string, restored ...string) (changed bool, err error) {
	r, err := scripting.Call(ctx, host, script("tidy", scripting.Vars{"keep": strings.Join(keep, " "), "restored": strings.Join(restored, " ")}, "standby"))
	return r.Has("changed"), err
}
