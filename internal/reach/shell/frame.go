package shell

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// MaxOutput is the most that one script may print.
const MaxOutput = 64 << 20

// ErrTooMuchOutput ends a script that prints more than MaxOutput.
var ErrTooMuchOutput = fmt.Errorf("the host sent more than %d MiB of output", MaxOutput>>20)

// shell is a /bin/sh that reads one script after another from its standard input.
type shell struct {
	stdin          io.Writer
	stdout, stderr inbox
	tty            bool            // then both streams arrive on stdout
	connection     context.Context // life ends with it, but a moment later
	life           context.Context
	end            context.CancelCauseFunc
}

// inbox collects one stream.
type inbox struct {
	chunks   chan []byte // nil once the stream has ended
	data     []byte
	searched int // how much of data is known not to hold the marker
}

func newShell(p *Process, tty bool) *shell {
	s := &shell{stdin: p.Stdin, tty: tty, connection: p.Life}
	s.life, s.end = context.WithCancelCause(p.Life)
	context.AfterFunc(s.life, p.Close)
	s.stdout.chunks, s.stderr.chunks = s.pump(p.Stdout), s.pump(p.Stderr)
	return s
}

func (s *shell) pump(stream io.Reader) chan []byte {
	chunks := make(chan []byte)
	go func() {
		defer close(chunks)
		// The buffer is large only while output pours in, since thousands of shells may lie idle.
		const idle, busy = 512, 32 << 10
		for size := idle; ; {
			buffer := make([]byte, size)
			n, err := stream.Read(buffer)
			size = idle
			if n == len(buffer) {
				size = busy
			}
			if n > 0 {
				select {
				case chunks <- buffer[:n]:
				case <-s.life.Done():
					return
				}
			}
			if err != nil {
				return
			}
		}
	}()
	return chunks
}

// cut removes and returns what comes before the marker, if that has arrived.
func (in *inbox) cut(marker string) ([]byte, bool) {
	at := bytes.Index(in.data[in.searched:], []byte(marker))
	if at < 0 {
		in.searched = max(0, len(in.data)-len(marker))
		return nil, false
	}
	at += in.searched
	before := in.data[:at:at]
	in.data, in.searched = bytes.Clone(in.data[at+len(marker):]), 0
	return before, true
}

func (in *inbox) add(chunk []byte, open bool) {
	in.data = append(in.data, chunk...)
	if !open {
		in.chunks = nil
	}
}

// receive waits for more output. It returns io.EOF once both streams have ended.
func (s *shell) receive(ctx context.Context) error {
	const framing = 256
	switch {
	case s.stdout.chunks == nil && s.stderr.chunks == nil:
		return io.EOF
	case len(s.stdout.data)+len(s.stderr.data) > MaxOutput+framing:
		return ErrTooMuchOutput
	}
	select {
	case chunk, open := <-s.stdout.chunks:
		s.stdout.add(chunk, open)
	case chunk, open := <-s.stderr.chunks:
		s.stderr.add(chunk, open)
	case <-ctx.Done():
		return remote.Stopped(ctx)
	case <-s.life.Done():
		return remote.Stopped(s.life)
	}
	return nil
}

func (s *shell) readUntil(ctx context.Context, in *inbox, marker string) ([]byte, error) {
	for {
		if before, found := in.cut(marker); found {
			return before, nil
		}
		if in.chunks == nil {
			return nil, s.whyEnded()
		}
		if err := s.receive(ctx); err != nil {
			return nil, err
		}
	}
}

// whyEnded explains the end of the output. A connection that we give up, as after unanswered keep-alives, closes its
// streams too, and that may be noticed first.
func (s *shell) whyEnded() error {
	if s.connection.Err() != nil {
		return remote.Stopped(s.connection)
	}
	return remote.Interrupted("the connection or the shell ended")
}

// alive reports whether the shell can take a script. It drops what stray background processes have printed.
func (s *shell) alive() bool {
	for s.life.Err() == nil {
		select {
		case _, open := <-s.stdout.chunks:
			if !open {
				s.end(io.EOF)
			}
		default:
			s.stdout.data, s.stdout.searched = nil, 0
			s.stderr.data, s.stderr.searched = nil, 0
			return true
		}
	}
	return false
}

// send does not wait. If the write fails, the output ends too.
func (s *shell) send(text []byte) {
	// The SSH library keeps two buffers of the largest write for as long as the connection lives.
	const piece = 8 << 10
	go func() {
		for part := range slices.Chunk(text, piece) {
			if _, err := s.stdin.Write(part); err != nil {
				return
			}
		}
	}()
}

// Frame wraps a script so that stdout carries OUTPUT marker STATUS marker, and stderr (on a terminal, stdout again)
// ERRORS marker. The shell parses the braces whole before it runs anything, so a script that is cut off does not start.
// The subshell keeps one script's variables, options and exit from the next.
func Frame(script, marker string, tty bool) []byte {
	const environment = `export LC_ALL=C PATH="${PATH:+$PATH:}/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"; `
	status := "printf " + marker + "%d" + marker + ` "$?"`
	before, after := "{ (", ") </dev/null; "+status+"; printf "+marker+" >&2; }\n"
	if tty {
		before = "{ { kpmigrate_stderr=$(exec 2>&1 >&3 3>&- </dev/null; "
		after = "); } 3>&1; " + status + "; printf %s" + marker + ` "$kpmigrate_stderr"; }` + "\n"
	}
	// The space keeps a leading dash from passing for an option.
	command := before + environment + "eval ' '" + remote.Quote(script) + after
	if tty {
		return []byte(command)
	}
	return []byte(readAtOnce(len(command)) + command)
}

// readAtOnce is a line that has bash take the next command in large reads. Left to itself, bash reads a pipe with one
// system call for each byte, and in POSIX mode so does its `read -N`. Other shells have no shopt, and go on to the command,
// as does a bash too old for -N. A terminal does without this, since read would change its settings.
func readAtOnce(size int) string {
	read := fmt.Sprintf("LC_ALL=C; IFS= read -rN %d kpmigrate_command 2>/dev/null || kpmigrate_command=", size)
	return "if shopt -uo posix 2>/dev/null; then " + read + `; shopt -so posix; eval "$kpmigrate_command"; fi` + "\n"
}

func (s *shell) run(ctx context.Context, script string) ([]byte, error) {
	marker := rand.Text()
	s.send(Frame(script, marker, s.tty))
	errorStream := &s.stderr
	if s.tty {
		errorStream = &s.stdout
	}
	var parts [3][]byte
	for i, in := range []*inbox{&s.stdout, &s.stdout, errorStream} {
		var err error
		parts[i], err = s.readUntil(ctx, in, marker)
		if err != nil {
			s.end(err)
			s.stdout.data, s.stderr.data = nil, nil
			if errors.Is(err, remote.ErrInterrupted) {
				err = fmt.Errorf("%w while a script was running, so its outcome is unknown", err)
			}
			return nil, err
		}
	}
	status, err := strconv.Atoi(string(parts[1]))
	switch {
	case err != nil:
		s.end(err)
		return nil, remote.Interrupted("the exit status of a script was garbled, so its outcome is unknown")
	case status != 0:
		return parts[0], &remote.ExitError{Status: status, Stderr: string(parts[2])}
	}
	return parts[0], nil
}
