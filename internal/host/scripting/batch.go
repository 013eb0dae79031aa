package scripting

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// BatchOperation names a script that is made of others.
const BatchOperation = "batch"

const (
	// partDone is printed after each part that has succeeded.
	partDone = "\nbatch-part-done\n"
	// Each part has a subshell, so that its variables and its exit stay its own.
	partStart, partEnd = "(\n", "\n) || exit 0\nprintf '\\nbatch-part-done\\n'\n"
)

// batchStart holds what the parts share. The library is sent and parsed once, and the interpreter is tried once.
func batchStart() string { return Script(BatchOperation, nil, "find_interpreter\n") }

// Prefetch runs scripts that only read, all in one round trip. It returns a runner that gives each of their answers once,
// when it is asked to run that very script, and passes all else on to the host. So a wrong guess of what will be asked
// costs time and nothing more. A part that fails is left to be run again, and so are those after it.
func Prefetch(ctx context.Context, host remote.Runner, scripts ...string) (remote.Runner, error) {
	var batch strings.Builder
	batch.WriteString(batchStart())
	for _, script := range scripts {
		batch.WriteString(partStart + strings.Replace(script, library(), "", 1) + partEnd)
	}
	output, err := host.Run(ctx, batch.String())
	if err != nil {
		return nil, err
	}
	var answers sync.Map
	for _, script := range scripts {
		answer, rest, done := bytes.Cut(output, []byte(partDone))
		if !done {
			break
		}
		answers.Store(script, answer)
		output = rest
	}
	return remote.RunnerFunc(func(ctx context.Context, script string) ([]byte, error) {
		answer, known := answers.LoadAndDelete(script)
		if !known {
			return host.Run(ctx, script)
		}
		return answer.([]byte), nil
	}), nil
}

// FirstScript returns the script with which some work would begin, and runs nothing. It is empty if there is none.
func FirstScript(work func(host remote.Runner)) (first string) {
	work(remote.RunnerFunc(func(_ context.Context, script string) ([]byte, error) {
		if first == "" {
			first = script
		}
		return nil, errors.New("the script is only noted")
	}))
	return first
}

// AnswerBatch does for a simulated host what the shell does with the script of a Prefetch.
func AnswerBatch(batch string, run func(script string) ([]byte, error)) (output []byte) {
	rest := strings.TrimPrefix(batch, batchStart())
	for rest != "" {
		var script string
		script, rest, _ = strings.Cut(strings.TrimPrefix(rest, partStart), partEnd)
		answer, err := run(script)
		output = append(output, answer...)
		if err != nil {
			break
		}
		output = append(output, partDone...)
	}
	return output
}
