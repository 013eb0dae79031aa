package ansible

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// place is where something was written. For what is no file, such as -e, file holds a description.
type place struct {
	file        string
	line        int
	secret      bool // the value was made from a vault's
	environment bool // the value was made by lookup('env')
	ini         bool // the file is an INI inventory
}

func (p place) onLine(line int) place {
	if line > 0 && p.isFile() {
		p.line = line
	}
	return p
}

// notAFile makes a place that has no lines and no directory.
func notAFile(description string) place { return place{file: description, line: -1} }

func (p place) isFile() bool { return p.line >= 0 }

func (p place) String() string {
	if p.line <= 0 {
		return p.file
	}
	return fmt.Sprintf("%s:%d", p.file, p.line)
}

func (p place) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", p, fmt.Errorf(format, args...))
}

// resolve finds a path that was written at this place.
func (p place) resolve(path string) string {
	if !p.isFile() || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(p.file), path)
}

// wrap puts the place before an error, with the line if the error knows one.
func (p place) wrap(err error) error {
	if syntax, ok := errors.AsType[*data.SyntaxError](err); ok {
		return p.onLine(syntax.Line).errorf("%s", syntax.Message)
	}
	if onPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = onPath.Err
	}
	return p.errorf("%w", err)
}
