package hostname

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestExpand(t *testing.T) {
	names, err := Expand("w[08:12:2].[a:b]", 6)
	require.NoError(t, err)
	assert.Equal(t, []string{"w08.a", "w08.b", "w10.a", "w10.b", "w12.a", "w12.b"}, names)
	for _, bad := range []string{"w[1:7]", "w[1:3][1:3]", "w[1]", "w[1:", "w[1:]", "w[01:3]", "w[a:3]", "w[1:3:0]", "w[c:a]", "w[-1:2]"} {
		_, err := Expand(bad, 6)
		assert.Error(t, err, bad)
	}
}

func FuzzRange(f *testing.F) {
	for _, seed := range []string{"w[01:10:3].[a:c]:22", "[2001:db8::[1:3]]:22", "w[:9223372036854775807:9223372036854775807]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		const limit = 200
		pattern, _, _ := SplitPort(text)
		require.Contains(t, text, pattern)
		names, err := Expand(pattern, limit)
		require.Equal(t, err != nil, len(names) == 0)
		require.LessOrEqual(t, len(names), limit)
		for _, name := range names {
			require.NotContains(t, name, "[")
		}
	})
}
