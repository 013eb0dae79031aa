package shell

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheConnectionsCauseIsToldThoughItsStreamsEndFirst(t *testing.T) {
	cause := errors.New("no answer to keep-alives")
	life, end := context.WithCancelCause(t.Context())
	s := newShell(&Process{Life: life, Stdin: io.Discard, Stdout: strings.NewReader(""), Stderr: strings.NewReader(""), Close: func() {}}, false)
	for s.stdout.chunks != nil {
		require.NoError(t, s.receive(t.Context()))
	}
	end(cause)
	_, err := s.readUntil(t.Context(), &s.stdout, "marker")
	require.ErrorIs(t, err, cause)
}

func TestAFrameRunsOnlyWhenItIsWhole(t *testing.T) {
	// In a UTF-8 locale, bash would count the two bytes of the letter as one.
	frame := string(Frame("printf 'é ran'", "/", false))
	for _, shell := range []string{"sh", "bash"} {
		run := func(input string) string {
			command := exec.CommandContext(t.Context(), shell)
			command.Env = []string{"LC_ALL=C.UTF-8"}
			command.Stdin = strings.NewReader(input)
			output, _ := command.Output() // half a frame is a syntax error
			return string(output)
		}
		require.Equal(t, "é ran/0/é ran/0/", run(frame+frame), shell)
		for size := range len(frame) - len("}\n") {
			require.Empty(t, run(frame[:size]), "%s: %q", shell, frame[:size])
		}
	}
}
