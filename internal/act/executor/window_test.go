package executor

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func steady[T any](width, limit int) window[T] {
	return window[T]{width: func(int, T) int { return width }, mostAtWork: func(T) int { return limit }}
}

func TestOneSlowItemHoldsUpOnlyItsOwnPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		assert.True(t, steady[time.Duration](2, 50).slide([]time.Duration{5, 1, 1, 1, 1, 1}, func(took time.Duration, _ turn) bool {
			time.Sleep(took * time.Second)
			return true
		}))
		assert.Equal(t, 5*time.Second, time.Since(start))
	})
}

func TestAFailureLetsOthersFinishAndStartsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var finished atomic.Int32
		assert.False(t, steady[time.Duration](2, 50).slide([]time.Duration{5, 1, 2, 2}, func(took time.Duration, _ turn) bool {
			time.Sleep(took * time.Second)
			finished.Add(1)
			return took != 1
		}))
		assert.EqualValues(t, 2, finished.Load())
	})
}

// Each of four items takes 2 s to get ready, and 10 s in its turn.
func TestTheNextItemGetsReadyDuringATurn(t *testing.T) {
	type span struct{ start, turn, end int } // in seconds, with a turn of 0 for none
	for name, c := range map[string]struct {
		limit   int
		failing int    // the item
		failsIn string // the part of its work
		want    [4]span
	}{
		"the canary goes alone": {limit: 50, want: [4]span{{0, 2, 12}, {12, 14, 24}, {14, 24, 34}, {24, 34, 44}}},
		"one at work at a time": {limit: 1, want: [4]span{{0, 2, 12}, {12, 14, 24}, {24, 26, 36}, {36, 38, 48}}},
		"a failure before":      {limit: 50, failing: 2, failsIn: "before", want: [4]span{{0, 2, 12}, {12, 14, 24}, {14, 0, 16}}},
		"a failure in the turn": {limit: 50, failing: 1, failsIn: "turn", want: [4]span{{0, 2, 12}, {12, 14, 24}, {14, 0, 24}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var spans [4]span
				start := time.Now()
				now := func() int { return int(time.Since(start).Seconds()) }
				ok := steady[int](1, c.limit).slide([]int{0, 1, 2, 3}, func(i int, place turn) bool {
					spans[i].start = now()
					defer func() { spans[i].end = now() }()
					do := func(part string, took time.Duration) bool {
						time.Sleep(took)
						return i != c.failing || part != c.failsIn
					}
					if !do("before", 2*time.Second) || !place.await() {
						return false
					}
					spans[i].turn = now()
					place.idle()
					return do("turn", 10*time.Second)
				})
				assert.Equal(t, c.failsIn == "", ok)
				assert.Equal(t, c.want, spans)
			})
		})
	}
}
