package shell

import (
	"context"
	"errors"
	"io"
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
