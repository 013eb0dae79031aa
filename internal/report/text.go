// Package report prints plans, progress and results, as text for people and as JSON for programs.
package report

import (
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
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

// when is the style if it applies, and otherwise plain.
func (s style) when(applies bool) style {
	if applies {
		return s
	}
	return plain
}

// Write prints text as it is, but safely.
func (p Printer) Write(text []byte) (int, error) {
	_, err := io.WriteString(p.Out, display.Safe(string(text)))
	return len(text), err
}

func clip(text string, columns int) string {
	if runes := []rune(text); len(runes) > columns {
		return string(runes[:max(0, columns-1)]) + "~"
	}
	return text
}

// words splits at spaces, but not inside `a command`, which must stay on one line to be pasted.
func words(text string) []string {
	paired := strings.Count(text, "`")%2 == 0 // a stray backtick must not keep the rest of the text from folding
	quoted := false
	return strings.FieldsFunc(text, func(r rune) bool {
		if paired && r == '`' {
			quoted = !quoted
		}
		return !quoted && unicode.IsSpace(r)
	})
}

func (p Printer) paint(s style, text string) string {
	text = display.Safe(text)
	if p.Colour && s != plain && text != "" {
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

// fold breaks text between words. The first line starts with first, and the others with indent.
func fold(first, indent, text string, columns int) (lines []string) {
	line := first
	for i, word := range words(text) {
		switch {
		case i == 0:
			line += word
		case utf8.RuneCountInString(line+" "+word) > columns:
			lines = append(lines, line)
			line = indent + word
		default:
			line += " " + word
		}
	}
	return append(lines, line)
}

// wrapped folds the first line of text. Later lines, such as a log or a diff, stay as they are.
func (p Printer) wrapped(s style, first, indent, text string) {
	head, rest, _ := strings.Cut(text, "\n")
	for _, line := range fold(first, indent, head, width) {
		p.line(s, "%s", line)
	}
	for verbatim := range strings.Lines(rest) {
		p.line(plain, "%s", strings.TrimRight(indent+verbatim, " \r\n"))
	}
}

// Names lists a few hosts and counts the rest.
func Names(hosts []string) string { return namesWithin(hosts, width/2) }

// namesWithin names at least one host, and as many more as fit.
func namesWithin(hosts []string, columns int) string {
	if len(hosts) < columns {
		if all := strings.Join(hosts, ", "); len(hosts) <= 2 || len(all) <= columns {
			return all
		}
	}
	shown := 1
	for shown+1 < len(hosts) && len(display.FirstNames(hosts, shown+1)) <= columns {
		shown++
	}
	return display.FirstNames(hosts, shown)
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
			index[k] = len(grouped)
			grouped = append(grouped, nil)
		}
		grouped[index[k]] = append(grouped[index[k]], item)
	}
	return grouped
}
