package jinja

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// ExpandUser replaces a leading ~ or ~name, where it knows that home.
func ExpandUser(path string, getenv func(string) string) string {
	first, _, _ := strings.Cut(path, "/")
	home := ""
	if first == "~" {
		home = getenv("HOME")
	} else if name, isHome := strings.CutPrefix(first, "~"); isHome {
		if account, err := user.Lookup(name); err == nil {
			home = account.HomeDir
		}
	}
	if home == "" {
		return path
	}
	return cmp.Or(strings.TrimRight(home, "/")+path[len(first):], "/")
}

var environmentReference = regexp.MustCompile(`\$(\w+|\{\w+\})`)

// ExpandVars replaces the environment variables that are set.
func ExpandVars(path string, getenv func(string) string) string {
	return environmentReference.ReplaceAllStringFunc(path, func(reference string) string {
		return cmp.Or(getenv(strings.Trim(reference, "${}")), reference)
	})
}

// Python's functions on paths, unlike Go's, do not tidy them.

func dirname(path string) string {
	head := path[:strings.LastIndex(path, "/")+1]
	return cmp.Or(strings.TrimRight(head, "/"), head)
}

func splitExtension(c *call) data.Value {
	path := c.text(0)
	extension := filepath.Ext(strings.TrimLeft(path[strings.LastIndex(path, "/")+1:], "."))
	return []data.Value{strings.TrimSuffix(path, extension), extension}
}

func joinPath(c *call) data.Value {
	path := ""
	for _, v := range oneOrMany(c.args[0]) {
		switch part := c.textOf(v); {
		case path == "" || strings.HasPrefix(part, "/"):
			path = part
		case len(path) <= maxSize:
			path = strings.TrimSuffix(path, "/") + "/" + part
		}
	}
	return path
}

func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	if full, err := filepath.Abs(path); err == nil {
		return full
	}
	return path
}

func pathTest(holds func(fs.FileMode) bool) function {
	return fn("path", func(c *call) data.Value {
		info, err := os.Stat(c.text(0))
		return err == nil && holds(info.Mode())
	})
}

// lookups answer for one term each. None of them runs a program.
var lookups = map[string]function{
	"env": fn("term default=''", func(c *call) data.Value {
		if value := c.Getenv(c.text(0)); value != "" {
			return value
		}
		return c.args[1]
	}),
	"vars": fn("term default=None", func(c *call) data.Value {
		v, err := c.Variable(c.text(0))
		if isUndefined(err) && c.args[1] != nil {
			return c.args[1]
		}
		return c.must(v, err)
	}),
	"file": fn("term lstrip=False rstrip=True", func(c *call) data.Value {
		content, err := c.ReadFile(c.text(0))
		c.check(err)
		if c.holds(1) {
			content = strings.TrimLeft(content, space)
		}
		if c.holds(2) {
			content = strings.TrimRight(content, space)
		}
		return content
	}),
}

func lookup(alwaysList bool) function {
	return fn("name * wantlist=False errors='strict' **", func(c *call) data.Value {
		if c.NoLookups {
			return c.misuse("Ansible allows no lookup here")
		}
		wantsList := alwaysList || c.holds(1)
		found := []data.Value{}
		for _, term := range c.rest {
			v, err := c.run("lookup", lookups, c.text(0), []data.Value{term}, c.keywords)
			if errors.Is(err, fs.ErrNotExist) && c.text(2) != "strict" {
				if wantsList {
					return []data.Value{}
				}
				return nil
			}
			found = append(found, c.must(v, err))
		}
		switch {
		case wantsList || len(found) == 0:
			return found
		case len(found) == 1:
			return found[0]
		}
		return c.must(join(found, ","))
	})
}
