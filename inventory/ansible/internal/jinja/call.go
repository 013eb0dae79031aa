package jinja

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// function is a filter, a test, a method or a global function.
type function struct {
	// params are as in Python, apart by spaces: "value old new count=-1". "*" takes the other arguments, and "**" the
	// other keywords.
	params string
	run    func(*call) data.Value
	// lenient says that it takes undefined values, and looks at them through call.arg or call.defined.
	lenient bool
}

// call is a function's arguments, in the order of its params. It keeps the first error, and gives zero values after it.
type call struct {
	frame
	args     []data.Value
	rest     []data.Value
	keywords *data.Map
	picked   bool // the result is a part of an argument, and cost nothing to make
	err      error
}

// apply evaluates the operands of an operator, and runs it.
func apply(run func(*call) data.Value, operands ...expression) expression {
	return func(f frame) (data.Value, error) {
		c := &call{frame: f, args: make([]data.Value, len(operands))}
		for i, operand := range operands {
			var err error
			c.args[i], err = operand(f)
			if err != nil {
				return nil, err
			}
		}
		return c.finish(run(c))
	}
}

// invoke calls a function by name. The last of its arguments have the keywords. As in Jinja, an unknown name is an
// error only where it is reached.
func invoke(sort string, table map[string]function, name string, args []expression, keywords []string) expression {
	return func(f frame) (data.Value, error) {
		values, named := make([]data.Value, len(args)), &data.Map{}
		for i, arg := range args {
			var err error
			values[i], err = arg(f)
			if err != nil {
				values[i] = deferred{err}
			}
		}
		positional := len(args) - len(keywords)
		for i, keyword := range keywords {
			named.Set(data.Entry{Key: keyword, Value: values[positional+i]})
		}
		return f.run(sort, table, name, values[:positional], named)
	}
}

func (f frame) run(sort string, table map[string]function, name string, args []data.Value, keywords *data.Map) (data.Value, error) {
	fn, known := table[strings.TrimPrefix(name, "ansible.builtin.")]
	if !known {
		return nil, fmt.Errorf("the %s %.40q is not supported; write the plain value, or override it with -e", sort, name)
	}
	c := &call{frame: f}
	if !c.bind(fn.params, args, keywords) {
		return nil, fmt.Errorf("the %s %q is not supported with these arguments; it takes: %s", sort, name, fn.params)
	}
	for _, v := range slices.Concat(args, values(keywords)) {
		if _, err := used(v); err != nil && !fn.lenient {
			return nil, err
		}
	}
	return c.finish(fn.run(c))
}

func (c *call) bind(params string, args []data.Value, keywords *data.Map) bool {
	left, takesKeywords := slices.Clone(keywords.Entries()), false
	for param := range strings.FieldsSeq(params) {
		name, fallback, optional := strings.Cut(param, "=")
		switch i := slices.IndexFunc(left, func(e data.Entry) bool { return e.Key == name }); {
		case name == "*":
			c.rest, args = args, nil
		case name == "**":
			takesKeywords = true
		case len(args) > 0:
			c.args, args = append(c.args, args[0]), args[1:]
		case i >= 0:
			c.args = append(c.args, left[i].Value)
			left = slices.Delete(left, i, i+1)
		case optional:
			c.args = append(c.args, data.Literal(fallback))
		default:
			return false
		}
	}
	c.keywords = &data.Map{}
	for _, e := range left {
		c.keywords.Set(e)
	}
	return len(args) == 0 && (takesKeywords || len(left) == 0)
}

func (c *call) finish(result data.Value) (data.Value, error) {
	result, err := used(result)
	if c.picked {
		c.check(c.Meter.check())
	} else {
		c.check(c.Meter.spend(result))
	}
	err = cmp.Or(c.err, err)
	if err != nil {
		return nil, err
	}
	return result, nil
}

func (c *call) check(err error) { c.err = cmp.Or(c.err, err) }

func (c *call) must(v data.Value, err error) data.Value {
	c.check(err)
	return v
}

// unsupported fails for something that Ansible can do.
func (c *call) unsupported(what string) data.Value {
	c.check(errors.New(what + " is not supported"))
	return nil
}

func (c *call) misuse(format string, args ...any) data.Value {
	c.check(misused(format, args...))
	return nil
}

// tolerate turns the error for an undefined value into a value, which a later filter may drop or replace.
func (c *call) tolerate(v data.Value, err error) data.Value {
	if isUndefined(err) {
		return deferred{err}
	}
	return c.must(v, err)
}

func (c *call) arg(i int) data.Value { return c.must(used(c.args[i])) }
func (c *call) holds(i int) bool     { return data.Truthy(c.arg(i)) }
func (c *call) text(i int) string    { return c.textOf(c.args[i]) }

// defined is about the first argument.
func (c *call) defined() bool {
	_, isDeferred := c.tolerate(used(c.args[0])).(deferred)
	return !isDeferred
}

func (c *call) textOf(v data.Value) string {
	s, err := text(v)
	c.check(err)
	return s
}

func (c *call) number(i int) float64 {
	n, ok := numeric(c.arg(i))
	if !ok {
		c.misuse("the template uses %s as a number", kind(c.args[i]))
	}
	return n
}

func (c *call) whole(i int) int {
	n, ok := whole(c.arg(i))
	if !ok {
		c.misuse("the template uses %s as a whole number", kind(c.args[i]))
	}
	return n
}

func (c *call) list(i int) []data.Value { return c.listOf(c.arg(i)) }

// listOf returns the items that Python would iterate over.
func (c *call) listOf(v data.Value) []data.Value {
	switch v := v.(type) {
	case []data.Value:
		return v
	case string:
		return data.Texts(strings.Split(v, ""))
	case *Object:
		return data.Texts(v.Keys())
	case *data.Map:
		return lists.Map(v.Entries(), func(e data.Entry) data.Value { return e.Key })
	}
	c.must(used(v))
	c.misuse("the template uses %s as a list", kind(v))
	return nil
}

func (c *call) mapping(v data.Value) *data.Map {
	m, isMap := c.must(used(v)).(*data.Map)
	if object, isObject := v.(*Object); isObject {
		m = &data.Map{}
		for _, key := range object.Keys() {
			m.Set(data.Entry{Key: key, Value: c.tolerate(object.Get(key))})
		}
	} else if !isMap {
		c.misuse("the template uses %s as a mapping", kind(v))
	}
	return m
}

// mapOf makes a mapping of keys and values that take turns.
func (c *call) mapOf(pairs []data.Value) *data.Map {
	m := &data.Map{}
	for pair := range slices.Chunk(pairs, 2) {
		m.Set(data.Entry{Key: c.textOf(pair[0]), Value: pair[len(pair)-1]})
	}
	return m
}

func mapOf(pairs ...data.Value) *data.Map { return new(call).mapOf(pairs) }

func values(m *data.Map) []data.Value {
	return lists.Map(m.Entries(), func(e data.Entry) data.Value { return e.Value })
}
