package jinja

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

const space = " \t\r\n"

var (
	tagOpening = regexp.MustCompile(`\{[{%#]-?`)
	tokenForm  = regexp.MustCompile(`(?s)^(-?\}\}|[=!]=|[A-Za-z_]\w*|\d+(\.\d+)?|"[^"]*"|'[^']*'|.)`)
	nameForm   = regexp.MustCompile(`^[A-Za-z_]`)
)

// parser descends by Jinja's precedence. After its first error it sees only the end of the text.
type parser struct {
	token, rest string
	length      int // of the whole template
	tokens      int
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
		p.fail("the template has no closing }}")
	}
	p.fail("the template is outside the supported subset at character %d", p.length-len(p.rest)-len(p.token)+1)
}

func isQuoted(token string) bool { return len(token) > 1 && (token[0] == '"' || token[0] == '\'') }

// advance returns the current token and reads the next.
func (p *parser) advance() string {
	taken := p.token
	p.rest = strings.TrimLeft(p.rest, space)
	p.token = tokenForm.FindString(p.rest)
	p.rest = p.rest[len(p.token):]
	if p.tokens++; p.tokens > maxTokens {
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

func (p *parser) conditional() expression {
	then := p.or()
	if !p.take("if") {
		return then
	}
	condition, otherwise := p.or(), constant("")
	if p.take("else") {
		otherwise = p.conditional()
	}
	return func(env Env) (data.Value, error) {
		holds, err := condition(env)
		if err != nil {
			return nil, err
		}
		if data.Truthy(holds) {
			return then(env)
		}
		return otherwise(env)
	}
}

func (p *parser) or() expression  { return p.logical("or", true, p.and) }
func (p *parser) and() expression { return p.logical("and", false, p.not) }

// logical reads an operator that stops at the first operand whose truth is decisive.
func (p *parser) logical(operator string, decisive bool, operand func() expression) expression {
	left := operand()
	if !p.take(operator) {
		return left
	}
	right := p.logical(operator, decisive, operand)
	return func(env Env) (data.Value, error) {
		if v, err := left(env); err != nil || data.Truthy(v) == decisive {
			return v, err
		}
		return right(env)
	}
}

func (p *parser) not() expression {
	if p.take("not") {
		return negated(p.not())
	}
	left := p.sum()
	switch {
	case p.take("=="):
		return apply(equal, left, p.sum())
	case p.take("!="):
		return negated(apply(equal, left, p.sum()))
	case p.take("in"):
		return contains(left, p.sum())
	case p.take("not"):
		p.expect("in")
		return negated(contains(left, p.sum()))
	}
	return left
}

func (p *parser) sum() expression {
	left := p.concatenation()
	for p.take("+") {
		left = apply(add, left, p.concatenation())
	}
	return left
}

func (p *parser) concatenation() expression {
	left := p.filtered()
	for p.take("~") {
		left = apply(func(args []data.Value) (data.Value, error) { return join(args, "") }, left, p.filtered())
	}
	return left
}

func (p *parser) filtered() expression {
	subject := p.indexed()
	for {
		switch {
		case p.take("|"):
			subject = p.filter(subject)
		case p.take("is"):
			subject = p.test(subject)
		default:
			return subject
		}
	}
}

func (p *parser) filter(subject expression) expression {
	name := p.name()
	for p.take(".") {
		name += "." + p.name()
	}
	name = strings.TrimPrefix(name, "ansible.builtin.")
	var args []expression
	if p.take("(") {
		args = p.items(")")
	}
	if (name == "default" || name == "d") && len(args) <= 2 {
		return withDefault(subject, args)
	}
	f, known := filters()[name]
	if !known {
		p.fail("the filter %.40q is not supported", name)
	} else if len(args) < f.fewestArgs || len(args) > f.mostArgs {
		p.fail("the filter %q is not supported with %d arguments", name, len(args))
	}
	return apply(f.run, append([]expression{subject}, args...)...)
}

func (p *parser) test(subject expression) expression {
	wanted := !p.take("not")
	switch name := p.name(); name {
	case "defined":
	case "undefined":
		wanted = !wanted
	default:
		p.fail("the test %.40q is not supported", name)
	}
	return func(env Env) (data.Value, error) {
		_, err := subject(env)
		if err != nil && !isUndefined(err) {
			return nil, err
		}
		return (err == nil) == wanted, nil
	}
}

func (p *parser) indexed() expression {
	subject := p.primary()
	for {
		switch {
		case p.take("["):
			subject = index(subject, p.conditional())
			p.expect("]")
		case p.take("."):
			if nameForm.MatchString(p.token) {
				subject = index(subject, constant(p.advance()))
			} else {
				subject = index(subject, p.number(""))
			}
		default:
			return subject
		}
	}
}

func (p *parser) items(closing string) []expression {
	var items []expression
	for p.err == nil && !p.take(closing) {
		if items = append(items, p.conditional()); !p.take(",") {
			p.expect(closing)
			break
		}
	}
	return items
}

func (p *parser) number(sign string) expression {
	number := data.Literal(sign + p.token)
	if data.Kind(number) != data.Kind(data.Int(0)) {
		p.unexpected()
	}
	p.advance()
	return constant(number)
}

func (p *parser) primary() expression {
	switch {
	case isQuoted(p.token): // Ansible keeps the backslashes in a template's strings
		return constant(data.Unquote(p.advance()))
	case p.take("true"), p.take("True"):
		return constant(true)
	case p.take("false"), p.take("False"):
		return constant(false)
	case p.take("none"), p.take("None"):
		return constant(nil)
	case p.take("("):
		inner := p.conditional()
		p.expect(")")
		return inner
	case p.take("["):
		return apply(func(items []data.Value) (data.Value, error) { return items, nil }, p.items("]")...)
	case p.take("-"):
		return p.number("-")
	case p.take("lookup"):
		return p.lookup()
	case !nameForm.MatchString(p.token):
		return p.number("")
	}
	name := p.advance()
	if p.token == "(" {
		p.fail("the function %.40q is not supported", name)
	}
	return func(env Env) (data.Value, error) { return env.Variables(name) }
}

func (p *parser) lookup() expression {
	p.expect("(")
	plugin := p.advance()
	if !isQuoted(plugin) || strings.TrimPrefix(data.Unquote(plugin), "ansible.builtin.") != "env" {
		p.fail("lookup(%.40s) is not supported, only lookup('env', NAME)", plugin)
	}
	p.expect(",")
	args := []expression{p.conditional(), constant("")}
	if p.take(",") {
		p.expect("default")
		p.expect("=")
		args[1] = p.conditional()
	}
	p.expect(")")
	return func(env Env) (data.Value, error) {
		return apply(func(args []data.Value) (data.Value, error) {
			name, err := text(args[0])
			if value := env.Getenv(name); value != "" {
				return value, err
			}
			return args[1], err
		}, args...)(env)
	}
}
