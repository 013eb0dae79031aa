package executor

import (
	"sync"
)

// window gives items their turns in order, as many at once as width allows, so that one slow item holds up only its
// own place. Once stop is closed it gives no more, nor after a failure unless it persists.
type window[T any] struct {
	width    func(done int, next T) int
	limit    int // of the items at work, with or without their turn
	stop     <-chan struct{}
	persists bool

	// These two may be nil. waits holds for an item that must not even start before all earlier ones have ended. admit is
	// asked before each turn, and told whether more will then have theirs at once than ever before.
	waits func(next T) bool
	admit func(next T, widens bool) bool
}

// turn is an item's link to the window.
type turn struct {
	// await returns once the item has its turn, or false if it will get none.
	await func() bool
	// idle says that the item only waits, so that one more can start its work before its turn. That holds once an
	// item has succeeded: a canary goes alone.
	idle func()
}

// slide reports whether every item succeeded.
func (w window[T]) slide(items []T, work func(T, turn) bool) bool {
	results, idle := make(chan bool), make(chan struct{}, len(items))
	var working sync.WaitGroup
	var waiting []chan bool // the items that have started, and lack their turn
	started, done, running, failed := 0, 0, 0, false
	start := func() {
		item, granted := items[started], make(chan bool, 1)
		started, waiting = started+1, append(waiting, granted)
		t := turn{await: sync.OnceValue(func() bool { return <-granted }), idle: sync.OnceFunc(func() { idle <- struct{}{} })}
		working.Go(func() {
			if succeeded := work(item, t); t.await() {
				results <- succeeded
			}
		})
	}
	open := func() bool { return (!failed || w.persists) && !closed(w.stop) }
	for next, widest := 0, 0; ; {
		for ; open() && next < len(items) && running < max(1, min(w.limit, w.width(done, items[next]))); next++ {
			if w.admit != nil && !w.admit(items[next], done > 0 && running >= widest) {
				failed = true
			}
			if widest = max(widest, running+1); !open() {
				break
			}
			if next == started {
				start()
			}
			waiting[0] <- true
			waiting, running = waiting[1:], running+1
		}
		if running == 0 {
			break
		}
		select {
		case <-idle:
			if open() && done > 0 && started < len(items) && running+len(waiting) < w.limit && (w.waits == nil || !w.waits(items[started])) {
				start()
			}
		case succeeded := <-results:
			if running--; succeeded {
				done++
			} else {
				failed = true
			}
		}
	}
	for _, granted := range waiting {
		close(granted)
	}
	working.Wait()
	return done == len(items) && !failed
}

func closed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
