package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/internal/usecase"
)

func isTerminal[Stream any](stream Stream) bool {
	file, isFile := any(stream).(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

func (a *app) colours(out io.Writer) bool {
	return isTerminal(out) && a.Getenv("NO_COLOR") == "" && a.Getenv("TERM") != "dumb"
}

// terminalSize is nil where progress must be plain lines. It asks anew each time, since windows are resized.
func (a *app) terminalSize() func() (columns, rows int) {
	if !isTerminal(a.Stderr) || a.Getenv("TERM") == "dumb" {
		return nil
	}
	fd := int(a.Stderr.(*os.File).Fd())
	return func() (int, int) {
		columns, rows, _ := term.GetSize(fd) // a terminal that does not know says 0
		return cmp.Or(columns, 80), cmp.Or(rows, 24)
	}
}

// text is where the readable output goes: with another format on stdout, it is progress.
func (a *app) text() report.Printer {
	if a.output != textFormat {
		return a.errs
	}
	return a.out
}

func (a *app) console() usecase.Console {
	return usecase.Console{
		Text: a.text(), Markdown: a.markdown(), Verbose: a.verbosity > 0, Errs: a.errs, Screen: a.screen, Log: a.log,
		Confirm: a.confirm, Ask: a.asker(), Attended: !a.yes && isTerminal(a.Stdin), Command: a.command,
	}
}

// document prints a command's result for programs, if they asked, and returns the command's error.
func document[T any](a *app, result T, err error) error {
	if !a.json() {
		return err
	}
	return cmp.Or(report.JSON(a.out, result), err)
}

// interruptible lets Ctrl-C end a wait for input.
func interruptible(ctx context.Context, read func() (string, error)) (string, error) {
	type answer struct {
		text string
		err  error
	}
	answers := make(chan answer, 1)
	go func() {
		text, err := read()
		answers <- answer{text, err}
	}()
	select {
	case <-ctx.Done():
		return "", errors.New("interrupted; nothing was changed")
	case a := <-answers:
		return a.text, a.err
	}
}

// readLine takes no byte past the line's end, which belongs to the next question.
func (a *app) readLine() (string, error) {
	var line []byte
	for b := make([]byte, 1); ; line = append(line, b[0]) {
		_, err := io.ReadFull(a.Stdin, b)
		if err != nil && (len(line) == 0 || !errors.Is(err, io.EOF)) {
			return "", fmt.Errorf("no answer on standard input: %w", err)
		}
		if errors.Is(err, io.EOF) || b[0] == '\n' {
			return strings.TrimSuffix(string(line), "\r"), nil
		}
	}
}

// askSecret reads without echo from a terminal, and otherwise a line, as Ansible does.
func (a *app) askSecret(ctx context.Context, question string) (string, error) {
	fmt.Fprint(a.errs, question)
	defer fmt.Fprintln(a.errs)
	if !isTerminal(a.Stdin) {
		return interruptible(ctx, a.readLine)
	}
	fd := int(a.Stdin.(*os.File).Fd())
	if state, err := term.GetState(fd); err == nil {
		defer term.Restore(fd, state) //nolint:errcheck // echo returns even after Ctrl-C, if it can
	}
	return interruptible(ctx, func() (string, error) {
		secret, err := term.ReadPassword(fd)
		return string(secret), err
	})
}

// confirm asks on a terminal. Without one it goes ahead, unless unattended says why that needs --yes.
func (a *app) confirm(ctx context.Context, question, unattended string) error {
	switch {
	case a.yes:
		return nil
	case !isTerminal(a.Stdin) && unattended != "":
		return fmt.Errorf("%s needs --yes when there is no terminal to ask on; nothing was changed", unattended)
	case !isTerminal(a.Stdin):
		return nil
	}
	fmt.Fprintf(a.Stderr, "%s [y/N] ", question)
	answer, err := interruptible(ctx, a.readLine)
	if err != nil {
		fmt.Fprintln(a.Stderr) // Ctrl-C and Ctrl-D leave the cursor after the question
	}
	if !saysYes(answer) {
		return errors.New("cancelled; nothing was changed")
	}
	return nil
}

func saysYes(answer string) bool { return isOneOf(answer, "y", "yes") }

func saysNo(answer string) bool { return isOneOf(answer, "n", "no") }

func isOneOf(answer string, words ...string) bool {
	return slices.Contains(words, strings.ToLower(strings.TrimSpace(answer)))
}

// askOnce replays the answers when the inventory is read a second time, as going on with a run does.
func (a *app) askOnce(ctx context.Context, question string) (string, error) {
	a.asked++
	if a.asked <= len(a.answers) {
		return a.answers[a.asked-1], nil
	}
	answer, err := a.askSecret(ctx, question)
	a.answers = append(a.answers, answer)
	return answer, err
}

// asker is nil without a terminal. Unlike a confirmation it asks even with --yes, and only no for an answer ends the
// run: a stray key during a long pause does not.
func (a *app) asker() func(context.Context, string) bool {
	if !isTerminal(a.Stdin) {
		return nil
	}
	return func(ctx context.Context, question string) bool {
		for {
			fmt.Fprintf(a.screen, "%s [y/n] ", question)
			answer, err := interruptible(ctx, a.readLine)
			fmt.Fprintln(a.screen)
			if err != nil || saysNo(answer) {
				return false
			}
			if saysYes(answer) {
				return true
			}
		}
	}
}
