package jinja

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dlclark/regexp2"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// regexTimeout bounds one match, during which no signal is heard.
const regexTimeout = 2 * time.Second

// pattern is a regular expression of Python's. The standard library's has no look-around, and skips some empty matches.
type pattern struct {
	*regexp2.Regexp
	numbers map[string]int // of the named groups
}

var (
	// A class may lack its end here. Otherwise each of many [ would be followed to the end of the expression.
	patternPart     = regexp.MustCompile(`(?s)\\.|\[\^?\]?(?:\\.|[^\]])*\]?|\(\?P<\w+>|\(\?P=\w+\)|\(\??|\{,\d+\}`)
	replacementPart = regexp.MustCompile(`(?s)\\(?:g<(\w+)>|([1-9]\d?)|.)`)
	regexSpecial    = regexp.MustCompile(`[()\[\]{}?*+\-|^$\\.&~#\s\v]`)
)

// compile rewrites what the library spells or numbers in another way.
func (c *call) compile(expression string, ignoreCase, multiline bool) *pattern {
	p, groups := &pattern{numbers: map[string]int{}}, 0
	expression = patternPart.ReplaceAllStringFunc(expression, func(part string) string {
		switch {
		case part == "(":
			groups++
		case strings.HasPrefix(part, "(?P<"):
			groups++
			p.numbers[part[4:len(part)-1]] = groups
			return "("
		case strings.HasPrefix(part, "(?P="):
			return `(?:\` + strconv.Itoa(p.numbers[part[4:len(part)-1]]) + ")"
		case part[0] == '{':
			return "{0" + part[1:]
		case part == `\Z`:
			return `\z`
		case part == `\_`:
			return "_"
		}
		return part
	})
	var options regexp2.RegexOptions
	if ignoreCase {
		options |= regexp2.IgnoreCase
	}
	if multiline {
		options |= regexp2.Multiline
	}
	var err error
	p.Regexp, err = regexp2.Compile(expression, options)
	if err != nil {
		c.check(errors.New("a regular expression in the template is not valid"))
		p.Regexp = regexp2.MustCompile("", 0)
	}
	p.MatchTimeout = regexTimeout
	return p
}

// matches returns at most that many matches, or all for 0.
func (c *call) matches(p *pattern, s string, most int) (found []*regexp2.Match) {
	m, err := p.FindStringMatch(s)
	for m != nil && c.err == nil && (most == 0 || len(found) < most) {
		found = append(found, m)
		for _, g := range m.Groups() { // each turn of a repeated group is kept
			c.Meter.steps += 1 + len(g.Captures)
		}
		c.check(c.Meter.check())
		m, err = p.FindNextMatch(m)
	}
	if err != nil { // its text would show the subject, which may be a secret
		c.check(errors.New("a regular expression in the template takes too long"))
	}
	return found
}

func (c *call) group(p *pattern, m *regexp2.Match, name string) string {
	number, err := strconv.Atoi(name)
	if err != nil {
		number = p.numbers[name]
	}
	if g := m.GroupByNumber(number); g != nil && (err == nil || number > 0) {
		return c.captured(*g)
	}
	c.misuse("the regular expression has no group %.20q", name)
	return ""
}

// captured charges for a group's text. Under a look-ahead the groups overlap, and are together far larger than the subject.
func (c *call) captured(g regexp2.Group) string {
	if c.err != nil {
		return ""
	}
	text := g.String()
	c.check(c.Meter.spend(text))
	return text
}

func regexReplace(c *call) data.Value {
	p, subject := c.compile(c.text(1), c.holds(3), c.holds(4)), []rune(c.text(0))
	var result strings.Builder
	done := 0
	for _, m := range c.matches(p, c.text(0), c.whole(5)) {
		result.WriteString(string(subject[done:m.Index]))
		result.WriteString(c.substitute(replacementPart, c.text(2), func(groups []string) string {
			if name := groups[1] + groups[2]; name != "" {
				return c.group(p, m, name)
			}
			unescaped, _ := data.Unescape(groups[0])
			return unescaped
		}))
		done = m.Index + m.Length
		if result.Len() > maxSize {
			return c.must(nil, errTooLarge)
		}
	}
	return result.String() + string(subject[done:])
}

func regexSearch(c *call) data.Value {
	p := c.compile(c.text(1), c.holds(2), c.holds(3))
	found := c.matches(p, c.text(0), 1)
	if found == nil {
		return nil
	}
	if len(c.rest) == 0 {
		return found[0].String()
	}
	return lists.Map(c.rest, func(reference data.Value) data.Value {
		return c.group(p, found[0], strings.Trim(strings.TrimPrefix(c.textOf(reference), `\g`), `\<>`))
	})
}

func regexFindAll(c *call) data.Value {
	return lists.Map(c.matches(c.compile(c.text(1), c.holds(3), c.holds(2)), c.text(0), 0), func(m *regexp2.Match) data.Value {
		groups := lists.Map(m.Groups(), func(g regexp2.Group) data.Value { return c.captured(g) })
		if len(groups) <= 2 {
			return groups[len(groups)-1]
		}
		return groups[1:]
	})
}

func regexTest(fromStart bool) function {
	return function{params: "value pattern ignorecase=False multiline=False", run: func(c *call) data.Value {
		found := c.matches(c.compile(c.text(1), c.holds(2), c.holds(3)), c.text(0), 1)
		return found != nil && (!fromStart || found[0].Index == 0)
	}}
}
