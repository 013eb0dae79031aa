// Package display makes text from hosts and objects fit to be shown.
package display

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// DrivesTerminal reports whether a character is a control or changes the direction of text. New lines and tabs do not count.
func DrivesTerminal(r rune) bool {
	return r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r))
}

// Safe replaces the characters that drive a terminal, and bytes that are not UTF-8.
func Safe(text string) string {
	return strings.Map(func(r rune) rune {
		if DrivesTerminal(r) {
			return utf8.RuneError
		}
		return r
	}, strings.ReplaceAll(text, "\r\n", "\n"))
}

// OneLine joins the printable words of a text with single spaces.
func OneLine(text string) string {
	separates := func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }
	return strings.Join(strings.FieldsFunc(text, separates), " ")
}
