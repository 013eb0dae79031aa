package ansible

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

var errTooLarge = fmt.Errorf("larger than the limit of %d MiB", maxFileSize>>20)

// errSecretName leaves the name out, since it is often the content that was meant, such as a key.
var errSecretName = fmt.Errorf("%w (its name is not shown, since it may come from a vault or another file)", os.ErrNotExist)

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// workingDirIsPublic reports whether anyone could have put files here. Settings and variables can name programs to run.
func workingDirIsPublic() bool {
	info, err := os.Stat(".")
	return err != nil || info.Mode()&0o002 != 0
}

func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil {
		return full
	}
	return path
}

func readAtMost(path string, size int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, size))
}

// requireRegular keeps a variable from naming a pipe or a terminal, on which a run would wait for ever.
func requireRegular(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() && path != os.DevNull {
		return place{file: path}.errorf("not a regular file")
	}
	return nil // reading a missing file gives the error for that
}

// readBytes gives up when ctx ends, since the file may be a pipe, as in -i <(command).
func readBytes(ctx context.Context, path string) ([]byte, error) {
	raw, err := remote.Await(ctx, func() ([]byte, error) { return readAtMost(path, maxFileSize+1) }, nil)
	if len(raw) > maxFileSize {
		err = errTooLarge
	}
	if err != nil {
		return nil, place{file: path}.wrap(err)
	}
	return raw, nil
}

func readText(ctx context.Context, path string) (string, error) {
	raw, err := readBytes(ctx, path)
	return text.Decode(raw), err
}

// parseMapping reads a document that is a mapping or empty. keys describes the mapping for an error.
func parseMapping(text string, at place, keys string) (*data.Map, error) {
	v, err := data.Parse(text)
	if err != nil {
		return nil, at.wrap(err)
	}
	m, isMap := v.(*data.Map)
	if !isMap && data.Truthy(v) {
		return nil, at.errorf("expected a YAML mapping of %s but found %s", keys, data.Kind(v))
	}
	return m, nil
}

// isProgram tells a script or a binary from a text file that merely has its executable bit set, as every file on a
// Windows share has.
func isProgram(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
		return false
	}
	head, _ := readAtMost(path, 4)
	for _, magic := range []string{"#!", "\x7fELF", "\xcf\xfa\xed\xfe", "\xca\xfe\xba\xbe"} {
		if strings.HasPrefix(string(head), magic) {
			return true
		}
	}
	return false
}

// boundedOutput collects a program's output, and stops the program when there is too much.
type boundedOutput struct {
	content []byte
	stop    context.CancelCauseFunc
}

func (o *boundedOutput) Write(p []byte) (int, error) {
	if len(o.content)+len(p) > maxFileSize {
		o.stop(fmt.Errorf("its output is %w", errTooLarge))
		return 0, errTooLarge
	}
	o.content = append(o.content, p...)
	return len(p), nil
}

// runProgram returns what an inventory script or a password script prints.
func runProgram(ctx context.Context, path string, args ...string) ([]byte, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	ctx, cancel := context.WithTimeoutCause(ctx, scriptTimeout, fmt.Errorf("it did not finish in %s", scriptTimeout))
	defer cancel()
	stdout, stderr := &boundedOutput{stop: stop}, &boundedOutput{stop: stop}
	cmd := exec.CommandContext(ctx, absolute(path), args...)
	cmd.Stdout = stdout
	cmd.Stderr = stderr
	cmd.WaitDelay = time.Second
	// A password script may leave an agent behind that holds the pipes open.
	err := cmd.Run()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return stdout.content, nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if said := bytes.TrimSpace(stderr.content); len(said) > 0 {
		err = fmt.Errorf("%w: %q", err, said[max(0, len(said)-500):])
	}
	return nil, fmt.Errorf("running %s: %w", strings.Join(append([]string{path}, args...), " "), err)
}
