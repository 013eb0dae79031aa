package display

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestALongListEndsInACount(t *testing.T) {
	items := strings.Fields("a b c d e f")
	assert.Empty(t, Names(nil))
	assert.Equal(t, "a, b, c, d, e", Names(items[:5]))
	assert.Equal(t, "a, b, c, d, e and 1 more", Names(items))
	assert.Equal(t, "a; b; c; d", Phrases(items[:4]))
	assert.Equal(t, "a; b; c; d; and 2 more", Phrases(items))
}
