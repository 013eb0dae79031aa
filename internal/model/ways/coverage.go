package ways

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Coverage says how much is known of the ways in. A way counts once, however many nodes it leads through.
type Coverage struct {
	Proved    int   `json:"proved"`    // by a connection, on at least one node
	Predicted int   `json:"predicted"` // not proved, but the new data plane is known to support its kind
	Neither   int   `json:"neither"`
	Gaps      []Gap `json:"gaps,omitempty"` // why ways were not proved, the commonest reason first
}

// Gap is a number of ways that were not proved for the same reason.
type Gap struct {
	Ways    int    `json:"ways"`
	Reason  Reason `json:"reason"`
	Example string `json:"example"` // a Service
}

func (g Gap) String() string { return fmt.Sprintf("%d %s (such as %s)", g.Ways, g.Reason, g.Example) }

// Total counts all ways.
func (c Coverage) Total() int { return c.Proved + c.Predicted + c.Neither }

// Summary reads as "40 proved, 2 only predicted, 1 neither.", and then has Unproved. proved is the words after the first number.
func (c Coverage) Summary(proved string) string {
	counts := fmt.Sprintf("%d %s, %d only predicted, %d neither.", c.Proved, proved, c.Predicted, c.Neither)
	return strings.TrimSpace(counts + " " + c.Unproved())
}

// Unproved is a sentence about the gaps, or empty.
func (c Coverage) Unproved() string {
	if len(c.Gaps) == 0 {
		return ""
	}
	var gaps []string
	for _, gap := range c.Gaps {
		gaps = append(gaps, gap.String())
	}
	return "Not proved: " + strings.Join(gaps, "; ") + "."
}

// Ledger adds up what the nodes of one command have shown. The zero value is empty, and safe for concurrent use.
type Ledger struct {
	mutex   sync.Mutex
	entries map[ID]entry
}

type entry struct {
	unproved  Reason // empty once it is proved
	predicted bool
}

// Note records a way, with the reason why it was not proved, or none if it was.
func (l *Ledger) Note(way Way, unproved Reason, predicted bool) {
	id := way.ID
	if id.Kind.IsNodePort() || id.Kind.IsHealth() {
		id = id.OnAnyNode()
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.entries == nil {
		l.entries = map[ID]entry{}
	}
	known, exists := l.entries[id]
	// Of two reasons the same one is kept whichever node comes first.
	if !exists || unproved < known.unproved {
		l.entries[id] = entry{unproved, predicted}
	}
}

// Coverage is the sum so far.
func (l *Ledger) Coverage() Coverage {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	var coverage Coverage
	gaps := map[Reason]Gap{}
	for id, e := range l.entries {
		switch {
		case e.unproved == "":
			coverage.Proved++
			continue
		case e.predicted:
			coverage.Predicted++
		default:
			coverage.Neither++
		}
		gap := gaps[e.unproved]
		gaps[e.unproved] = Gap{Ways: gap.Ways + 1, Reason: e.unproved, Example: min(cmp.Or(gap.Example, id.Service), id.Service)}
	}
	coverage.Gaps = slices.SortedFunc(maps.Values(gaps), func(a, b Gap) int {
		return cmp.Or(cmp.Compare(b.Ways, a.Ways), cmp.Compare(a.Reason, b.Reason))
	})
	return coverage
}

// Tally counts the ways that were tried through one node. One that fails through no fault of the node is in neither count.
type Tally struct {
	Open int `json:"open"`
	Dead int `json:"dead"`
}
