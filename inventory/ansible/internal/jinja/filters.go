package jinja

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

type filter struct {
	run                  function // args[0] is the subject
	fewestArgs, mostArgs int
}

func filters() map[string]filter {
	return map[string]filter{
		"bool":    {run: toBool},
		"int":     {run: toInt},
		"string":  {run: onText(func(s string) string { return s })},
		"lower":   {run: onText(strings.ToLower)},
		"upper":   {run: onText(strings.ToUpper)},
		"trim":    {run: onText(strings.TrimSpace)},
		"replace": {run: replace, fewestArgs: 2, mostArgs: 2},
		"first":   {run: onList(func(list, _ []data.Value) (data.Value, error) { return itemOf(list, data.Int(0)) })},
		"last":    {run: onList(func(list, _ []data.Value) (data.Value, error) { return itemOf(list, data.Int(-1)) })},
		"length":  {run: onList(func(list, _ []data.Value) (data.Value, error) { return data.Int(len(list)), nil })},
		"join":    {run: onList(joinWith), mostArgs: 1},
	}
}

// withDefault is the one filter that sees an undefined subject. Its second argument also replaces an empty one.
func withDefault(subject expression, args []expression) expression {
	args = append(args, []expression{constant(""), constant(false)}[len(args):]...)
	return func(env Env) (data.Value, error) {
		v, err := subject(env)
		if isUndefined(err) {
			return args[0](env)
		}
		if err != nil || data.Truthy(v) {
			return v, err
		}
		if alsoEmpty, err := args[1](env); err != nil || !data.Truthy(alsoEmpty) {
			return v, err
		}
		return args[0](env)
	}
}

func onText(f func(string) string) function {
	return func(args []data.Value) (data.Value, error) {
		s, err := text(args[0])
		return f(s), err
	}
}

// onList gives a filter the items that Python would iterate over, and its other arguments.
func onList(f func(list, args []data.Value) (data.Value, error)) function {
	return func(args []data.Value) (data.Value, error) {
		var list []data.Value
		switch subject := args[0].(type) {
		case []data.Value:
			list = subject
		case string:
			list = characters(subject)
		case *data.Map:
			for _, e := range subject.Entries() {
				list = append(list, e.Key)
			}
		default:
			return nil, fmt.Errorf("the template uses %s as a list", data.Kind(subject))
		}
		return f(list, args[1:])
	}
}

func joinWith(list, args []data.Value) (data.Value, error) {
	separator, err := text(append(args, "")[0])
	if err != nil {
		return nil, err
	}
	return join(list, separator)
}

func toBool(args []data.Value) (data.Value, error) {
	s, _ := data.Scalar(args[0])
	return same(args[0], true) || slices.Contains([]string{"yes", "on", "1", "true"}, strings.ToLower(s)), nil
}

// toInt returns 0 for what is no number, as Jinja does.
func toInt(args []data.Value) (data.Value, error) {
	f, _ := numeric(args[0])
	if s, isText := args[0].(string); isText {
		f, _ = strconv.ParseFloat(strings.TrimSpace(s), 64)
	}
	if math.IsNaN(f) || math.Abs(f) >= 1<<53 {
		return nil, errors.New("the filter int got a number that is too large")
	}
	return data.Int(int(f)), nil
}

func replace(args []data.Value) (data.Value, error) {
	var texts [3]string
	for i, arg := range args {
		var err error
		if texts[i], err = text(arg); err != nil {
			return nil, err
		}
	}
	subject, old, replacement := texts[0], texts[1], texts[2]
	if len(subject)+strings.Count(subject, old)*(len(replacement)-len(old)) > maxSize {
		return nil, errTooLarge
	}
	return strings.ReplaceAll(subject, old, replacement), nil
}
