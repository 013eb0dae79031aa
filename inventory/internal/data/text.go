package data

import (
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Text decodes a file as editors save it: UTF-8 or UTF-16, with or without a byte order mark, with any line ending.
// Whole-line comments may be in any other encoding.
func Text(raw []byte) (string, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return "", err
	}
	text := strings.ReplaceAll(strings.ReplaceAll(string(decoded), "\r\n", "\n"), "\r", "\n")
	if utf8.ValidString(text) && !strings.Contains(text, "\x00") {
		return text, nil
	}
	var clean strings.Builder
	number := 0
	for line := range strings.Lines(text) {
		number++
		if strings.Contains(line, "\x00") || !utf8.ValidString(line) && !IsComment(line) {
			return "", Errorf(number, "this is not UTF-8 text; save the file as UTF-8")
		}
		clean.WriteString(strings.ToValidUTF8(line, "?"))
	}
	return clean.String(), nil
}

// IsComment reports whether a line is blank or only a comment.
func IsComment(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#' || line[0] == ';'
}

// Parse reads one document, as JSON if it is that and as YAML 1.1 otherwise.
func Parse(text string) (Value, error) {
	if isJSON(text) {
		return parseJSON(text)
	}
	return parseYAML(text)
}
