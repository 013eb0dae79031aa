package data

import "errors"

// Literal types a value of an INI inventory.
func Literal(text string) Value { return plainScalar(text) }

// Assignments reads the name=value words of -e.
func Assignments(string) (*Map, error) { return nil, errors.ErrUnsupported }
