package data

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzLiteral checks that an INI value is either the text itself or something that JSON can hold.
func FuzzLiteral(f *testing.F) {
	for _, seed := range []string{`{'a': [1, -2.5e3, (None,)], 0x1f: r'\d' "\x41"} # note`, "1_0,", "1e999", strings.Repeat("[", 200)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		v := Literal(text)
		if s, isText := v.(string); isText && !strings.ContainsAny(text, `"'`) && !strings.HasSuffix(s, "Infinity") {
			require.Equal(t, text, s)
		}
		_, err := JSON(v)
		require.NoError(t, err)
	})
}

func FuzzAssignments(f *testing.F) {
	f.Add(`a=1 b="x \" y" c={{ d | e('f') }}`)
	f.Fuzz(func(t *testing.T, text string) {
		vars, _ := Assignments(text)
		for _, e := range vars.Entries() {
			require.Contains(t, text, e.Key+"=")
		}
	})
}
