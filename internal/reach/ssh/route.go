package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/ssh/sshconfig"
)

const maxJumps = 8

// route is all that is needed to log in to one host.
type route struct {
	*sshconfig.Config
	password        remote.Secret
	sudoHasPassword bool
	timeout         time.Duration
	isJump          bool
	trusting        bool   // host keys are not checked
	via             *route // the jump host, or
	command         string // the ProxyCommand, expanded
}

func (r *route) address() string { return net.JoinHostPort(r.HostName(), strconv.Itoa(r.Port())) }

func (r *route) String() string { return r.User() + "@" + r.address() }

// id is equal for routes that may share a connection.
func (r *route) id() string {
	id := fmt.Sprintf("%s %q %q", r, r.command, [][]string{
		r.Paths("IdentityFile"), r.Paths("UserKnownHostsFile"),
		{strconv.FormatBool(r.trusting), r.Get("StrictHostKeyChecking"), r.Get("HostKeyAlias")},
	})
	if r.via != nil {
		id += " via " + r.via.id()
	}
	return id
}

// route merges, strongest first, the target's fields, its ssh arguments and ssh_config, as Ansible's call of ssh does.
func (d *Dialer) route(ctx context.Context, t remote.Target, depth int) (*route, error) {
	if depth > maxJumps {
		return nil, fmt.Errorf("more than %d jump hosts in a row; if %s is its own jump host, give it \"ProxyJump none\" in ssh_config",
			maxJumps, t.Address)
	}
	given, err := sshconfig.ParseArgs(t.SSHArgs)
	if err != nil {
		return nil, err
	}
	if len(given.Operands) > 0 {
		return nil, fmt.Errorf("ssh arguments: %q is not an option; check the quotes in ansible_ssh_common_args", given.Operands[0])
	}
	host, user := cmp.Or(t.Address, t.Name), t.User
	if at := strings.LastIndex(host, "@"); at >= 0 {
		host, user = host[at+1:], cmp.Or(user, host[:at])
	}
	host = strings.Trim(host, "[]")
	if host == "" {
		return nil, errors.New("the address is empty; set ansible_host")
	}
	var args sshconfig.Args
	args.Set("User", user)
	args.Set("IdentityFile", t.KeyFile)
	if t.Port != 0 {
		args.Set("Port", strconv.Itoa(t.Port))
	}
	args.Append(given)
	config, err := d.config.Resolve(ctx, host, args)
	if err != nil {
		return nil, err
	}
	r := &route{
		Config: config, password: t.Password, sudoHasPassword: t.Become.Password != "", isJump: depth > 0,
		timeout: cmp.Or(t.Timeout, config.Duration("ConnectTimeout"), defaultTimeout),
	}
	// Ansible's switch does not reach jump hosts, so a setting of their own stands.
	r.trusting = config.Is("StrictHostKeyChecking", "no", "off", "false") ||
		t.SkipHostKeyCheck && (!r.isJump || config.Get("StrictHostKeyChecking") == "")
	for _, keyword := range []string{"KnownHostsCommand", "RevokedHostKeys", "PKCS11Provider"} {
		if !config.Is(keyword, "", "none") {
			d.warn("the ssh option %s is not supported and has no effect", keyword)
		}
	}

	jump := t.Jump
	if jump == nil || given.NamesProxy() {
		jump, err = r.proxy(given.ConfigFile)
		if err != nil || jump == nil {
			return r, err
		}
		jump.Password = t.Password
		jump.Timeout = t.Timeout
		jump.SkipHostKeyCheck = t.SkipHostKeyCheck
	}
	r.via, err = d.route(ctx, *jump, depth+1)
	return r, err
}

// proxy returns the last jump host that ProxyJump or ProxyCommand names. Any other command is left in r.command.
func (r *route) proxy(configFile string) (*remote.Target, error) {
	if hops := r.Expand(r.Get("ProxyJump")); hops != "" {
		var args []string
		if configFile != "" {
			args = append(args, "-F", configFile)
		}
		if comma := strings.LastIndex(hops, ","); comma >= 0 {
			args, hops = append(args, "-J", hops[:comma]), hops[comma+1:]
		}
		return parseHop(hops, args)
	}
	if r.Get("ProxyCommand") == "" {
		return nil, nil
	}
	command, err := r.Command(r.Get("ProxyCommand"))
	if err != nil {
		return nil, err
	}
	if destination, args, ok := r.plainJump(command); ok {
		return parseHop(destination, args)
	}
	r.command = command
	return nil, nil
}

// plainJump recognises "ssh -W %h:%p bastion". Running it would cost a process and a login per host.
func (r *route) plainJump(command string) (destination string, args []string, ok bool) {
	words, err := shellquote.Split(strings.TrimPrefix(command, "exec "))
	if err != nil || len(words) == 0 || filepath.Base(words[0]) != "ssh" || strings.ContainsAny(command, "$`;&|<>()") {
		return "", nil, false
	}
	parsed, err := sshconfig.ParseArgs(words[1:])
	if err != nil || len(parsed.Operands) != 1 ||
		strings.NewReplacer("[", "", "]", "").Replace(parsed.Forward) != r.Expand("%h:%p") {
		return "", nil, false
	}
	// The destination is the word without which only options remain.
	for i := 1; i < len(words); i++ {
		args = slices.Concat(words[1:i], words[i+1:])
		if rest, err := sshconfig.ParseArgs(args); words[i] == parsed.Operands[0] && err == nil && len(rest.Operands) == 0 {
			return words[i], args, true
		}
	}
	return "", nil, false
}

// parseHop reads [ssh://][user@]host[:port].
func parseHop(hop string, args []string) (*remote.Target, error) {
	t := &remote.Target{Address: strings.TrimPrefix(hop, "ssh://"), SSHArgs: args}
	if at := strings.LastIndex(t.Address, "@"); at >= 0 {
		t.User, t.Address = t.Address[:at], t.Address[at+1:]
	}
	var err error
	if host, port, splitErr := net.SplitHostPort(t.Address); splitErr == nil {
		t.Address = host
		t.Port, err = strconv.Atoi(port)
	}
	if err != nil || t.Address == "" {
		return nil, fmt.Errorf("the jump host %q is not of the form [user@]host[:port]", hop)
	}
	return t, nil
}
