package jinja

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// function is an operator or a filter, applied to evaluated arguments.
type function func(args []data.Value) (data.Value, error)

func apply(f function, args ...expression) expression {
	return func(env Env) (data.Value, error) {
		values, err := evaluateAll(env, args)
		if err != nil {
			return nil, err
		}
		return f(values)
	}
}

func negated(e expression) expression {
	return apply(func(args []data.Value) (data.Value, error) { return !data.Truthy(args[0]), nil }, e)
}

func text(v data.Value) (string, error) {
	if v == nil {
		return "None", nil
	}
	if s, ok := data.Scalar(v); ok {
		return s, nil
	}
	return "", fmt.Errorf("the template uses %s as text", data.Kind(v))
}

func join(values []data.Value, separator string) (data.Value, error) {
	var joined strings.Builder
	for i, v := range values {
		s, err := text(v)
		if err != nil {
			return nil, err
		}
		if i > 0 {
			joined.WriteString(separator)
		}
		if joined.WriteString(s); joined.Len() > maxSize {
			return nil, errTooLarge
		}
	}
	return joined.String(), nil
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

// numeric follows Python, where True is 1.
func numeric(v data.Value) (float64, bool) {
	switch v {
	case true:
		return 1, true
	case false:
		return 0, true
	}
	number, _ := v.(json.Number)
	f, err := number.Float64()
	return f, err == nil
}

func whole(v data.Value) (int, bool) {
	number, _ := v.(json.Number)
	n, err := number.Int64()
	return int(n), err == nil && n < 1<<53 && n > -1<<53
}

func equal(args []data.Value) (data.Value, error) { return same(args[0], args[1]), nil }

func add(args []data.Value) (data.Value, error) {
	switch left := args[0].(type) {
	case string:
		if _, ok := args[1].(string); ok {
			return join(args, "")
		}
	case []data.Value:
		if right, ok := args[1].([]data.Value); ok {
			if len(left)+len(right) > maxSize {
				return nil, errTooLarge
			}
			return slices.Concat(left, right), nil
		}
	}
	left, leftIsWhole := whole(args[0])
	if right, rightIsWhole := whole(args[1]); leftIsWhole && rightIsWhole {
		return data.Int(left + right), nil
	}
	return nil, fmt.Errorf("the template adds %s to %s; + takes two texts, lists or whole numbers", data.Kind(args[1]), data.Kind(args[0]))
}

// withContainer evaluates a container, which may be an Object, and a plain value.
func withContainer(container, item expression, f func(container, item data.Value) (data.Value, error)) expression {
	return func(env Env) (data.Value, error) {
		c, err := container(env)
		if err != nil {
			return nil, err
		}
		return apply(func(args []data.Value) (data.Value, error) { return f(c, args[0]) }, item)(env)
	}
}

func index(container, key expression) expression { return withContainer(container, key, itemOf) }

func itemOf(container, key data.Value) (data.Value, error) {
	name, err := text(key)
	if err != nil {
		return nil, err
	}
	switch container := container.(type) {
	case Object:
		return container(name)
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
			return itemOf(characters(container), key)
		}
	}
	return nil, &Undefined{Name: name}
}

func characters(s string) []data.Value {
	var list []data.Value
	for _, c := range s {
		list = append(list, string(c))
	}
	return list
}

func contains(item, container expression) expression {
	return withContainer(container, item, func(container, item data.Value) (data.Value, error) {
		switch container := container.(type) {
		case []data.Value:
			return slices.ContainsFunc(container, func(each data.Value) bool { return same(each, item) }), nil
		case string:
			part, err := text(item)
			return strings.Contains(container, part), err
		case Object, *data.Map:
			_, err := itemOf(container, item)
			if isUndefined(err) {
				return false, nil
			}
			return true, err
		}
		return nil, fmt.Errorf("the template looks for something in %s", data.Kind(container))
	})
}
