package jinja

import (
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
		return Object(variables), nil
	}
	return nil, &Undefined{Name: name}
}

func render(template string) (data.Value, error) {
	return Render(template, Env{Variables: variables, Getenv: strings.ToLower})
}

func TestOneExpressionKeepsItsType(t *testing.T) {
	got, err := render("{{ list }}\n")
	require.NoError(t, err)
	assert.Equal(t, []data.Value{"a", data.Int(2)}, got)
}

func TestWhatIsOutsideTheSubsetIsRefused(t *testing.T) {
	for template, want := range map[string]string{
		"{{ text":                             "no closing }}",
		"{# text":                             "no closing #}",
		"pa{{ss word":                         "outside the supported subset at character 8;",
		"{{ 2 * 3 }}":                         "at character 6",
		"{{ text.split('b') }}":               "at character 14",
		"{{ range(3) }}":                      `the function "range"`,
		"{{ lookup('pipe', 'id') }}":          "only lookup('env', NAME)",
		"{{ text | b64decode | default(1) }}": `the filter "b64decode"`,
		"{{ text | join(1, 2) }}":             "with 2 arguments",
		"{{ text is string }}":                `the test "string"`,
		"a{{ list }}":                         "uses a list as text",
		"{{ object }}":                        "can only be indexed",
		"{{ text + 1 }}":                      "adds a number to text",
		"{{ " + strings.Repeat("(", 5000):     "more than 1000 parts",
		"{{ text" + strings.Repeat("|replace('', 'xxxxxxxx')", 20) + "}}": "larger than 1 MiB",
	} {
		_, err := render(template)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzTemplate(f *testing.F) {
	for _, seed := range []string{
		"a{{- object['list'][-1] ~ gone.x | default(text, true) | upper -}} {# b #}",
		"{{ lookup('env', 'X', default=1) if 'k' not in map and list == [text] + list or gone is defined else list | join('-') | int }}",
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
