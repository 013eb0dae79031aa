// Package text reads what people write: their files, and their typing mistakes.
package text

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var lineEndings = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Decode returns a file's text, with each line ending as "\n". It is UTF-8 unless a byte order mark says UTF-16.
// Passwords are bytes, and must not pass through here.
func Decode(raw []byte) string {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), raw) // these decoders replace, and never fail
	return lineEndings.Replace(string(decoded))
}

// Closest returns the first candidate with the fewest edits, up to the given number, letter case and dashes aside.
func Closest(word string, edits int, candidates ...string) string {
	plain := func(s string) string { return strings.ReplaceAll(strings.ToLower(s), "-", "_") }
	best := ""
	for _, candidate := range candidates {
		if max(len(word)-len(candidate), len(candidate)-len(word)) > edits {
			continue
		}
		if distance := levenshtein.ComputeDistance(plain(word), plain(candidate)); distance <= edits {
			best, edits = candidate, distance-1
		}
	}
	return best
}

// Meant returns the candidate that a word is likely to be a misspelling of, or nothing.
func Meant(word string, candidates ...string) string {
	return Closest(word, min(3, len(word)/2, len(word)/3+1), candidates...)
}

// Suggest returns the end of a message that names the likely candidate, or nothing.
func Suggest(word string, candidates ...string) string {
	if meant := Meant(word, candidates...); meant != "" {
		return fmt.Sprintf("; did you mean %q?", meant)
	}
	return ""
}
