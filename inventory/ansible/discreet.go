package ansible

import (
	"errors"
	"regexp"
	"strings"
)

var quotedName = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// discreetError is a template's error without the names that the template computed. In ports[token], for one, the name that
// is not defined is the secret itself.
type discreetError struct {
	cause    error
	template string
}

func (e *discreetError) Error() string {
	return quotedName.ReplaceAllStringFunc(e.cause.Error(), func(quoted string) string {
		if strings.Contains(e.template, strings.Trim(quoted, `"`)) {
			return quoted
		}
		return `"***"`
	})
}

func (e *discreetError) Unwrap() error { return e.cause }

// discreet is for the error of a template, which may have read a secret.
func (e *evaluation) discreet(err error, template string) error {
	_, fromAnotherTemplate := errors.AsType[*variableError](err)
	if fromAnotherTemplate || !e.decrypted && !e.readEnvironment {
		return err
	}
	return &discreetError{cause: err, template: template}
}
