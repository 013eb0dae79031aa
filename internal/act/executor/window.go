package executor

import (
	"sync"
	"sync/atomic"
)

// window gives items their turns in order, as many at once as width allows, so that one slow item holds up only its
// own place. It gives no more turns once stop is closed, or once an item has failed.
type window[T any] struct {
	width    func(done int, next T) int
	stop     <-chan struct{}
	persists bool // it goes on past any failure

	// The rest may be nil.

	// mostAtWork is how many items may be at work, with or without their turn, if the next starts ahead of its own.
	mostAtWork func(next T) int
	// admit is asked before each turn, and told whether more items will then have theirs at once than ever before.
	admit func(next T, widens bool) bool
	// goesPast is asked whether to go on after an item has failed.
	goesPast func(failed T, done int) bool
}

// turn is an item's link to the window.
type turn struct {
	// await returns once the item has its turn, or false if it will get none.
	await func() bool
	// idle says that the item only waits, so that one more can start its work before its turn. That holds once an
	// item has succeeded: a canary goes alone.
	idle func()
	// fail says that the item has failed in its turn, although its work goes on. No other gets a turn meanwhile, or a
	// slow put-back would let the other places roll on through the cluster.
	fail func()
}

// slide reports whether every item succeeded.
func (w window[T]) slide(items []T, work func(T, turn) bool) bool {
	s := slider[T]{window: w, items: items, work: work, ends: make(chan end[T]), idle: make(chan struct{}, len(items))}
	for s.grantTurns(); s.running > 0; s.grantTurns() {
		select {
		case <-s.idle:
			if s.mayStartAhead() {
				s.startNext()
			}
		case ended := <-s.ends:
			s.noteEnd(ended)
		}
	}
	for _, grant := range s.waiting {
		close(grant)
	}
	s.working.Wait()
	return s.done == len(items) && !s.failed
}

// slider is the state of one slide.
type slider[T any] struct {
	window[T]
	items []T
	work  func(T, turn) bool

	ends    chan end[T]
	idle    chan struct{}
	working sync.WaitGroup
	waiting []chan bool // one for each item that has started, and lacks its turn

	started, granted int // how many items have
	running, widest  int // items that have their turn: now, and at most
	done             int
	failed           bool
	failing          atomic.Int32 // items that have failed in their turn, and whose end is not noted yet
}

type end[T any] struct {
	item      T
	succeeded bool
}

func (s *slider[T]) isOpen() bool {
	allWell := !s.failed && s.failing.Load() == 0
	return (allWell || s.persists) && !closed(s.stop)
}

func (s *slider[T]) grantTurns() {
	for s.isOpen() && s.granted < len(s.items) {
		next := s.items[s.granted]
		if s.running >= max(1, s.width(s.done, next)) {
			return
		}
		widens := s.done > 0 && s.running >= s.widest
		if s.admit != nil && !s.admit(next, widens) {
			s.failed = true
		}
		if !s.isOpen() {
			return
		}
		if s.granted == s.started {
			s.startNext()
		}
		s.waiting[0] <- true
		s.waiting = s.waiting[1:]
		s.granted++
		s.running++
		s.widest = max(s.widest, s.running)
	}
}

func (s *slider[T]) mayStartAhead() bool {
	if !s.isOpen() || s.done == 0 || s.started == len(s.items) || s.mostAtWork == nil {
		return false
	}
	return s.running+len(s.waiting) < s.mostAtWork(s.items[s.started])
}

func (s *slider[T]) startNext() {
	item := s.items[s.started]
	s.started++
	grant := make(chan bool, 1)
	s.waiting = append(s.waiting, grant)
	t := turn{
		await: sync.OnceValue(func() bool { return <-grant }),
		idle:  sync.OnceFunc(func() { s.idle <- struct{}{} }),
		fail:  sync.OnceFunc(func() { s.failing.Add(1) }),
	}
	s.working.Go(func() {
		succeeded := s.work(item, t)
		// An item that fails ahead of its turn counts only when that comes, so the items before it still get theirs.
		if !t.await() {
			return
		}
		if !succeeded {
			t.fail()
		}
		s.ends <- end[T]{item, succeeded}
	})
}

func (s *slider[T]) noteEnd(ended end[T]) {
	s.running--
	if ended.succeeded {
		s.done++
		return
	}
	s.failing.Add(-1)
	if s.goesPast == nil || !s.goesPast(ended.item, s.done) {
		s.failed = true
	}
}

func closed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
