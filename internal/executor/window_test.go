package executor

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWidth(t *testing.T) {
	for _, c := range []struct {
		serial string
		total  int
		widths map[int]int // by the number done
	}{
		{"", 3, map[int]int{0: 1, 1: 2, 2: 2}},
		{"", 500, map[int]int{0: 1, 1: 2, 7: 8, 49: 50, 400: 50}},
		{"3", 10, map[int]int{0: 3, 9: 3}},
		{"30%", 10, map[int]int{0: 3}},
		{"99%", 10, map[int]int{0: 9}},
		{"1%", 10, map[int]int{0: 1}},
		{"100%", 7, map[int]int{0: 7}},
		{"1, 5,20%", 100, map[int]int{0: 1, 1: 5, 5: 5, 6: 20, 99: 20}},
	} {
		serial, err := ParseSerial(c.serial)
		require.NoError(t, err)
		for done, want := range c.widths {
			assert.Equal(t, want, serial.Width(done, c.total), "%q with %d of %d done", c.serial, done, c.total)
		}
	}
	for _, bad := range []string{"0", "-1", "101%", "half", "1.5", "%"} {
		_, err := ParseSerial(bad)
		assert.ErrorContains(t, err, bad)
	}
}

func TestOneSlowItemHoldsUpOnlyItsOwnPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		assert.True(t, slide([]time.Duration{5, 1, 1, 1, 1, 1}, func(int) int { return 2 }, nil, func(took time.Duration) bool {
			time.Sleep(took * time.Second)
			return true
		}))
		assert.Equal(t, 5*time.Second, time.Since(start))
	})
}

func TestAFailureLetsOthersFinishAndStartsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var finished atomic.Int32
		assert.False(t, slide([]time.Duration{5, 1, 2, 2}, func(int) int { return 2 }, nil, func(took time.Duration) bool {
			time.Sleep(took * time.Second)
			finished.Add(1)
			return took != 1
		}))
		assert.EqualValues(t, 2, finished.Load())
	})
}
