package data

import (
	"encoding/json"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// Literal types a value of an INI inventory: a Python literal is read as that, and anything else is text.
func Literal(text string) Value {
	p := literalParser{rest: text}
	v := p.tuple("", 0)
	p.skipSpace()
	if p.failed || p.rest != "" || strings.TrimSpace(text) == "" || strings.TrimSpace(text)[0] == '#' {
		return text
	}
	return v
}

type literalParser struct {
	rest   string
	failed bool
}

func (p *literalParser) fail() Value {
	p.failed, p.rest = true, ""
	return nil
}

func (p *literalParser) skipSpace() {
	for p.rest = strings.TrimLeft(p.rest, " \t\n"); strings.HasPrefix(p.rest, "#"); p.rest = strings.TrimLeft(p.rest, " \t\n") {
		_, p.rest, _ = strings.Cut(p.rest, "\n")
	}
}

// take consumes a token if it is next. The empty token is the end of the text.
func (p *literalParser) take(token string) (found bool) {
	p.skipSpace()
	if token == "" {
		return p.rest == ""
	}
	p.rest, found = strings.CutPrefix(p.rest, token)
	return found
}

// items reads what stands between commas up to the closing token, and reports whether there was a comma.
func (p *literalParser) items(closing string, item func()) (comma bool) {
	for !p.failed && !p.take(closing) {
		item()
		if !p.take(",") {
			if !p.take(closing) {
				p.fail()
			}
			break
		}
		comma = true
	}
	return comma
}

func (p *literalParser) list(closing string, depth int) (list []Value, comma bool) {
	list = []Value{}
	comma = p.items(closing, func() { list = append(list, p.value(depth+1)) })
	return list, comma
}

func (p *literalParser) tuple(closing string, depth int) Value {
	list, comma := p.list(closing, depth)
	if len(list) == 1 && !comma {
		return list[0]
	}
	return list
}

func (p *literalParser) value(depth int) Value {
	switch {
	case depth > MaxDepth:
		return p.fail()
	case p.take("True"):
		return true
	case p.take("False"):
		return false
	case p.take("None"):
		return nil
	case p.take("("):
		return p.tuple(")", depth)
	case p.take("["):
		list, _ := p.list("]", depth)
		return list
	case p.take("{"):
		dict := &Map{}
		p.items("}", func() {
			key, ok := keyText(p.value(depth + 1))
			if !ok || !p.take(":") {
				p.fail()
			}
			dict.Set(Entry{Key: key, Value: p.value(depth + 1)})
		})
		return dict
	case pythonString.MatchString(p.rest):
		return p.text()
	}
	return p.number()
}

const digits = `\d(?:_?\d)*`

var (
	pythonString = regexp.MustCompile(`(?s)^([rR][bB]?|[bB][rR]?|[uU])?(?:"""((?:[^\\]|\\.)*?)"""|'''((?:[^\\]|\\.)*?)'''|"((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)')`)
	pythonFloat  = regexp.MustCompile(`^(?:(?:` + digits + `\.(?:` + digits + `)?|\.` + digits + `)(?:[eE][-+]?` + digits + `)?|` + digits + `[eE][-+]?` + digits + `)`)
	pythonInt    = regexp.MustCompile(`^(?i:0x(?:_?[\da-f])+|0o(?:_?[0-7])+|0b(?:_?[01])+|[1-9](?:_?\d)*|0(?:_?0)*)`)
	pythonEscape = regexp.MustCompile(`\\(?:[\\'"abfnrtv\n]|[0-7]{1,3}|x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|[xuUN])`)
)

// text reads adjacent strings, which Python joins.
func (p *literalParser) text() Value {
	var joined strings.Builder
	for match := pythonString.FindStringSubmatch(p.rest); match != nil; match = pythonString.FindStringSubmatch(p.rest) {
		body := strings.Join(match[2:], "")
		if !strings.ContainsAny(match[1], "rR") {
			var ok bool
			body, ok = Unescape(body)
			if !ok {
				return p.fail()
			}
		}
		joined.WriteString(body)
		p.rest = p.rest[len(match[0]):]
		p.skipSpace()
	}
	return joined.String()
}

// Unescape replaces the backslash escapes of a Python string, and reports whether they were all well formed.
func Unescape(text string) (string, bool) {
	ok := true
	text = pythonEscape.ReplaceAllStringFunc(text, func(escape string) string {
		switch c := escape[1]; {
		case c == '\n':
			return ""
		case c == '\'' || c == '"':
			return escape[1:]
		case c >= '0' && c <= '7':
			code, _ := strconv.ParseInt(escape[1:], 8, 32)
			return string(rune(code))
		}
		char, _, _, err := strconv.UnquoteChar(escape, 0)
		if err != nil {
			ok = false
			return escape
		}
		return string(char)
	})
	return text, ok
}

func (p *literalParser) number() Value {
	sign := ""
	if p.take("-") {
		sign = "-"
	} else {
		p.take("+")
	}
	p.skipSpace()
	if text := pythonFloat.FindString(p.rest); text != "" {
		p.rest = p.rest[len(text):]
		f, _ := strconv.ParseFloat(sign+strings.ReplaceAll(text, "_", ""), 64) // out of range is infinity
		return Float(f)
	}
	text := pythonInt.FindString(p.rest)
	if len(text) > maxNumberLength {
		return p.fail()
	}
	p.rest = p.rest[len(text):]
	n, ok := new(big.Int).SetString(sign+text, 0)
	if !ok {
		return p.fail()
	}
	return json.Number(n.String())
}
