package proxy

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRetag(t *testing.T) {
	oldPin, newPin := "@sha256:"+strings.Repeat("a", 64), "@sha256:"+strings.Repeat("b", 64)
	for _, c := range []struct{ image, wanted, want, refusal string }{
		{"r:5000/p:v1.33.4", "1.34.3", "r:5000/p:v1.34.3", ""},
		{"r:5000/p", "v1.34.3", "r:5000/p:v1.34.3", ""},
		{"p:1.33.4", "v1.34.3", "p:1.34.3", ""},
		{"p:v1.34.0-rc.1", "v1.34.0", "p:v1.34.0", ""},
		{"p:v1.33.4-build.2", "v1.33.4", "p:v1.33.4-build.2", ""},
		{"p:v1.33.4-build.2", "v1.34.3-build.1", "p:v1.34.3-build.1", ""},
		{"p:v1.33.4-build.2", "v1.34.3", "", "give the whole tag"},
		{"p:v1.33.4" + oldPin, "v1.33.4", "p:v1.33.4" + oldPin, ""},
		{"p:v1.33.4" + oldPin, "v1.34.3" + newPin, "p:v1.34.3" + newPin, ""},
		{"p" + oldPin, "v1.34.3", "", "pinned by digest"},
		{"p:v1.33.4", "1.34", "", "not a version"},
	} {
		got, err := retag(c.image, c.wanted)
		assert.Equal(t, c.want, got, c)
		if c.refusal != "" {
			assert.ErrorContains(t, err, c.refusal)
		}
	}
}
