package jinja

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// text is Python's str.
func text(v data.Value) (string, error) {
	if s, ok := data.Scalar(v); ok {
		return s, nil
	}
	if data.Size(v, maxSize) > maxSize {
		return "", errTooLarge
	}
	v, err := plain(v)
	return python.spell(v), err
}

// notation is a way to write values down.
type notation struct {
	null, yes, no string
	quote         func(string) string
}

var (
	python       = notation{"None", "True", "False", pythonQuote}
	jsonNotation = notation{"null", "true", "false", jsonQuote}
)

func (n notation) spell(v data.Value) string {
	var parts []string
	switch v := v.(type) {
	case nil:
		return n.null
	case bool:
		if v {
			return n.yes
		}
		return n.no
	case string:
		return n.quote(v)
	case []data.Value:
		for _, item := range v {
			parts = append(parts, n.spell(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case *data.Map:
		for _, e := range v.Entries() {
			parts = append(parts, n.quote(e.Key)+": "+n.spell(e.Value))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return fmt.Sprint(v)
}

func pythonQuote(s string) string {
	inner := strconv.Quote(s)
	inner = strings.ReplaceAll(inner[1:len(inner)-1], `\"`, `"`)
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		return `"` + inner + `"`
	}
	return "'" + strings.ReplaceAll(inner, "'", `\'`) + "'"
}

// jsonQuote writes ASCII only, as Python does.
func jsonQuote(s string) string {
	encoded, _ := data.JSON(s)
	var ascii strings.Builder
	for _, unit := range utf16.Encode([]rune(string(encoded))) {
		if unit > unicode.MaxASCII {
			fmt.Fprintf(&ascii, `\u%04x`, unit)
		} else {
			ascii.WriteByte(byte(unit))
		}
	}
	return ascii.String()
}

func join(values []data.Value, separator string) (string, error) {
	var joined strings.Builder
	for i, v := range values {
		s, err := text(v)
		if err != nil {
			return "", err
		}
		if i > 0 {
			joined.WriteString(separator)
		}
		joined.WriteString(s)
		if joined.Len() > maxSize {
			return "", errTooLarge
		}
	}
	return joined.String(), nil
}

var (
	percentField = regexp.MustCompile(`%(?:\((\w+)\))?([-+0 #]*\d{0,3}(?:\.\d{1,2})?)(.?)`)
	braceField   = regexp.MustCompile(`\{\{|\}\}|\{(\w*)(?::(0?\d{0,3}(?:\.\d{1,2})?)([sdfxXo]?))?\}|[{}]`)
)

// substitute replaces each match by what fill makes of its groups.
func (c *call) substitute(form *regexp.Regexp, s string, fill func(groups []string) string) string {
	size := len(s)
	return form.ReplaceAllStringFunc(s, func(match string) string {
		if size > maxSize {
			c.check(errTooLarge)
			return ""
		}
		filled := fill(form.FindStringSubmatch(match))
		size += len(filled)
		return filled
	})
}

func (c *call) field(v data.Value, flags, verb string) string {
	n, isNumber := numeric(v)
	switch {
	case verb == "s":
		return fmt.Sprintf("%"+strings.TrimLeft(flags, "0+ #")+"s", c.textOf(v))
	case !strings.ContainsAny(verb, "difxXo"):
		c.unsupported("this field of a format")
	case !isNumber:
		c.misuse("the template formats %s as a number", kind(v))
	case verb == "f":
		return fmt.Sprintf("%"+flags+verb, n)
	default:
		return fmt.Sprintf("%"+flags+strings.Replace(verb, "i", "d", 1), int(n))
	}
	return ""
}

// percentFormat is Python's "%" on text. A list stands for a tuple.
func (c *call) percentFormat(format string, operand data.Value) string {
	args, isTuple := operand.([]data.Value)
	if !isTuple {
		args = []data.Value{operand}
	}
	next := 0
	result := c.substitute(percentField, format, func(groups []string) string {
		switch {
		case groups[0] == "%%":
			return "%"
		case groups[1] != "":
			next = len(args)
			return c.field(c.must(itemOf(operand, groups[1])), groups[2], groups[3])
		}
		next++
		if next > len(args) {
			return ""
		}
		return c.field(args[next-1], groups[2], groups[3])
	})
	if next != len(args) {
		c.check(fmt.Errorf("a format with %d fields is given %d values", next, len(args)))
	}
	return result
}

// braceFormat is Python's str.format.
func braceFormat(c *call) data.Value {
	next := 0
	return c.substitute(braceField, c.text(0), func(groups []string) string {
		name, flags, verb := groups[1], groups[2], groups[3]
		if groups[0] == "{{" || groups[0] == "}}" {
			return groups[0][:1]
		}
		if len(groups[0]) == 1 || verb == "" && strings.Contains(flags, ".") {
			return c.field(nil, "", "")
		}
		if name == "" {
			name = strconv.Itoa(next)
			next++
		}
		v, isKeyword := c.keywords.Get(name)
		if !isKeyword {
			v = c.must(itemOf(c.rest, data.Literal(name)))
		}
		if _, isWhole := whole(v); isWhole && flags != "" {
			verb = cmp.Or(verb, "d")
		}
		verb = cmp.Or(verb, "s")
		if verb == "s" {
			flags = "-" + flags
		}
		return c.field(v, flags, verb)
	})
}

func onText(f func(string) string) function {
	return function{params: "value", run: func(c *call) data.Value { return f(c.text(0)) }}
}

// trimmer keeps the characters in a set, since strings.Trim searches them anew for each one that it takes off.
func trimmer(trim func(string, func(rune) bool) string) function {
	return function{params: "value chars=None", run: func(c *call) data.Value {
		characters := space + "\v\f"
		if c.args[1] != nil {
			characters = c.text(1)
		}
		unwanted := map[rune]bool{}
		for _, character := range characters {
			unwanted[character] = true
		}
		return trim(c.text(0), func(character rune) bool { return unwanted[character] })
	}}
}

func capitalize(s string) string {
	letters := []rune(strings.ToLower(s))
	for i := range letters[:min(1, len(letters))] {
		letters[i] = unicode.ToTitle(letters[i])
	}
	return string(letters)
}

func replace(c *call) data.Value {
	subject, old, replacement := c.text(0), c.text(1), c.text(2)
	if len(subject)+strings.Count(subject, old)*(len(replacement)-len(old)) > maxSize {
		return c.must(nil, errTooLarge)
	}
	return strings.Replace(subject, old, replacement, c.whole(3))
}

var spaces = regexp.MustCompile(`\s+`)

func split(subject string, separator *string, most int) []string {
	parts := most + 1
	if most < 0 {
		parts = -1
	}
	if separator != nil {
		return strings.SplitN(subject, *separator, parts)
	}
	return slices.DeleteFunc(spaces.Split(strings.TrimLeft(subject, space), parts), func(s string) bool { return s == "" })
}

func reversed(s string) string {
	letters := []rune(s)
	slices.Reverse(letters)
	return string(letters)
}

// splitter makes split, or rsplit, which is split in a mirror.
func splitter(fromRight bool) function {
	view := func(s string) string { return s }
	if fromRight {
		view = reversed
	}
	return function{params: "value sep=None maxsplit=-1", run: func(c *call) data.Value {
		var separator *string
		if c.args[1] != nil {
			separator = new(view(c.text(1)))
		}
		parts := lists.Map(split(view(c.text(0)), separator, c.whole(2)), func(s string) data.Value { return view(s) })
		if fromRight {
			slices.Reverse(parts)
		}
		return parts
	}}
}

// hasAffix makes startswith and endswith, which take one text or several.
func hasAffix(has func(s, affix string) bool) function {
	return function{params: "value affix", run: func(c *call) data.Value {
		return slices.ContainsFunc(oneOrMany(c.args[1]), func(affix data.Value) bool { return has(c.text(0), c.textOf(affix)) })
	}}
}

var shellSafe = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellQuote(c *call) data.Value {
	if c.args[0] == nil {
		return "''"
	}
	if shellSafe.MatchString(c.text(0)) {
		return c.text(0)
	}
	return "'" + strings.ReplaceAll(c.text(0), "'", `'"'"'`) + "'"
}
