package data

import (
	"fmt"
	"strings"
)

// IsComment reports whether a line is blank or only a comment.
func IsComment(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#' || line[0] == ';'
}

// CheckSize refuses text with too many values before a parser spends minutes and gigabytes on it. It counts the marks
// that stand beside values; no real file has millions of those in its strings and comments.
func CheckSize(text string) error {
	if len(text) <= MaxValues {
		return nil
	}
	values := 0
	for mark, beside := range map[string]int{",": 1, "[": 1, "{": 1, "- ": 1, "-\n": 1, "? ": 2, "=": 2, ": ": 2, ":\n": 2, `":`: 2} {
		values += beside * strings.Count(text, mark)
	}
	if values > MaxValues {
		return fmt.Errorf("the file holds more than %d values", MaxValues)
	}
	return nil
}

// Parse reads one document, as JSON if it is that and as YAML 1.1 otherwise.
func Parse(text string) (Value, error) {
	if err := CheckSize(text); err != nil {
		return nil, err
	}
	if isJSON(text) {
		return parseJSON(text)
	}
	return parseYAML(text)
}
