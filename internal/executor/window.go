package executor

import (
	"fmt"
	"strconv"
	"strings"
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

// slide runs work on each item, as many at once as width allows, so that one slow item holds up only its own place.
// After a failure, or once stop is closed, it starts no more. It reports whether every item succeeded.
func slide[T any](items []T, width func(done int) int, stop <-chan struct{}, work func(T) bool) bool {
	results := make(chan bool)
	started, done, running, failed := 0, 0, 0, false
	for {
		for !failed && started < len(items) && running < max(1, width(done)) && !closed(stop) {
			go func(item T) { results <- work(item) }(items[started])
			started, running = started+1, running+1
		}
		if running == 0 {
			return done == len(items)
		}
		if running--; <-results {
			done++
		} else {
			failed = true
		}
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
