// Package sshconfig works out OpenSSH's client settings for a host from a command line and ssh_config files.
//
// It does the job of `ssh -G`, which its tests use as the oracle, because that needs an installed client, costs a
// process per host and ignores $HOME.
package sshconfig

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const lookupTimeout = 30 * time.Second // for Match exec and CanonicalDomains

// Resolver reads each file once. It is safe for concurrent use.
type Resolver struct {
	Home       string
	LocalUser  string
	SystemFile string

	files sync.Map // -F value → func() ([]directive, error)
	execs sync.Map // Match exec command → func() (bool, error)
}

// Resolve returns the settings for a host. As in OpenSSH, the first value of a keyword wins.
func (r *Resolver) Resolve(ctx context.Context, host string, args Args) (*Config, error) {
	load, _ := r.files.LoadOrStore(args.ConfigFile, sync.OnceValues(func() ([]directive, error) { return r.load(args.ConfigFile) }))
	file, err := load.(func() ([]directive, error))()
	if err != nil {
		return nil, err
	}
	e := evaluation{Config: &Config{resolver: r, alias: host, values: map[string]directive{}}, host: host}
	for _, d := range args.options {
		e.set(d)
	}
	if err := e.apply(ctx, file); err != nil {
		return nil, err
	}
	e.hostName = strings.ToLower(e.HostName())
	if !e.Is("CanonicalizeHostname", "", "no", "false") {
		e.canonicalize(ctx)
		e.wantsFinal = true
	}
	if e.wantsFinal {
		e.final, e.host = true, e.hostName
		if err := e.apply(ctx, file); err != nil {
			return nil, err
		}
	}
	return e.Config, e.validate()
}

func (r *Resolver) load(named string) ([]directive, error) {
	userDir := filepath.Join(r.Home, ".ssh")
	switch named {
	case "none":
		return nil, nil
	case "":
	default:
		return r.parseFile(r.expandTilde(named), userDir, 0)
	}
	var all []directive
	for _, path := range []string{filepath.Join(userDir, "config"), r.SystemFile} {
		file, err := r.parseFile(path, filepath.Dir(path), 0)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		all = append(all, file...)
	}
	return all, nil
}

// evaluation is a Config in the making.
type evaluation struct {
	*Config
	host              string // what Host lines are compared with
	final, wantsFinal bool
}

func (e *evaluation) apply(ctx context.Context, directives []directive) error {
	for i := range directives {
		d := &directives[i]
		var err error
		active := true
		switch d.keyword {
		case "host":
			active = MatchList(d.args, e.host)
		case "match":
			active, err = e.match(ctx, d.args)
			if err != nil {
				return fmt.Errorf("%s: %w", d.origin, err)
			}
		case "include":
		default:
			e.set(*d)
		}
		if active {
			if err := e.apply(ctx, d.body); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *evaluation) match(ctx context.Context, words []string) (bool, error) {
	all := true
	for ; len(words) > 0; words = words[1:] {
		word, negated := strings.CutPrefix(words[0], "!")
		criterion, value, joined := strings.Cut(word, "=")
		criterion = strings.ToLower(criterion)
		if !joined && !slices.Contains([]string{"all", "canonical", "final"}, criterion) {
			words = words[1:]
			if len(words) == 0 {
				return false, fmt.Errorf("the Match criterion %q needs a value", criterion)
			}
			value = words[0]
		}
		if criterion == "exec" && !all {
			continue
		}
		holds, err := e.holds(ctx, criterion, value)
		if err != nil {
			return false, err
		}
		all = all && holds != negated
	}
	return all, nil
}

func (e *evaluation) holds(ctx context.Context, criterion, value string) (bool, error) {
	patterns := strings.Split(value, ",")
	switch criterion {
	case "all":
		return true, nil
	case "canonical", "final":
		e.wantsFinal = e.wantsFinal || criterion == "final"
		return e.final, nil
	case "host":
		return MatchList(strings.Split(strings.ToLower(value), ","), strings.ToLower(e.HostName())), nil
	case "originalhost":
		return MatchList(strings.Split(strings.ToLower(value), ","), strings.ToLower(e.alias)), nil
	case "user":
		return MatchList(patterns, e.User()), nil
	case "localuser":
		return MatchList(patterns, e.resolver.LocalUser), nil
	case "tagged":
		return MatchList(patterns, e.Get("Tag")), nil
	case "sessiontype":
		return MatchList(patterns, "exec"), nil
	case "command", "version": // these describe an OpenSSH client
		return false, nil
	case "localnetwork":
		return onNetwork(patterns)
	case "exec":
		command, err := e.Command(value)
		if err != nil {
			return false, err
		}
		return e.resolver.succeeds(ctx, command)
	}
	return false, fmt.Errorf("unknown Match criterion %q", criterion)
}

// succeeds runs each distinct command once, however many hosts ask.
func (r *Resolver) succeeds(ctx context.Context, command string) (bool, error) {
	run, _ := r.execs.LoadOrStore(command, sync.OnceValues(func() (bool, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookupTimeout)
		defer cancel()
		err := exec.CommandContext(ctx, "/bin/sh", "-c", command).Run()
		if ctx.Err() != nil {
			return false, fmt.Errorf("the command of Match exec did not end within %s", lookupTimeout)
		}
		return err == nil, nil
	}))
	return run.(func() (bool, error))()
}

func onNetwork(networks []string) (bool, error) {
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		return false, err
	}
	for _, text := range networks {
		_, network, err := net.ParseCIDR(text)
		if err != nil {
			return false, err
		}
		for _, address := range addresses {
			if own, ok := address.(*net.IPNet); ok && network.Contains(own.IP) {
				return true, nil
			}
		}
	}
	return false, nil
}

// canonicalize completes a short host name with the first of CanonicalDomains under which it resolves.
func (e *evaluation) canonicalize(ctx context.Context) {
	proxied := e.Get("ProxyJump") != "" || e.Get("ProxyCommand") != ""
	if net.ParseIP(e.hostName) != nil || strings.Count(e.hostName, ".") > e.Int("CanonicalizeMaxDots", 1) ||
		proxied && !e.Is("CanonicalizeHostname", "always") {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	for _, domain := range e.values["canonicaldomains"].args {
		if _, err := net.DefaultResolver.LookupHost(ctx, e.hostName+"."+domain); err == nil {
			e.hostName += "." + domain
			return
		}
	}
}

// MatchList reports whether text matches one of the patterns and none of those that start with "!".
func MatchList(patterns []string, text string) bool {
	matched := false
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if matchPattern(pattern, text) {
			if negated {
				return false
			}
			matched = true
		}
	}
	return matched
}

// matchPattern knows only * and ?. path.Match would read the brackets of "[host]:port" as a set.
func matchPattern(pattern, text string) bool {
	p, t, star, resume := 0, 0, -1, 0
	for t < len(text) {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			star, resume = p, t
			p++
		case p < len(pattern) && (pattern[p] == '?' || pattern[p] == text[t]):
			p++
			t++
		case star >= 0:
			resume++
			p, t = star+1, resume
		default:
			return false
		}
	}
	return strings.Trim(pattern[p:], "*") == ""
}
