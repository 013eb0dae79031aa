package jinja

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

const (
	space      = " \t\r\n"
	bareTokens = `-?\}\}|[-+]?%\}|[=!<>]=|//|\*\*|[A-Za-z_]\w*|\d[\d_]*(\.\d+)?([eE][-+]?\d+)?|.`
)

var (
	// Ansible keeps the backslashes in the strings of {{ }}, but not in those of {% %}.
	tokenForm          = regexp.MustCompile(`(?s)^("[^"]*"|'[^']*'|` + bareTokens + `)`)
	statementTokenForm = regexp.MustCompile(`(?s)^("([^"\\]|\\.)*"|'([^'\\]|\\.)*'|` + bareTokens + `)`)
	nameForm           = regexp.MustCompile(`^[A-Za-z_]`)
	keywordForm        = regexp.MustCompile(`^\s*=[^=]`)
)

// parser descends by Jinja's precedence. After its first error it sees only the end of the text.
type parser struct {
	token, rest string
	length      int // of the whole template
	tokens      int
	braces      int // the mappings that are open, in which }} ends no tag
	inStatement bool
	err         error
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
	p.token, p.rest = "", ""
}

// unexpected does not show the token: the "template" may be a password with braces in it.
func (p *parser) unexpected() {
	if p.token == "" {
		p.fail("the template has no closing }} or %%}")
	}
	p.fail("the template is outside the supported subset at character %d", p.length-len(p.rest)-len(p.token)+1)
}

func isQuoted(token string) bool { return len(token) > 1 && (token[0] == '"' || token[0] == '\'') }

// advance returns the current token and reads the next.
func (p *parser) advance() string {
	taken, form := p.token, tokenForm
	if p.inStatement {
		form = statementTokenForm
	}
	p.rest = strings.TrimLeft(p.rest, space)
	p.token = form.FindString(p.rest)
	switch {
	case p.token == "{":
		p.braces++
	case p.braces > 0 && strings.HasPrefix(p.token, "}"):
		p.token = "}"
		p.braces--
	case taken == "." && !isQuoted(p.token): // a.0.1 holds no fraction
		p.token, _, _ = strings.Cut(p.token, ".")
	}
	p.rest = p.rest[len(p.token):]
	p.tokens++
	if p.tokens > maxTokens {
		p.fail("the template has more than %d parts", maxTokens)
	}
	return taken
}

func (p *parser) take(token string) bool {
	if p.token != token {
		return false
	}
	p.advance()
	return true
}

func (p *parser) expect(token string) {
	if !p.take(token) {
		p.unexpected()
	}
}

func (p *parser) name() string {
	if !nameForm.MatchString(p.token) {
		p.unexpected()
	}
	return p.advance()
}

// tuple reads an expression, or several with commas between them. Tuples are lists here.
func (p *parser) tuple() expression {
	items := []expression{p.conditional()}
	if p.token != "," {
		return items[0]
	}
	for p.take(",") && p.token != ")" {
		items = append(items, p.conditional())
	}
	return apply(makeList, items...)
}

func (p *parser) conditional() expression {
	then := p.or()
	if !p.take("if") {
		return then
	}
	condition, otherwise := p.or(), constant("")
	if p.take("else") {
		otherwise = p.conditional()
	}
	return func(f frame) (data.Value, error) {
		holds, err := condition(f)
		if err != nil {
			return nil, err
		}
		if data.Truthy(holds) {
			return then(f)
		}
		return otherwise(f)
	}
}

func (p *parser) or() expression  { return p.logical("or", true, p.and) }
func (p *parser) and() expression { return p.logical("and", false, p.not) }

func (p *parser) logical(operator string, decisive bool, operand func() expression) expression {
	left := operand()
	for p.take(operator) {
		left = either(left, operand(), decisive)
	}
	return left
}

// either stops at the left operand if its truth is the decisive one.
func either(left, right expression, decisive bool) expression {
	return func(f frame) (data.Value, error) {
		if v, err := left(f); err != nil || data.Truthy(v) == decisive {
			return v, err
		}
		return right(f)
	}
}

func negated(e expression) expression {
	return apply(func(c *call) data.Value { return !c.holds(0) }, e)
}

func (p *parser) not() expression {
	if p.take("not") {
		return negated(p.not())
	}
	left := p.binary(0)
	result := left
	for first := true; slices.Contains([]string{"==", "!=", "<", "<=", ">", ">=", "in", "not"}, p.token); first = false {
		negate := p.take("not")
		if negate && p.token != "in" {
			p.unexpected()
		}
		compare, right := tests[p.advance()].run, p.binary(0)
		link := apply(compare, left, right)
		if negate {
			link = negated(link)
		}
		if !first { // a < b < c
			link = either(result, link, false)
		}
		result, left = link, right
	}
	return result
}

// binaryOperators are ordered from the loosest to the tightest.
var binaryOperators = [][]string{{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}

func (p *parser) binary(level int) expression {
	if level == len(binaryOperators) {
		return p.filtered(p.signed())
	}
	left := p.binary(level + 1)
	for slices.Contains(binaryOperators[level], p.token) {
		left = apply(operator(p.advance()), left, p.binary(level+1))
	}
	return left
}

func (p *parser) signed() expression {
	if p.token == "-" || p.token == "+" {
		return apply(operator(p.advance()), constant(data.Int(0)), p.signed())
	}
	return p.postfix(p.primary())
}

func (p *parser) filtered(subject expression) expression {
	for {
		switch {
		case p.take("|"):
			subject = p.call("filter", filters, p.dottedName(), subject)
		case p.take("is"):
			negate, name := p.take("not"), p.dottedName()
			args := []expression{subject}
			if p.startsBareArgument() { // x is in list
				args = append(args, p.postfix(p.primary()))
			}
			subject = p.call("test", tests, name, args...)
			if negate {
				subject = negated(subject)
			}
		default:
			return subject
		}
	}
}

func (p *parser) startsBareArgument() bool {
	if nameForm.MatchString(p.token) {
		return !slices.Contains([]string{"and", "or", "if", "else", "is"}, p.token)
	}
	return p.token != "" && strings.ContainsAny(p.token[:1], `"'[{0123456789`)
}

func (p *parser) dottedName() string {
	name := p.name()
	for p.take(".") {
		name += "." + p.name()
	}
	return name
}

// call reads the arguments, if there are any, of the function that a table has under a name.
func (p *parser) call(sort string, table map[string]function, name string, args ...expression) expression {
	var keywords []string
	if p.take("(") {
		p.items(")", func() {
			if keywordForm.MatchString(p.rest) {
				keywords = append(keywords, p.name())
				p.expect("=")
			} else if keywords != nil {
				p.unexpected()
			}
			args = append(args, p.conditional())
		})
	}
	return invoke(sort, table, name, args, keywords)
}

func (p *parser) postfix(subject expression) expression {
	for {
		switch {
		case p.take("["):
			subject = p.subscript(subject)
		case !p.take("."):
			return subject
		case !nameForm.MatchString(p.token):
			subject = apply(item, subject, p.number())
		default:
			if name := p.advance(); p.token == "(" {
				subject = p.call("method", methods, name, subject)
			} else {
				subject = apply(item, subject, constant(name))
			}
		}
	}
}

func (p *parser) subscript(subject expression) expression {
	args := []expression{subject, constant(nil), constant(nil), constant(nil)}
	colons := 0
	for ; ; colons++ {
		if p.token != ":" && (p.token != "]" || colons == 0) {
			args[1+colons] = p.conditional()
		}
		if colons == 2 || !p.take(":") {
			break
		}
	}
	p.expect("]")
	if colons == 0 {
		return apply(item, args[:2]...)
	}
	return apply(slice, args...)
}

func (p *parser) items(closing string, read func()) {
	for p.err == nil && !p.take(closing) {
		read()
		if !p.take(",") {
			p.expect(closing)
			break
		}
	}
}

func (p *parser) number() expression {
	number := data.Literal(p.token)
	if data.Kind(number) != data.Kind(data.Int(0)) {
		p.unexpected()
	}
	p.advance()
	return constant(number)
}

func (p *parser) primary() expression {
	var items []expression
	switch {
	case isQuoted(p.token):
		var joined string
		for isQuoted(p.token) {
			joined += data.Unquote(p.advance())
		}
		if p.inStatement {
			joined, _ = data.Unescape(joined) // a malformed escape stays as it is
		}
		return constant(joined)
	case p.take("true"), p.take("True"):
		return constant(true)
	case p.take("false"), p.take("False"):
		return constant(false)
	case p.take("none"), p.take("None"):
		return constant(nil)
	case p.take("("):
		inner := p.tuple()
		p.expect(")")
		return inner
	case p.take("["):
		p.items("]", func() { items = append(items, p.conditional()) })
		return apply(makeList, items...)
	case p.take("{"):
		p.items("}", func() {
			key := p.conditional()
			p.expect(":")
			items = append(items, key, p.conditional())
		})
		return apply(func(c *call) data.Value { return c.mapOf(c.args) }, items...)
	case !nameForm.MatchString(p.token):
		return p.number()
	}
	name := p.advance()
	if p.token == "(" {
		return p.call("function", functions, name)
	}
	return func(f frame) (data.Value, error) { return f.variable(name) }
}
