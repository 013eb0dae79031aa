package rollout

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
		if tooMany := percent && amount > 100; err != nil || amount < 1 || tooMany {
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
		nodes = w.of(total)
		if done -= nodes; done < 0 {
			break
		}
	}
	return nodes
}

func (w width) of(total int) int {
	if w.percent {
		return max(1, total*w.amount/100)
	}
	return w.amount
}
