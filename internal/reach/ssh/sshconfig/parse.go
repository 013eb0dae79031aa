package sshconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
)

const maxIncludeDepth = 16 // as in OpenSSH

// directive is one line of a file, or one option of a command line.
type directive struct {
	keyword string // in lower case
	args    []string
	origin  string      // file:line, for messages
	body    []directive // what a Host or Match line governs, or what an Include line brings in
}

func parseDirective(line, origin string) (directive, error) {
	line = strings.TrimSpace(line)
	end := strings.IndexAny(line, " \t=")
	if end < 0 {
		end = len(line)
	}
	d := directive{keyword: strings.ToLower(line[:end]), origin: origin}
	if d.keyword == "challengeresponseauthentication" {
		d.keyword = "kbdinteractiveauthentication"
	}
	rest := strings.TrimLeft(line[end:], " \t=")
	closed := true
	if d.keyword == "proxycommand" && rest != "" {
		d.args = []string{rest} // a shell will split it
	} else {
		d.args, closed = splitWords(rest)
	}
	switch {
	case !closed:
		return d, fmt.Errorf("%s: a quote is not closed", origin)
	case len(d.args) == 0:
		return d, fmt.Errorf("%s: %q needs a value", origin, line[:end])
	}
	return d, nil
}

// splitWords follows OpenSSH's rules, which unlike a shell's keep most backslashes and know comments.
func splitWords(text string) (words []string, closed bool) {
	for {
		text = strings.TrimLeft(text, " \t")
		if text == "" || text[0] == '#' {
			return words, true
		}
		var word []byte
		var quote byte
		for ; text != "" && (quote != 0 || text[0] != ' ' && text[0] != '\t'); text = text[1:] {
			switch c := text[0]; {
			case c == '\\' && len(text) > 1 && (strings.IndexByte(`'"\`, text[1]) >= 0 || quote == 0 && text[1] == ' '):
				text = text[1:]
				word = append(word, text[0])
			case quote == 0 && (c == '"' || c == '\''):
				quote = c
			case quote != 0 && c == quote:
				quote = 0
			default:
				word = append(word, c)
			}
		}
		if quote != 0 {
			return nil, false
		}
		words = append(words, string(word))
	}
}

// parseFile reads a file and those it includes. Relative includes start from base.
func (r *Resolver) parseFile(path, base string, depth int) ([]directive, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var top []directive
	block := &top
	for i, line := range strings.Split(text.Decode(data), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		d, err := parseDirective(line, fmt.Sprintf("%s:%d", path, i+1))
		if err != nil {
			return nil, err
		}
		switch d.keyword {
		case "host", "match":
			top = append(top, d)
			block = &top[len(top)-1].body
			continue
		case "include":
			d.body, err = r.include(d, base, depth)
			if err != nil {
				return nil, err
			}
		}
		*block = append(*block, d)
	}
	return top, nil
}

func (r *Resolver) include(d directive, base string, depth int) ([]directive, error) {
	if depth >= maxIncludeDepth {
		return nil, fmt.Errorf("%s: Include is nested more than %d deep; does a file include itself?", d.origin, maxIncludeDepth)
	}
	var all []directive
	for _, pattern := range d.args {
		pattern = r.expandTilde(pattern)
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(base, pattern)
		}
		paths, err := filepath.Glob(pattern)
		if err != nil {
			return nil, fmt.Errorf("%s: Include %s: %w", d.origin, pattern, err)
		}
		for _, path := range paths {
			hidden := filepath.Base(path)[0] == '.' && filepath.Base(pattern)[0] != '.'
			if info, err := os.Stat(path); hidden || errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir() {
				continue
			}
			body, err := r.parseFile(path, base, depth+1)
			if err != nil {
				return nil, err
			}
			all = append(all, body...)
		}
	}
	return all, nil
}

// Args is a parsed ssh command line.
type Args struct {
	ConfigFile string   // -F
	Forward    string   // -W
	Operands   []string // the destination and the command
	options    []directive
}

// ParseArgs reads the words of an ssh command line. Flags that have no bearing on logging in are skipped.
func ParseArgs(words []string) (Args, error) {
	const withValue, switches = "BbcDEeFIiJLlmOoPpQRSWw", "1246AaCfGgKkMNnqsTtVvXxYy"
	keywords := map[byte]string{
		'b': "BindAddress", 'c': "Ciphers", 'i': "IdentityFile", 'J': "ProxyJump",
		'l': "User", 'm': "MACs", 'P': "Tag", 'p': "Port",
	}
	var args Args
	for ; len(words) > 0; words = words[1:] {
		flags, isFlag := strings.CutPrefix(words[0], "-")
		if !isFlag {
			args.Operands = append(args.Operands, words[0])
			continue
		}
		for ; flags != "" && strings.IndexByte(switches, flags[0]) >= 0; flags = flags[1:] {
			switch flags[0] {
			case '4':
				args.Set("AddressFamily", "inet")
			case '6':
				args.Set("AddressFamily", "inet6")
			}
		}
		if flags == "" {
			continue
		}
		flag, value := flags[0], flags[1:]
		if strings.IndexByte(withValue, flag) < 0 {
			return args, fmt.Errorf("ssh arguments: unknown option %q", words[0])
		}
		if value == "" {
			words = words[1:]
			if len(words) == 0 {
				return args, fmt.Errorf("ssh arguments: -%c needs a value", flag)
			}
			value = words[0]
		}
		switch {
		case flag == 'F':
			args.ConfigFile = value
		case flag == 'W':
			args.Forward = value
		case flag == 'o':
			d, err := parseDirective(value, "ssh arguments")
			if err != nil {
				return args, err
			}
			args.options = append(args.options, d)
		case keywords[flag] != "":
			args.Set(keywords[flag], value)
		}
	}
	return args, nil
}

// Set adds an option, which is weaker than those before it. An empty value is ignored.
func (a *Args) Set(keyword, value string) {
	if value != "" {
		a.options = append(a.options, directive{keyword: strings.ToLower(keyword), args: []string{value}, origin: "ssh arguments"})
	}
}

// Append adds the options of a weaker command line, and takes its configuration file.
func (a *Args) Append(weaker Args) {
	a.options = append(a.options, weaker.options...)
	a.ConfigFile = weaker.ConfigFile
}

// NamesProxy reports whether the options say how to reach the host, if only with "none".
func (a *Args) NamesProxy() bool {
	return slices.ContainsFunc(a.options, func(d directive) bool { return slot(d.keyword) == proxySlot })
}
