package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseDeadline(t *testing.T) {
	now := time.Date(2030, 1, 30, 23, 0, 0, 0, time.UTC)
	for text, want := range map[string]time.Duration{
		"90m": 90 * time.Minute, "23:30": 30 * time.Minute, "01:00": 2 * time.Hour, "22:55": -5 * time.Minute, "2030-01-31T05:30:00+01:00": 330 * time.Minute,
	} {
		at, err := parseDeadline(text, now)
		require.NoError(t, err)
		assert.Equal(t, want, at.Sub(now), text)
	}
	_, err := parseDeadline("soon", now)
	assert.ErrorContains(t, err, "such as 90m")
}
