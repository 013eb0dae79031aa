package report

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRoughly(t *testing.T) {
	for duration, want := range map[time.Duration]string{
		80 * time.Second: "1 min", 3590 * time.Second: "1 h", 10 * time.Hour: "10 h", 130 * time.Minute: "2 h 10 min",
	} {
		assert.Equal(t, want, roughly(duration))
	}
}
