package shell

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

const maxGreeting = 1 << 20

var (
	errNeedsTTY     = errors.New("sudo wants a terminal")
	errSudoPassword = errors.New("sudo did not accept the password; correct --ask-become-pass (-K) or ansible_become_password")
)

// startShell starts a shell, through sudo if need be, and waits until it is ready. Nothing but the password, when sudo
// asks for it, is sent before then.
func startShell(ctx context.Context, m Machine, become remote.Become, tty bool) (*shell, error) {
	login := m.Login()
	user, timeout := login.User, login.Timeout
	if login.Doubt != nil {
		become.Password = ""
	}
	become.User = cmp.Or(become.User, "root")
	become.Enabled = become.Enabled && become.User != user
	token := rand.Text()
	command, err := shellCommand(become, token, tty)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout,
		fmt.Errorf("no shell within %s; check that the user's profile and sudo do not hang, or raise ansible_ssh_timeout", timeout))
	defer cancel()
	p, err := m.Start(ctx, command, tty)
	if err != nil {
		return nil, err
	}
	s := newShell(p, tty)
	err = s.awaitReady(ctx, token, become.Password)
	if err == nil {
		return s, nil
	}
	defer s.end(err)
	said := string(s.stdout.data) + "\n" + string(s.stderr.data)
	if become.Password != "" {
		said = strings.ReplaceAll(said, string(become.Password), become.Password.String())
	}
	said = remote.Printable(said)
	if !errors.Is(err, io.EOF) {
		if said != "" && errors.Is(err, remote.ErrInterrupted) {
			err = fmt.Errorf("%w (the host said: %s)", err, said)
		}
		return nil, err
	}
	if p.Lost != nil {
		if err := p.Lost(ctx); err != nil {
			return nil, err
		}
	}
	return nil, explainNoShell(said, login, become)
}

func (s *shell) awaitReady(ctx context.Context, token string, password remote.Secret) error {
	prompt := []byte(token + "%:")
	for answered := false; ; {
		if _, ready := s.stdout.cut(token + "-ready"); ready {
			s.stderr.data = nil
			return nil
		}
		for _, in := range []*inbox{&s.stdout, &s.stderr} {
			for bytes.Contains(in.data, prompt) {
				if answered { // another wrong try could lock the account
					return errSudoPassword
				}
				answered = true
				_, in.data, _ = bytes.Cut(in.data, prompt)
				in.searched = 0
				s.send([]byte(password + "\n"))
			}
		}
		if len(s.stdout.data)+len(s.stderr.data) > maxGreeting {
			return errors.New("the login printed more than 1 MiB; quieten the user's shell profile")
		}
		if err := s.receive(ctx); err != nil {
			return err
		}
	}
}

// shellCommand returns the line for the login shell. The markers never appear in it as they will be printed, since
// sudo's refusals and a tracing shell repeat the line.
func shellCommand(become remote.Become, token string, tty bool) (string, error) {
	inner := "printf %s-ready " + token + "; exec /bin/sh"
	if tty { // the pipe keeps the shell from turning interactive
		inner = "stty raw -echo -iexten && printf %s-ready " + token + " && /bin/sh 2>&1 | cat"
	}
	var words []string
	if become.Enabled {
		if strings.ContainsAny(string(become.Password), "\r\n") {
			return "", errors.New("the sudo password holds a line break; remove it")
		}
		program, err := shellquote.Split(cmp.Or(become.Program, "sudo"))
		if err != nil {
			return "", fmt.Errorf("ansible_become_exe: %w", err)
		}
		words = append([]string{"env", "LC_ALL=C"}, program...)
		words = append(words, sudoFlags(become, token)...)
	}
	words = append(words, "/bin/sh", "-c", inner)
	for i, word := range words {
		if strings.ContainsAny(word, "\n\x00") {
			return "", fmt.Errorf("the become setting %q holds a line break or NUL; remove it", word)
		}
		words[i] = quoteForAnyShell(word)
	}
	return strings.Join(words, " "), nil
}

func sudoFlags(become remote.Become, token string) []string {
	given := become.Flags
	if len(given) == 0 {
		given = []string{"-H"}
	}
	// Whether sudo may ask is decided here: drop -n and -S, also from a cluster such as -HSn.
	var flags []string
	for _, flag := range given {
		if letters, ok := strings.CutPrefix(flag, "-"); ok && strings.Trim(letters, "EHiknPSs") == "" {
			flag = strings.NewReplacer("n", "", "S", "").Replace(flag)
		}
		if flag != "-" && flag != "--non-interactive" && flag != "--stdin" {
			flags = append(flags, flag)
		}
	}
	if become.Password == "" {
		return append(flags, "-n", "-u", become.User)
	}
	return append(flags, "-S", "-p", token+"%%:", "-u", become.User)
}

// quoteForAnyShell quotes for sh, csh and fish alike: they differ on \ and ! inside single quotes, but not outside.
func quoteForAnyShell(word string) string {
	if word != "" && strings.Trim(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/_-.") == "" {
		return word
	}
	return "'" + strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`, `!`, `'\!'`).Replace(word) + "'"
}

func explainNoShell(said string, login Login, become remote.Become) error {
	user := login.User
	said = cmp.Or(said, "no message")
	mentions := func(phrases ...string) bool {
		for _, phrase := range phrases {
			if strings.Contains(said, phrase) {
				return true
			}
		}
		return false
	}
	wantsPassword := mentions("password is required", "authentication is required")
	switch {
	case !become.Enabled:
		return fmt.Errorf("/bin/sh did not start (%s); check that %s may run commands on the host", said, user)
	case mentions("must have a tty"):
		return fmt.Errorf("%w and got none (%s); set PermitTTY in sshd_config or !requiretty in sudoers", errNeedsTTY, said)
	case mentions("incorrect password attempt"): // with passwd_tries=1 there is no second prompt
		return errSudoPassword
	case wantsPassword && login.Doubt != nil:
		return fmt.Errorf("sudo wants a password and gets none, because %w", login.Doubt)
	case wantsPassword:
		return fmt.Errorf("sudo wants a password for %s; use --ask-become-pass (-K) or set ansible_become_password", user)
	case mentions("No such file or directory") && mentions("env:"):
		return fmt.Errorf("sudo was not found (%s); install it, set ansible_become_exe or log in as %s", said, become.User)
	}
	return fmt.Errorf("sudo did not start a shell (%s); sudoers must let %s run /bin/sh as %s, which a list of single commands does not",
		said, user, become.User)
}
