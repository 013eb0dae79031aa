package data

import "strings"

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
