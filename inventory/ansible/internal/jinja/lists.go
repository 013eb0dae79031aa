package jinja

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

func oneOrMany(v data.Value) []data.Value {
	if list, isList := v.([]data.Value); isList {
		return list
	}
	return []data.Value{v}
}

func keep(list []data.Value, wanted func(data.Value) bool) []data.Value {
	return slices.DeleteFunc(append([]data.Value{}, list...), func(v data.Value) bool { return !wanted(v) })
}

// sortKey is what Jinja compares an item by.
func (c *call) sortKey(v, attribute data.Value, caseSensitive bool) data.Value {
	v = c.attribute(v, attribute)
	if s, isText := v.(string); isText && !caseSensitive {
		return strings.ToLower(s)
	}
	return v
}

func (c *call) sorted(list []data.Value, reverse, caseSensitive bool, attribute data.Value) []data.Value {
	list = append([]data.Value{}, list...)
	slices.SortStableFunc(list, func(a, b data.Value) int {
		if reverse {
			a, b = b, a
		}
		return c.order(c.sortKey(a, attribute, caseSensitive), c.sortKey(b, attribute, caseSensitive))
	})
	return list
}

func extreme(greatest bool) function {
	return function{params: "value case_sensitive=False attribute=None", run: func(c *call) data.Value {
		return c.must(itemOf(c.sorted(c.list(0), greatest, c.holds(1), c.args[2]), data.Int(0)))
	}}
}

func (c *call) identity(v data.Value) string { return python.spell(c.must(plain(v))) }

func (c *call) unique(list []data.Value, caseSensitive bool, attribute data.Value) []data.Value {
	seen := map[string]bool{}
	return keep(list, func(v data.Value) bool {
		key := c.identity(c.sortKey(v, attribute, caseSensitive))
		repeated := seen[key]
		seen[key] = true
		return !repeated
	})
}

// sharing returns the distinct items of a that are in b, or those that are not.
func (c *call) sharing(a, b []data.Value, shared bool) []data.Value {
	inB := map[string]bool{}
	for _, v := range b {
		inB[c.identity(v)] = true
	}
	return c.unique(keep(a, func(v data.Value) bool { return inB[c.identity(v)] == shared }), true, nil)
}

func sum(c *call) data.Value {
	total := c.args[2]
	for _, v := range c.list(0) {
		total = c.operate("+", total, c.must(used(c.attribute(v, c.args[1]))))
		c.check(c.Meter.spend(total))
		if c.err != nil {
			break
		}
	}
	return total
}

func flatten(list []data.Value, levels int, skipNulls bool) []data.Value {
	flat := []data.Value{}
	for _, v := range list {
		if inner, isList := v.([]data.Value); isList && levels != 0 {
			flat = append(flat, flatten(inner, levels-1, skipNulls)...)
		} else if !skipNulls || v != nil && v != "None" && v != "null" {
			flat = append(flat, v)
		}
	}
	return flat
}

func zip(c *call) data.Value {
	a, b := c.list(0), c.list(1)
	pairs := []data.Value{}
	for i := range min(len(a), len(b)) {
		pairs = append(pairs, []data.Value{a[i], b[i]})
	}
	return pairs
}

// through runs the filter or test that the first of args names on a value, with the other args.
func (c *call) through(sort string, table map[string]function, v data.Value, args []data.Value) data.Value {
	if c.err != nil {
		return nil
	}
	return c.tolerate(c.run(sort, table, c.textOf(args[0]), append([]data.Value{v}, args[1:]...), c.keywords))
}

func mapItems(c *call) data.Value {
	attribute, _ := c.keywords.Get("attribute")
	fallback, _ := c.keywords.Get("default")
	return lists.Map(c.list(0), func(v data.Value) data.Value {
		if len(c.rest) > 0 {
			return c.through("filter", filters, v, c.rest)
		}
		v = c.attribute(v, attribute)
		if _, absent := v.(deferred); absent && fallback != nil {
			return fallback
		}
		return v
	})
}

// selector makes select and reject, and with an attribute among the params, selectattr and rejectattr.
func selector(params string, wanted bool) function {
	return function{params: params, run: func(c *call) data.Value {
		return keep(c.list(0), func(v data.Value) bool {
			if len(c.args) > 1 {
				v = c.attribute(v, c.args[1])
			}
			if len(c.rest) > 0 {
				v = c.through("test", tests, v, c.rest)
			}
			return data.Truthy(c.must(used(v))) == wanted
		})
	}}
}

func extract(c *call) data.Value {
	v := c.must(itemOf(c.args[1], c.args[0]))
	if c.args[2] != nil {
		for _, key := range oneOrMany(c.args[2]) {
			v = c.must(itemOf(v, key))
		}
	}
	return v
}

func combine(c *call) data.Value {
	merged := &data.Map{}
	for _, v := range flatten(c.rest, 1, true) {
		merged = c.merge(merged, c.mapping(v))
	}
	return merged
}

// merge takes combine's arguments: recursive, and list_merge.
func (c *call) merge(base, over *data.Map) *data.Map {
	merged := data.Merge(&data.Map{}, base).(*data.Map)
	for _, e := range over.Entries() {
		old, _ := merged.Get(e.Key)
		oldList, wasList := old.([]data.Value)
		if list, isList := e.Value.([]data.Value); isList && wasList {
			e.Value = c.mergeLists(oldList, list)
		} else if kind(old) == kind(base) && kind(e.Value) == kind(base) && c.holds(0) {
			e.Value = c.merge(c.mapping(old), c.mapping(e.Value))
		}
		merged.Set(e)
	}
	return merged
}

func (c *call) mergeLists(old, list []data.Value) data.Value {
	how, dropRepeats := strings.CutSuffix(c.text(1), "_rp")
	if dropRepeats {
		old = keep(old, func(v data.Value) bool { return !c.contains(list, v) })
	}
	switch how {
	case "replace":
		return list
	case "keep":
		return old
	case "append":
		return append(slices.Clone(old), list...)
	case "prepend":
		return append(slices.Clone(list), old...)
	}
	return c.misuse("list_merge takes replace, keep, append, prepend, append_rp or prepend_rp")
}

func dictToItems(c *call) data.Value {
	return lists.Map(c.mapping(c.args[0]).Entries(), func(e data.Entry) data.Value { return mapOf(c.text(1), e.Key, c.text(2), e.Value) })
}

func itemsToDict(c *call) data.Value {
	var pairs []data.Value
	for _, v := range c.list(0) {
		pairs = append(pairs, c.must(itemOf(v, c.args[1])), c.must(itemOf(v, c.args[2])))
	}
	return c.mapOf(pairs)
}

func makeDict(c *call) data.Value {
	base, isMap := c.args[0].(*data.Map)
	if !isMap {
		var pairs []data.Value
		for _, pair := range c.list(0) {
			pairs = append(pairs, c.must(itemOf(pair, data.Int(0))), c.must(itemOf(pair, data.Int(1))))
		}
		base = c.mapOf(pairs)
	}
	m := data.Merge(&data.Map{}, base).(*data.Map)
	for _, e := range c.keywords.Entries() {
		m.Set(e)
	}
	return m
}

func makeRange(c *call) data.Value {
	start, stop, step := 0, c.whole(0), c.whole(2)
	if c.args[1] != nil {
		start, stop = stop, c.whole(1)
	}
	if step == 0 || (stop-start)/step > maxSize {
		return c.must(nil, errTooLarge)
	}
	list := []data.Value{}
	for i := start; cmp.Compare(stop, i) == cmp.Compare(step, 0); i += step {
		list = append(list, data.Int(i))
	}
	return list
}
