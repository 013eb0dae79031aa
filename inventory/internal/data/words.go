package data

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Words splits a host line of an INI inventory as Python's shlex does. Unlike in a shell, # starts a comment even
// inside a word.
func Words(line string) ([]string, error) {
	var words []string
	var word []byte
	var quote byte
	started := false
	finish := func() {
		if started {
			words = append(words, string(word))
		}
		word, started = word[:0], false
	}
	for i := 0; i < len(line) && (quote != 0 || line[i] != '#'); i++ {
		switch c := line[i]; {
		case c == '\\' && quote != '\'':
			i++
			if i == len(line) {
				return nil, errors.New("the line ends in a backslash; a host and its variables go on one line")
			}
			if quote == '"' && line[i] != '"' && line[i] != '\\' {
				word = append(word, c)
			}
			word, started = append(word, line[i]), true
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote, started = c, true
		case quote == 0 && (c == ' ' || c == '\t'):
			finish()
		default:
			word, started = append(word, c), true
		}
	}
	if quote != 0 {
		return nil, fmt.Errorf("the quote %c is not closed", quote)
	}
	finish()
	return words, nil
}

// assignment is a word of -e, in which quotes and templates may hold spaces. A quote that is not closed stands alone.
var assignment = regexp.MustCompile(`(?s)(?:\{\{.*?\}\}|\{%.*?%\}|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\\.|[^\s"'])+|["']`)

// Assignments reads the name=value words of -e. The values are all text.
func Assignments(text string) (*Map, error) {
	vars := &Map{}
	for i, word := range assignment.FindAllString(text, -1) {
		if word == `"` || word == `'` {
			return nil, fmt.Errorf("the quote %s is not closed", word)
		}
		name, value, found := strings.Cut(word, "=")
		if !found || name == "" {
			return nil, fmt.Errorf("word %d is no assignment", i+1)
		}
		value, _ = Unescape(Unquote(value)) // a malformed escape stays as it is
		vars.Set(Entry{Key: name, Value: value})
	}
	return vars, nil
}

// Unquote removes a pair of quotes around the whole text.
func Unquote(text string) string {
	if n := len(text); n > 1 && text[0] == text[n-1] && (text[0] == '"' || text[0] == '\'') {
		return text[1 : n-1]
	}
	return text
}
