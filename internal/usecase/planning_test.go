package usecase

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhenTheAPIServersAgree(t *testing.T) {
	for want, servers := range map[string]map[string]string{
		"":                                 {"a": "v1.34.3", "b": "v1.34.3"},
		"a is at v1.34.3, b is at v1.33.4": {"a": "v1.34.3", "b": "v1.33.4"},
	} {
		var said string
		if err := agree(servers); err != nil {
			said = err.Error()
		}
		assert.Equal(t, want, said)
	}
}
