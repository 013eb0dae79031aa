package inventory

import (
	"context"
	"errors"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

type evaluation struct{ decrypted bool }

type scope struct {
	inv        *Inventory
	host       *host
	layers     layers
	evaluation *evaluation
}

type variableError struct {
	variable *variable
	cause    error
}

func (e *variableError) Error() string { return e.cause.Error() }

func (inv *Inventory) newScope(h *host, e *evaluation) *scope {
	return &scope{inv, h, inv.layersOf(h, h.playGroups), e}
}

func (s *scope) evaluate(v *variable) (data.Value, error) {
	return data.MapText(v.value, s.inv.secrets.reveal)
}

func (inv *Inventory) readINI(string, place) error              { return errors.ErrUnsupported }
func (inv *Inventory) readScript(context.Context, string) error { return errors.ErrUnsupported }
