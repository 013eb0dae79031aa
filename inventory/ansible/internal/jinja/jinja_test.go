package jinja

import (
	"context"
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

func variables(name string) (data.Value, error) {
	switch name {
	case "text":
		return "abc", nil
	case "list":
		return []data.Value{"a", data.Int(2)}, nil
	case "map":
		return data.Literal("{'k': [None]}"), nil
	case "object":
		return &Object{Get: variables, Keys: func() []string { return []string{"text", "gone"} }}, nil
	}
	return nil, &Undefined{Name: name}
}

func render(template string) (data.Value, error) {
	return renderWithin(NewBudget(context.Background(), MaxTime), template)
}

func renderWithin(budget *Budget, template string) (data.Value, error) {
	noFile := func(string) (string, error) { return "", fs.ErrNotExist }
	env := Env{Variable: variables, Getenv: strings.ToLower, ReadFile: noFile, Meter: budget.Meter()}
	return env.Meter.Measure(func() (data.Value, error) { return Render(template, env) })
}

func TestOneExpressionKeepsItsType(t *testing.T) {
	got, err := render("{{ list }}\n")
	require.NoError(t, err)
	assert.Equal(t, []data.Value{"a", data.Int(2)}, got)
}

func TestWhatIsOutsideTheSubsetIsRefused(t *testing.T) {
	for template, want := range map[string]string{
		"{{ text":                    "no closing }}",
		"{# text":                    "no closing #}",
		"pa{{ss word":                "outside the supported subset at character 8;",
		"{% if text %}a":             "has no {% endif %}",
		"{% macro a() %}":            "only if, for, set and raw",
		"{{ list.append(1) }}":       `the method "append"`,
		"{{ now() }}":                `the function "now"`,
		"{{ lookup('pipe', 'id') }}": `the lookup "pipe"`,
		"{{ lookup('pipe', 'id', errors='ignore') }}":    `the lookup "pipe"`,
		"{{ text | ipaddr | default(1) }}":               `the filter "ipaddr"`,
		"{{ text | ipaddr is defined }}":                 `the filter "ipaddr"`,
		"{{ list | map('ipaddr') | select('defined') }}": `the filter "ipaddr"`,
		"{{ text | to_json(indent=2) }}":                 "not supported with these arguments",
		"{{ text is vault_encrypted }}":                  `the test "vault_encrypted"`,
		"{{ '%r' % text }}":                              "this field of a format",
		"{{ '{!r}'.format(text) }}":                      "this field of a format",
		"{{ [object] }}":                                 "cannot be used whole",
		"{{ text + 1 }}":                                 "applies + to text and a number",
		"{{ 2 ** 64 }}":                                  "too large",
		"{{ text * 999999999999 }}":                      "larger than 1 MiB",
		"{{ range(999999999999) }}":                      "larger than 1 MiB",
		"{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}": "more than 1000000 steps",
		"{% set a = [text] %}" + strings.Repeat("{% set a = [a, a] %}", 60):            "more than 1000000 steps",
		"{{ " + strings.Repeat("(", 5000):                                              "more than 1000 parts",
		"{{ text" + strings.Repeat("|replace('', 'xxxxxxxx')", 20) + "}}":              "larger than 1 MiB",
	} {
		_, err := render(template)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzTemplate(f *testing.F) {
	for _, seed := range []string{
		"a{{- object['list'][-1] ~ gone.x | default(text, true) | upper -}} {# b #}",
		"{{ lookup('env', 'X', default=1) if 'k' not in map and list == [text] + list or gone is defined else list | join('-') | int }}",
		"{% set a, b = 1, {'k': {'j': 2.5}} %}{% for k, v in b.items() if k > '' %}{{ v.j // -a }}{% else %}{% raw %}{{{% endraw %}{% endfor %}",
		"{{ object.values() | select('defined') | map('regex_replace', '(?P<a>b)', '\\g<a>') | sort | join ~ '%03d' % 1 ~ '{:2}'.format(text[::-1]) }}",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, template string) {
		got, err := render(template)
		if !tagOpening.MatchString(template) && len(template) <= maxSize {
			require.Equal(t, template, got)
		}
		if err == nil {
			_, err = data.JSON(got)
			require.NoError(t, err)
		}
	})
}
