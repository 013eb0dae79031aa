// Package report prints plans, progress and results, as text for people and as JSON for programs.
package report

import (
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"
)

// width is what the narrowest terminal shows.
const width = 80

// Printer writes text that may come from hosts and objects, and so must not be able to drive the terminal.
type Printer struct {
	Out    io.Writer
	Colour bool
}

type style string

const (
	plain  style = ""
	bold   style = "1"
	dim    style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
)

// Safe replaces control and direction-changing characters, other than new lines and tabs.
func Safe(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			return utf8.RuneError
		}
		return r
	}, text)
}

func (p Printer) paint(s style, text string) string {
	if text = Safe(text); p.Colour && s != plain && text != "" {
		return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
	}
	return text
}

func (p Printer) line(s style, format string, args ...any) {
	fmt.Fprintln(p.Out, p.paint(s, fmt.Sprintf(format, args...)))
}

// Say prints a paragraph.
func (p Printer) Say(format string, args ...any) {
	p.wrapped(plain, "", "", fmt.Sprintf(format, args...))
}

// wrapped folds the first line of text. Later lines, such as a log or a diff, stay as they are.
func (p Printer) wrapped(s style, first, indent, text string) {
	head, rest, _ := strings.Cut(text, "\n")
	line, empty := first, true
	for word := range strings.FieldsSeq(head) {
		if !empty && utf8.RuneCountInString(line+" "+word) > width {
			p.line(s, "%s", line)
			line, empty = indent, true
		}
		if !empty {
			line += " "
		}
		line, empty = line+word, false
	}
	p.line(s, "%s", line)
	for verbatim := range strings.Lines(rest) {
		p.line(plain, "%s%s", indent, strings.TrimSuffix(verbatim, "\n"))
	}
}

// names lists a few hosts and counts the rest.
func names(hosts []string) string {
	const shown = 5
	if len(hosts) > shown+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(hosts[:shown], ", "), len(hosts)-shown)
	}
	return strings.Join(hosts, ", ")
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// groups keeps items with the same key together, in the order in which the keys first appear.
func groups[T any](items []T, key func(T) string) [][]T {
	var grouped [][]T
	index := map[string]int{}
	for _, item := range items {
		k := key(item)
		if _, seen := index[k]; !seen {
			index[k], grouped = len(grouped), append(grouped, nil)
		}
		grouped[index[k]] = append(grouped[index[k]], item)
	}
	return grouped
}
