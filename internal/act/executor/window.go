package executor

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
)

// Serial is how many nodes may be without their proxy at once. Each width applies until that many more nodes are
// done, and the last one from then on. The zero value is one canary, then a window that grows with every success up
// to a tenth of the nodes.
type Serial []width

type width struct {
	amount  int
	percent bool
}

// ParseSerial reads a list such as "1,5,20%".
func ParseSerial(text string) (Serial, error) {
	var serial Serial
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		number, percent := strings.CutSuffix(part, "%")
		amount, err := strconv.Atoi(number)
		if err != nil || amount < 1 || percent && amount > 100 {
			return nil, fmt.Errorf("--serial %q: give numbers of nodes or percentages, such as 1 or 1,5,20%%", text)
		}
		serial = append(serial, width{amount, percent})
	}
	return serial, nil
}

// Width is the size of the window when done of total nodes have succeeded.
func (s Serial) Width(done, total int) (nodes int) {
	if len(s) == 0 {
		return min(1+done, max(2, total/10))
	}
	for _, w := range s {
		if nodes = w.amount; w.percent {
			nodes = max(1, total*w.amount/100)
		}
		if done -= nodes; done < 0 {
			break
		}
	}
	return nodes
}

// window gives items their turns in order, as many at once as width allows, so that one slow item holds up only its
// own place. Once stop is closed it gives no more, nor after a failure unless it persists.
type window[T any] struct {
	width    func(done int, next T) int
	limit    int // of the items at work, with or without their turn
	stop     <-chan struct{}
	persists bool

	mayWiden func() bool // asked before more items have their turn at once than ever before; nil for yes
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
		if open() && next < len(items) && w.mayWiden != nil {
			width := min(w.limit, w.width(done, items[next]))
			if done > 0 && width > widest && !w.mayWiden() {
				failed = true
			}
			widest = max(widest, width)
		}
		for ; open() && next < len(items) && running < max(1, min(w.limit, w.width(done, items[next]))); next++ {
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
			if open() && done > 0 && started < len(items) && running+len(waiting) < w.limit {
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
