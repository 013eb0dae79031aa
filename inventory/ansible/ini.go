package ansible

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

var (
	iniSection = regexp.MustCompile(`^\[([^:\]\s]+)(?::(\w+))?\]\s*(?:#.*)?$`)
	iniChild   = regexp.MustCompile(`^([^:\]\s]+)\s*(?:#.*)?$`)
)

// iniReader reads one INI inventory. Its errors never quote a line, which may hold a password.
type iniReader struct {
	inv      *Inventory
	group    *group
	readLine func(line string, at place) error

	// A group may be used above its section, but must have one.
	mentions []*mention
	awaited  map[string]*mention
}

type mention struct {
	name    string
	at      place
	parents []*group // none for [name:vars]
}

func (inv *Inventory) readINI(content string, at place) error {
	if err := data.CheckSize(content); err != nil {
		return at.wrap(err)
	}
	r := &iniReader{inv: inv, group: inv.ungrouped, awaited: map[string]*mention{}}
	r.readLine, at.ini = r.readHost, true
	for line := range strings.Lines(content) {
		at.line++
		if data.IsComment(line) {
			continue
		}
		line = strings.TrimSpace(line)
		var err error
		if header := iniSection.FindStringSubmatch(line); header != nil {
			err = r.startSection(header[1], header[2], at)
		} else if line[0] == '[' && (strings.HasSuffix(line, "]") || !strings.Contains(line, "]")) {
			err = at.errorf("a section is written [group], [group:vars] or [group:children], with no spaces")
		} else {
			err = r.readLine(line, at)
		}
		if err != nil {
			return err
		}
	}
	for _, m := range r.mentions {
		if r.awaited[m.name] == m {
			return m.at.errorf("the group %q has no section; add [%s] or [%s:children]%s", m.name, m.name, m.name, text.Suggest(m.name, r.declared()...))
		}
	}
	return nil
}

func (r *iniReader) declared() []string {
	return slices.DeleteFunc(groupNames(r.inv.groupOrder), func(name string) bool { return r.awaited[name] != nil })
}

func (r *iniReader) await(name string, at place) *mention {
	if r.awaited[name] == nil {
		r.awaited[name] = &mention{name: name, at: at}
		r.mentions = append(r.mentions, r.awaited[name])
	}
	return r.awaited[name]
}

func (r *iniReader) startSection(name, kind string, at place) (err error) {
	isNew := r.inv.groups[name] == nil
	r.group, err = r.inv.addGroup(name, at)
	if err != nil {
		return err
	}
	switch kind {
	case "", "hosts":
		r.readLine = r.readHost
	case "children":
		r.readLine = r.readChild
	case "vars":
		r.readLine = r.readVariable
		if isNew {
			r.await(name, at)
		}
		return nil
	default:
		return at.errorf("a section ends in :vars or :children, not :%s%s", kind, text.Suggest(kind, "vars", "children"))
	}
	if m := r.awaited[name]; m != nil {
		for _, parent := range m.parents {
			r.inv.addChild(parent, r.group, m.at)
		}
		delete(r.awaited, name)
	}
	return nil
}

func (r *iniReader) readChild(line string, at place) error {
	match := iniChild.FindStringSubmatch(line)
	if match == nil {
		return at.errorf("[%s:children] takes one group name on each line", r.group.name)
	}
	if child := r.inv.groups[match[1]]; child != nil {
		r.inv.addChild(r.group, child, at)
	} else {
		m := r.await(match[1], at)
		m.parents = append(m.parents, r.group)
	}
	return r.inv.spend(at)
}

func (r *iniReader) readVariable(line string, at place) error {
	name, value, found := strings.Cut(line, "=")
	if !found {
		return at.errorf("[%s:vars] takes name=value on each line", r.group.name)
	}
	vars := &data.Map{}
	vars.Set(data.Entry{Key: strings.TrimSpace(name), Value: data.Literal(strings.TrimSpace(value))})
	return r.inv.setAll(r.group.name, vars, at)
}

func (r *iniReader) readHost(line string, at place) error {
	words, err := data.Words(line)
	if err != nil {
		return at.wrap(err)
	}
	pattern := words[0] // a line that is no comment has a word
	if strings.HasSuffix(pattern, ":") || pattern == "---" {
		return at.errorf("this looks like YAML, but the file began as INI; a host line is: name var=value ...")
	}
	if strings.Contains(pattern, "=") {
		r.inv.warnings.add("%s: this line is read as a host, with = in its name; variables of a group go under [%s:vars]", at, r.group.name)
	}
	vars := &data.Map{}
	for i, word := range words[1:] {
		name, value, found := strings.Cut(word, "=")
		if !found {
			return at.errorf("word %d is not name=value; put a value with spaces in quotes, and start a comment with #", i+2)
		}
		vars.Set(data.Entry{Key: name, Value: data.Literal(value)})
	}
	return r.inv.addHosts(pattern, vars, r.group, at)
}
