package jinja

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// maxWhole bounds the whole numbers that a float64 holds exactly.
const maxWhole = 1 << 53

func kind(v data.Value) string {
	if _, isObject := v.(*Object); isObject {
		return "a mapping"
	}
	return data.Kind(v)
}

// numeric follows Python, where True is 1.
func numeric(v data.Value) (float64, bool) {
	if n, isNumber := v.(json.Number); isNumber {
		f, err := n.Float64()
		return f, err == nil
	}
	b, isBool := v.(bool)
	if b {
		return 1, true
	}
	return 0, isBool
}

func isFraction(v data.Value) bool {
	n, _ := v.(json.Number)
	return strings.ContainsAny(string(n), ".e")
}

func whole(v data.Value) (int, bool) {
	n, ok := numeric(v)
	if !ok || isFraction(v) || math.Abs(n) >= maxWhole {
		return 0, false
	}
	return int(n), true
}

func (c *call) numberOf(n float64, fraction bool) data.Value {
	if math.IsNaN(n) || math.IsInf(n, 0) || !fraction && math.Abs(n) >= maxWhole {
		c.check(errors.New("a number in the template is too large"))
		return nil
	}
	if fraction {
		return data.Float(n)
	}
	return data.Int(int(n))
}

func makeList(c *call) data.Value { return c.args }

func operator(symbol string) func(*call) data.Value {
	return func(c *call) data.Value { return c.operate(symbol, c.args[0], c.args[1]) }
}

func (c *call) operate(symbol string, a, b data.Value) data.Value {
	x, aIsNumber := numeric(a)
	y, bIsNumber := numeric(b)
	if aIsNumber && bIsNumber && symbol != "~" {
		return c.calculate(symbol, x, y, isFraction(a) || isFraction(b))
	}
	if symbol == "*" && aIsNumber {
		a, b = b, a
	}
	s, isText := a.(string)
	list, isList := a.([]data.Value)
	times, repeats := whole(b)
	repeats = repeats && symbol == "*"
	switch {
	case symbol == "~", symbol == "+" && isText && kind(b) == kind(a):
		return c.must(join([]data.Value{a, b}, ""))
	case symbol == "+" && isList && kind(b) == kind(a):
		return append(slices.Clone(list), c.listOf(b)...)
	case symbol == "%" && isText:
		return c.percentFormat(s, b)
	case repeats && float64(len(s)+len(list))*float64(times) > maxSize:
		return c.must(nil, errTooLarge)
	case repeats && isText:
		return strings.Repeat(s, max(times, 0))
	case repeats && isList:
		return slices.Repeat(list, min(max(times, 0), maxSize))
	}
	return c.misuse("the template applies %s to %s and %s", symbol, kind(a), kind(b))
}

func (c *call) calculate(symbol string, x, y float64, fraction bool) data.Value {
	switch {
	case symbol == "+":
		return c.numberOf(x+y, fraction)
	case symbol == "-":
		return c.numberOf(x-y, fraction)
	case symbol == "*":
		return c.numberOf(x*y, fraction)
	case symbol == "**":
		return c.numberOf(math.Pow(x, y), fraction || y < 0)
	case y == 0:
		return c.misuse("the template divides by zero")
	case symbol == "/":
		return c.numberOf(x/y, true)
	}
	remainder := math.Mod(x, y)
	if remainder != 0 && remainder < 0 != (y < 0) { // Python's has the divisor's sign
		remainder += y
	}
	if symbol == "%" {
		return c.numberOf(remainder, fraction)
	}
	return c.numberOf(math.Round((x-remainder)/y), fraction)
}

func same(a, b data.Value) bool {
	switch a := a.(type) {
	case []data.Value:
		list, ok := b.([]data.Value)
		return ok && slices.EqualFunc(a, list, same)
	case *data.Map:
		m, ok := b.(*data.Map)
		return ok && len(a.Entries()) == len(m.Entries()) && !slices.ContainsFunc(a.Entries(), func(e data.Entry) bool {
			other, found := m.Get(e.Key)
			return !found || !same(e.Value, other)
		})
	case json.Number, bool:
		x, _ := numeric(a)
		y, ok := numeric(b)
		return ok && x == y
	}
	return a == b
}

func (c *call) order(a, b data.Value) int {
	x, aIsNumber := numeric(c.must(used(a)))
	y, bIsNumber := numeric(c.must(used(b)))
	if aIsNumber && bIsNumber {
		return cmp.Compare(x, y)
	}
	if s, isText := a.(string); isText && kind(a) == kind(b) {
		return strings.Compare(s, c.textOf(b))
	}
	if list, isList := a.([]data.Value); isList && kind(a) == kind(b) {
		return slices.CompareFunc(list, c.listOf(b), c.order)
	}
	c.misuse("the template compares %s with %s", kind(a), kind(b))
	return 0
}

func item(c *call) data.Value {
	c.picked = true
	return c.must(itemOf(c.args[0], c.args[1]))
}

func itemOf(container, key data.Value) (data.Value, error) {
	name, err := text(key)
	if err != nil {
		return nil, err
	}
	switch container := container.(type) {
	case deferred:
		return nil, container.err
	case *Object:
		return container.Get(name)
	case *data.Map:
		if v, found := container.Get(name); found {
			return v, nil
		}
	case []data.Value:
		if i, ok := whole(key); ok && i < len(container) && i >= -len(container) {
			return container[(i+len(container))%len(container)], nil
		}
	case string:
		if _, ok := whole(key); ok {
			return itemOf(data.Texts(strings.Split(container, "")), key)
		}
	}
	return nil, &Undefined{Name: name}
}

// attribute follows a path such as "a.0.b". With no path, it returns the value itself.
func (c *call) attribute(v, path data.Value) data.Value {
	if path == nil {
		return v
	}
	for part := range strings.SplitSeq(c.textOf(path), ".") {
		var key data.Value = part
		if n, err := strconv.Atoi(part); err == nil {
			key = data.Int(n)
		}
		v = c.tolerate(itemOf(v, key))
	}
	return v
}

// slice takes a subject, a start, a stop and a step.
func slice(c *call) data.Value {
	list, step := c.list(0), 1
	if c.args[3] != nil {
		step = c.whole(3)
	}
	if step == 0 {
		return c.misuse("a slice's step cannot be 0")
	}
	low, high := 0, len(list)
	bounds := []int{low, high}
	if step < 0 {
		low, high = -1, len(list)-1
		bounds = []int{high, low}
	}
	for i := range bounds {
		if c.args[1+i] != nil {
			bounds[i] = c.whole(1 + i)
			if bounds[i] < 0 {
				bounds[i] += len(list)
			}
			bounds[i] = min(max(bounds[i], low), high)
		}
	}
	part := []data.Value{}
	for i := bounds[0]; cmp.Compare(bounds[1], i) == cmp.Compare(step, 0); i += step {
		part = append(part, list[i])
	}
	if _, isText := c.args[0].(string); isText {
		return c.must(join(part, ""))
	}
	return part
}

func (c *call) contains(container, v data.Value) bool {
	c.check(c.Meter.check()) // a caller may search one long list for each item of another
	if c.err != nil {
		return false
	}
	switch container := container.(type) {
	case string:
		return strings.Contains(container, c.textOf(v))
	case *Object, *data.Map:
		_, absent := c.tolerate(itemOf(container, v)).(deferred)
		return !absent
	}
	return slices.ContainsFunc(c.listOf(container), func(other data.Value) bool { return same(other, v) })
}
