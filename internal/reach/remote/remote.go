// Package remote is the vocabulary for running shell scripts on hosts. It has no I/O of its own.
package remote

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// Runner runs a POSIX sh script on one host, with the privileges that its Target asks for, and returns what the
// script printed. The script travels on standard input, so it may hold secrets. It runs with LC_ALL=C, a PATH that
// includes the sbin directories, and /dev/null as its own standard input.
type Runner interface {
	Run(ctx context.Context, script string) ([]byte, error)
}

// ExitError is a script that ran to its end and failed.
type ExitError struct {
	Status int
	Stderr string
}

func (e *ExitError) Error() string {
	if text := strings.TrimSpace(e.Stderr); text != "" {
		return fmt.Sprintf("%s (exit status %d)", text, e.Status)
	}
	return fmt.Sprintf("exit status %d", e.Status)
}

// Quote makes text one literal word of a POSIX shell.
func Quote(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Compact drops comment lines, empty lines and indentation from code that is sent to every host.
func Compact(source string) string {
	var out strings.Builder
	for line := range strings.Lines(source) {
		line = strings.TrimLeft(line, " \t")
		if line != "\n" && !strings.HasPrefix(line, "#") {
			out.WriteString(line)
		}
	}
	return out.String()
}

// Secret is a password. It prints and marshals as a placeholder; convert it to a string to use it.
type Secret string

const redacted = "(hidden)"

func (Secret) String() string { return redacted }

// GoString hides the password from %#v.
func (Secret) GoString() string { return redacted }

// MarshalText hides the password from JSON and YAML.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// Target says how to log in to a host. An empty field is left to ssh_config and OpenSSH's defaults.
type Target struct {
	Name             string // the inventory's name for the host, for messages
	Local            bool   // ansible_connection: local
	Pod              bool   // it is reached through a pod on its Node, and nothing below applies
	Address          string
	Port             int
	User             string
	Password         Secret
	KeyFile          string
	SSHArgs          []string // ansible_ssh_args, _common_args and _extra_args, split into words
	SkipHostKeyCheck bool
	Timeout          time.Duration // for connecting and logging in
	Jump             *Target       // kubespray's bastion host; SSHArgs and ssh_config may name others
	Become           Become
}

// Become says how to gain privileges with sudo.
type Become struct {
	Enabled  bool
	User     string
	Password Secret
	Program  string   // empty means sudo
	Flags    []string // ansible_become_flags
}

// RunnerFunc is a function as a Runner.
type RunnerFunc func(ctx context.Context, script string) ([]byte, error)

// Run implements Runner.
func (f RunnerFunc) Run(ctx context.Context, script string) ([]byte, error) { return f(ctx, script) }

// Connection leads to one host, and opens when it is first used.
type Connection interface {
	Runner
	Close() error
}
