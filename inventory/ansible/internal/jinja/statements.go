package jinja

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// statement is a parsed piece of a template, which adds to the frame's output.
type statement func(frame) error

var (
	tagOpening = regexp.MustCompile(`\{[{%#][-+]?`)
	rawEnd     = regexp.MustCompile(`\s*\{%-\s*endraw\s*(?:-%\}\s*|%\}\n?)|\{%\s*endraw\s*(?:-%\}\s*|%\}\n?)`)
)

func parse(template string) (statement, error) {
	p := &parser{rest: template, length: len(template)}
	body, _ := p.block()
	return body, p.err
}

// block reads up to a statement that starts with one of the words, and returns that word. With none, it reads all.
func (p *parser) block(ends ...string) (body statement, end string) {
	var parts []statement
	for p.rest != "" && end == "" {
		text, opening := p.textUpToTag()
		if text != "" {
			parts = append(parts, output(constant(literalText(text))))
		}
		p.inStatement = opening == "{%"
		if opening == "{{" || p.inStatement {
			p.advance()
		}
		switch {
		case opening == "{#":
			comment, rest, closed := strings.Cut(p.rest, "#}")
			p.rest = rest
			if !closed {
				p.fail("a comment has no closing #}")
			}
			p.trimAfter(comment + "#}")
		case opening == "{{":
			parts = append(parts, output(p.tuple()))
			p.closeTag("}}")
		case p.inStatement && slices.Contains(ends, p.token):
			end = p.advance()
		case p.inStatement:
			parts = append(parts, p.statement())
		}
	}
	if end == "" && len(ends) > 0 {
		p.fail("the template has no {%% %s %%}", ends[0])
	}
	return func(f frame) error {
		for _, part := range parts {
			if err := part(f); err != nil {
				return err
			}
		}
		return nil
	}, end
}

// textUpToTag consumes plain text and the opening of the next tag, if there is one.
func (p *parser) textUpToTag() (text, opening string) {
	found := tagOpening.FindStringIndex(p.rest)
	if found == nil {
		text, p.rest = p.rest, ""
		return text, ""
	}
	text = p.rest[:found[0]]
	opening = p.rest[found[0]:found[1]]
	p.rest = p.rest[found[1]:]
	if strings.HasSuffix(opening, "-") {
		text = strings.TrimRight(text, space)
	}
	return text, opening[:2]
}

func (p *parser) closeTag(closing string) {
	if !strings.HasSuffix(p.token, closing) || isQuoted(p.token) {
		p.unexpected()
	}
	p.trimAfter(p.token)
}

// trimAfter drops the white space after a tag that ends in a dash, and one newline after any other but {{ }}.
func (p *parser) trimAfter(tag string) {
	tag = strings.TrimSuffix(tag, "}")
	if strings.HasSuffix(tag[:max(0, len(tag)-1)], "-") {
		p.rest = strings.TrimLeft(p.rest, space)
	} else if tag != "}" && tag != "+%" {
		p.rest = strings.TrimPrefix(p.rest, "\n")
	}
}

func output(e expression) statement {
	return func(f frame) error {
		v, err := e(f)
		if err != nil {
			return err
		}
		*f.output = append(*f.output, v)
		if len(*f.output) > maxSize {
			return errTooLarge
		}
		return nil
	}
}

func (p *parser) statement() statement {
	switch {
	case p.take("if"):
		return p.ifStatement()
	case p.take("for"):
		return p.forStatement()
	case p.take("set"):
		names := p.names()
		p.expect("=")
		value := p.tuple()
		p.closeTag("%}")
		return func(f frame) error {
			v, err := value(f)
			if isUndefined(err) {
				v = deferred{err}
			} else if err != nil {
				return err
			}
			return f.assign(names, v)
		}
	case p.take("raw"):
		p.closeTag("%}")
		if found := rawEnd.FindStringIndex(p.rest); found != nil {
			text := p.rest[:found[0]]
			p.rest = p.rest[found[1]:]
			return output(constant(text))
		}
		p.fail("the template has no {%% endraw %%}")
	}
	p.fail("the statement before character %d is not supported, only if, for, set and raw", p.length-len(p.rest)+1)
	return nil
}

// otherwise reads the else part of a statement, if it has one, and the end.
func (p *parser) otherwise(end, closing string) statement {
	body := func(frame) error { return nil }
	if end == "else" {
		p.closeTag("%}")
		body, _ = p.block(closing)
	}
	p.closeTag("%}")
	return body
}

func (p *parser) ifStatement() statement {
	condition := p.conditional()
	p.closeTag("%}")
	then, end := p.block("endif", "elif", "else")
	var otherwise statement
	if end == "elif" {
		otherwise = p.ifStatement()
	} else {
		otherwise = p.otherwise(end, "endif")
	}
	return func(f frame) error {
		switch holds, err := condition(f); {
		case err != nil:
			return err
		case data.Truthy(holds):
			return then(f)
		}
		return otherwise(f)
	}
}

func (p *parser) names() []string {
	names := []string{p.name()}
	for p.take(",") {
		names = append(names, p.name())
	}
	return names
}

func (f frame) assign(names []string, v data.Value) error {
	values, _ := v.([]data.Value)
	if len(names) == 1 {
		values = []data.Value{v}
	}
	if len(values) != len(names) {
		return misused("the template unpacks %s into %d names", kind(v), len(names))
	}
	for i, name := range names {
		f.locals[name] = values[i]
	}
	return nil
}

func (p *parser) forStatement() statement {
	names := p.names()
	p.expect("in")
	source, wanted := apply(filters["list"].run, p.or()), constant(true)
	if p.take("if") {
		wanted = p.conditional()
	}
	p.closeTag("%}")
	body, end := p.block("endfor", "else")
	otherwise := p.otherwise(end, "endfor")
	return func(f frame) error {
		items, err := source(f)
		if err != nil {
			return err
		}
		var turns []frame
		for _, item := range items.([]data.Value) {
			turn := f
			turn.locals = maps.Clone(f.locals)
			if err := turn.assign(names, item); err != nil {
				return err
			}
			if keep, err := wanted(turn); err != nil {
				return err
			} else if data.Truthy(keep) {
				turns = append(turns, turn)
			}
		}
		if len(turns) == 0 {
			return otherwise(f)
		}
		for i, turn := range turns {
			turn.locals["loop"] = mapOf("index", data.Int(i+1), "index0", data.Int(i), "first", i == 0, "last", i == len(turns)-1,
				"length", data.Int(len(turns)))
			if err := f.Meter.spend(turn.locals["loop"]); err != nil {
				return err
			}
			if err := body(turn); err != nil {
				return err
			}
		}
		return nil
	}
}
