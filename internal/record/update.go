package record

import (
	"fmt"

	"github.com/kpmigrate/kpmigrate/internal/model/installer"
)

// Update is what a run does to the record's wanted state.
type Update struct {
	// Ahead is stored before the first step, so that the next run wants the same if this one is killed.
	Ahead Wanted
	// AtEnd is stored once the last step has succeeded.
	AtEnd Wanted
	// Needed is set when the record must be written even if the run has no steps.
	Needed bool
}

// Title names a run for the operator.
func (r Run) Title() string { return fmt.Sprintf("run %s [%s, by %s]", r.ID, r.Summary, r.By) }

// ActiveWriter is the installer that still writes its static manifest at each boot, such as kops, or nil.
func (w Wanted) ActiveWriter() *installer.Installer {
	if w.WriterOff {
		return nil
	}
	return installer.Named(w.Writer)
}
