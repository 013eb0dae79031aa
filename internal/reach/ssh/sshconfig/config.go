package sshconfig

import (
	"cmp"
	"crypto/sha1" //nolint:gosec // OpenSSH defines %C with it
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Config is the settings for one host. Keywords may be given in any letter case.
type Config struct {
	resolver *Resolver
	alias    string // the host as it was asked for
	hostName string // fixed once the files have been read
	values   map[string]directive
}

const proxySlot = "proxy"

// slot is where a keyword's value is kept. ProxyJump and ProxyCommand compete for one.
func slot(keyword string) string {
	if keyword == "proxyjump" || keyword == "proxycommand" {
		return proxySlot
	}
	return keyword
}

func (c *Config) set(d directive) {
	first, found := c.values[slot(d.keyword)]
	switch {
	case !found:
		c.values[slot(d.keyword)] = d
	case (d.keyword == "identityfile" || d.keyword == "certificatefile") && !slices.Contains(first.args, d.args[0]):
		first.args = slices.Concat(first.args, d.args)
		c.values[d.keyword] = first
	}
}

// Get returns a keyword's value, or "" if it has none. A proxy of "none" is no value.
func (c *Config) Get(keyword string) string {
	keyword = strings.ToLower(keyword)
	d := c.values[slot(keyword)]
	if d.keyword != keyword || slot(keyword) == proxySlot && strings.EqualFold(d.args[0], "none") {
		return ""
	}
	return d.args[0]
}

// Is reports whether a keyword has one of the values.
func (c *Config) Is(keyword string, values ...string) bool {
	return slices.Contains(values, strings.ToLower(c.Get(keyword)))
}

// Bool returns a yes-or-no setting.
func (c *Config) Bool(keyword string, fallback bool) bool {
	if c.Get(keyword) == "" {
		return fallback
	}
	return !c.Is(keyword, "no", "false")
}

// Int returns a number.
func (c *Config) Int(keyword string, fallback int) int {
	if n, err := strconv.Atoi(c.Get(keyword)); err == nil {
		return n
	}
	return fallback
}

// Duration returns a time, or 0 if there is none.
func (c *Config) Duration(keyword string) time.Duration {
	d, _ := parseTime(c.Get(keyword))
	return d
}

func parseTime(text string) (time.Duration, error) {
	if text == "" || text == "none" {
		return 0, nil
	}
	if unicode.IsDigit(rune(text[len(text)-1])) {
		text += "s"
	}
	return time.ParseDuration(strings.ToLower(text))
}

// HostName returns the name or address to connect to.
func (c *Config) HostName() string {
	if c.hostName != "" {
		return c.hostName
	}
	return strings.NewReplacer("%h", c.alias, "%%", "%").Replace(cmp.Or(c.Get("HostName"), "%h"))
}

// User returns the name to log in with.
func (c *Config) User() string { return cmp.Or(c.Get("User"), c.resolver.LocalUser) }

// Port returns the port to connect to.
func (c *Config) Port() int { return c.Int("Port", 22) }

// validate refuses bad values of the settings that are used, since guessing could switch a check off.
func (c *Config) validate() error {
	for _, keyword := range []string{"Port", "ServerAliveCountMax", "ConnectTimeout", "ServerAliveInterval", "StrictHostKeyChecking"} {
		value := c.Get(keyword)
		var valid bool
		var want string
		switch keyword {
		case "Port":
			valid, want = c.Int(keyword, 0) > 0 && c.Port() < 1<<16, "a number from 1 to 65535"
		case "ServerAliveCountMax":
			valid, want = c.Int(keyword, -1) >= 0, "a number"
		case "StrictHostKeyChecking":
			valid, want = c.Is(keyword, "yes", "true", "ask", "accept-new", "no", "false", "off"), "yes, ask, accept-new or no"
		default:
			d, err := parseTime(value)
			valid, want = err == nil && d >= 0, "a time such as 30 or 2m"
		}
		if value != "" && !valid {
			return fmt.Errorf("%s: %s is %q; use %s", c.values[strings.ToLower(keyword)].origin, keyword, value, want)
		}
	}
	return nil
}

// Paths returns the files that a keyword names, or else the fallbacks, with ~, %-tokens and ${VARIABLES} expanded.
func (c *Config) Paths(keyword string, fallbacks ...string) []string {
	if d, found := c.values[strings.ToLower(keyword)]; found {
		fallbacks = d.args
	}
	var paths []string
	for _, path := range fallbacks {
		if strings.EqualFold(path, "none") {
			continue
		}
		if strings.Contains(path, "${") {
			path = os.ExpandEnv(path)
		}
		paths = append(paths, c.resolver.expandTilde(c.Expand(path)))
	}
	return paths
}

// Command expands the tokens of a shell command. Names come from an inventory, so they must stay mere words.
func (c *Config) Command(template string) (string, error) {
	for _, name := range []string{c.alias, c.HostName(), c.User(), c.Get("HostKeyAlias")} {
		if strings.HasPrefix(name, "-") || strings.ContainsFunc(name, func(r rune) bool {
			return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(`._-:@%+=,/`, r)
		}) && c.reaches(template, name) {
			return "", fmt.Errorf("the name %q has characters that are not safe in the command %q; use a plain name", name, template)
		}
	}
	return c.Expand(template), nil
}

func (c *Config) reaches(template, name string) bool {
	return strings.Count(c.Expand(template), name) > strings.Count(template, name)
}

// Expand replaces OpenSSH's %-tokens. It leaves unknown ones alone.
func (c *Config) Expand(text string) string {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, "%")
		if !found || after == "" {
			return out.String() + text
		}
		out.WriteString(before + c.token(after[0]))
		text = after[1:]
	}
}

func (c *Config) token(letter byte) string {
	switch letter {
	case '%':
		return "%"
	case 'C':
		return fmt.Sprintf("%x", sha1.Sum([]byte(c.Expand("%l%h%p%r")))) //nolint:gosec // a name, not a signature
	case 'd':
		return c.resolver.Home
	case 'h':
		return c.HostName()
	case 'i':
		return strconv.Itoa(os.Getuid())
	case 'j':
		return c.Get("ProxyJump")
	case 'k':
		return cmp.Or(c.Get("HostKeyAlias"), c.alias)
	case 'L':
		short, _, _ := strings.Cut(c.token('l'), ".")
		return short
	case 'l':
		name, _ := os.Hostname()
		return name
	case 'n':
		return c.alias
	case 'p':
		return strconv.Itoa(c.Port())
	case 'r':
		return c.User()
	case 'u':
		return c.resolver.LocalUser
	}
	return string([]byte{'%', letter})
}

func (r *Resolver) expandTilde(path string) string {
	rest, found := strings.CutPrefix(path, "~")
	if !found {
		return path
	}
	name, rest, _ := strings.Cut(rest, "/")
	if name == "" {
		return filepath.Join(r.Home, rest)
	}
	if account, err := user.Lookup(name); err == nil {
		return filepath.Join(account.HomeDir, rest)
	}
	return path
}

// Algorithms applies a list such as Ciphers, with its +, - or ^, to the defaults. Only available names are kept.
func (c *Config) Algorithms(keyword string, defaults, available []string) []string {
	list := c.Get(keyword)
	if list == "" {
		return defaults
	}
	var named []string
	for pattern := range strings.SplitSeq(strings.TrimLeft(list, "+-^"), ",") {
		for _, name := range available {
			if matchPattern(pattern, name) {
				named = append(named, name)
			}
		}
	}
	others := slices.DeleteFunc(slices.Clone(defaults), func(name string) bool { return slices.Contains(named, name) })
	switch list[0] {
	case '+':
		return slices.Concat(defaults, named)
	case '-':
		return others
	case '^':
		return append(named, others...)
	}
	return named
}
