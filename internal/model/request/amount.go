package request

import (
	"cmp"
	"errors"
	"strconv"
	"strings"
)

// Amount is a number of nodes, or a percentage of them.
type Amount struct {
	Number  int
	Percent bool
}

func parseAmount(text string) (amount Amount, valid bool) {
	digits, percent := strings.CutSuffix(text, "%")
	number, err := strconv.Atoi(digits)
	tooMany := percent && number > 100
	return Amount{number, percent}, err == nil && number >= 0 && !tooMany
}

// Of is the amount among so many nodes. A percentage is rounded down.
func (a Amount) Of(total int) int {
	if a.Percent {
		return total * a.Number / 100
	}
	return a.Number
}

func (a Amount) String() string {
	if a.Percent {
		return strconv.Itoa(a.Number) + "%"
	}
	return strconv.Itoa(a.Number)
}

func (a *Amount) set(text string) error {
	amount, valid := parseAmount(cmp.Or(text, "0"))
	if !valid {
		return errors.New("give a number of nodes or a percentage, such as 3 or 5%")
	}
	*a = amount
	return nil
}

func (a *Amount) words() []string {
	if a.Number == 0 {
		return nil
	}
	return []string{a.String()}
}

// Serial is how many nodes may be without their proxy at once. Each width applies until that many more nodes are
// done, and the last one from then on. The zero value is one canary, then a window that grows with every success up
// to a tenth of the nodes.
type Serial []Amount

// set reads a list such as 1,5,20%.
func (s *Serial) set(text string) error {
	*s = nil
	for part := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		width, valid := parseAmount(part)
		if !valid || width.Number == 0 {
			return errors.New("give numbers of nodes or percentages, such as 1 or 1,5,20%")
		}
		*s = append(*s, width)
	}
	return nil
}

func (s *Serial) words() []string {
	var widths []string
	for _, width := range *s {
		widths = append(widths, width.String())
	}
	return unlessEmpty(strings.Join(widths, ","))
}

// Width is the size of the window when done of total nodes have succeeded.
func (s Serial) Width(done, total int) (nodes int) {
	if len(s) == 0 {
		return min(1+done, max(2, total/10))
	}
	for _, width := range s {
		nodes = max(1, width.Of(total))
		done -= nodes
		if done < 0 {
			break
		}
	}
	return nodes
}
