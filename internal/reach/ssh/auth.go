package ssh

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// keysBeforePassword leaves the password room within sshd's MaxAuthTries, which is 6 by default and often 4.
const keysBeforePassword = 3

// authenticator chooses the attempts of one login.
type authenticator struct {
	dialer *Dialer
	route  *route
	clock  clock
	wire   *wire
	keys   *hostKeyCheck

	started      bool
	banner       string
	queue        []attempt
	notes        []string // what was tried, and what could not be
	passwordSent bool
}

type attempt struct {
	method string
	label  string
	auth   ssh.AuthMethod
}

// next is the library's AuthCallback.
func (a *authenticator) next(state *ssh.ClientAuthContext) (ssh.AuthMethod, error) {
	if !a.started {
		a.started = true
		a.plan()
	}
	if a.wire.broken.Load() {
		return nil, errLost
	}
	passwordFailed := a.passwordSent && len(state.PartialSuccessMethods) == 0
	for i, try := range a.queue {
		// A wrong password is sent once, not once for each method: failures count towards locking the account.
		if slices.Contains(state.AllowedMethods, try.method) && (try.method == "publickey" || !passwordFailed) {
			a.queue = slices.Delete(a.queue, i, i+1)
			a.notes = append(a.notes, try.label)
			return try.auth, nil
		}
	}
	detail := fmt.Sprintf("the host takes %s; tried: %s", remote.Printable(strings.Join(state.AllowedMethods, ", ")),
		cmp.Or(strings.Join(a.notes, ", "), "nothing, for want of a key or password"))
	if strings.Contains(a.banner, "System is booting up") { // pam_nologin
		return nil, refusal{remote.Interrupted("the host is still booting")}
	}
	return nil, refused("the login was refused (%s); check the user (-u) and the key (--private-key, ssh-add) or password (-k)", detail)
}

func (a *authenticator) plan() {
	var keys, secrets []attempt
	if a.allows("publickey", "PubkeyAuthentication") {
		for _, id := range a.identities() {
			keys = append(keys, attempt{"publickey", id.label, ssh.PublicKeys(id.signer)})
		}
	}
	if hasSecret := a.route.password != "" || a.mayAsk(); hasSecret && a.keys.doubt != nil {
		a.notes = append(a.notes, fmt.Sprintf("no password, because %v", a.keys.doubt))
	} else if hasSecret {
		if a.allows("password", "PasswordAuthentication") {
			secrets = append(secrets, attempt{"password", "password", ssh.PasswordCallback(a.password)})
		}
		if a.allows("keyboard-interactive", "KbdInteractiveAuthentication") {
			secrets = append(secrets, attempt{"keyboard-interactive", "keyboard-interactive", ssh.KeyboardInteractive(a.answer)})
		}
	}
	first := len(keys)
	if a.route.password != "" {
		first = min(first, keysBeforePassword)
	}
	a.queue = slices.Insert(keys, first, secrets...)
	if preferred := a.preferred(); preferred != nil {
		slices.SortStableFunc(a.queue, func(x, y attempt) int {
			return slices.Index(preferred, x.method) - slices.Index(preferred, y.method)
		})
	}
}

func (a *authenticator) preferred() []string {
	if list := a.route.Get("PreferredAuthentications"); list != "" {
		return strings.Split(list, ",")
	}
	return nil
}

func (a *authenticator) allows(method, keyword string) bool {
	preferred := a.preferred()
	return a.route.Bool(keyword, true) && (preferred == nil || slices.Contains(preferred, method))
}

func (a *authenticator) hasTerminal() bool {
	return a.dialer.options.Prompt != nil && !a.route.Bool("BatchMode", false)
}

// mayAsk is true only for jump hosts, which ask once. Asking for each of thousands of nodes would help nobody.
func (a *authenticator) mayAsk() bool { return a.route.isJump && a.hasTerminal() }

func (a *authenticator) ask(question string) (string, error) {
	question = remote.Printable(question)
	if !a.mayAsk() {
		a.notes = append(a.notes, fmt.Sprintf("no answer to %q", question))
		return "", errors.ErrUnsupported
	}
	defer a.clock.pause()()
	return a.dialer.prompt(fmt.Sprintf("(%s) %s ", a.route, question))
}

func (a *authenticator) password() (string, error) {
	a.passwordSent = true
	if a.route.password == "" {
		return a.ask("Password:")
	}
	return string(a.route.password), nil
}

// answer gives the password to the first hidden question that is not about a one-time code.
func (a *authenticator) answer(_, _ string, questions []string, echoed []bool) ([]string, error) {
	answers := make([]string, len(questions))
	for i, question := range questions {
		wantsCode := slices.ContainsFunc([]string{"code", "token", "otp", "one-time"}, func(word string) bool {
			// Kerberos and others put the user's name after "for", and that may hold any of these words.
			subject, _, _ := strings.Cut(strings.ToLower(question), " for ")
			return strings.Contains(subject, word)
		})
		var err error
		if a.route.password != "" && !a.passwordSent && !echoed[i] && !wantsCode {
			answers[i], err = a.password()
		} else {
			answers[i], err = a.ask(question)
		}
		if err != nil {
			return nil, err
		}
	}
	return answers, nil
}
