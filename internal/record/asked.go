package record

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/request"
)

// Asked is what a command line asked for beyond the inventory, so that going on asks for the same.
type Asked struct {
	Flags     request.Flags `json:"flags,omitempty"`
	Variables []string      `json:"variables,omitempty"` // from -e: those that shape a plan
	Unstored  []string      `json:"unstored,omitempty"`  // the names of -e's other variables, which may be secret
	Hosts     []string      `json:"hosts,omitempty"`     // sorted; empty means all

	// Earlier releases wrote these in the place of Flags and Unstored.
	Options  *request.Options `json:"options,omitempty"`
	NodeHook bool             `json:"nodeHook,omitempty"`
	Withheld bool             `json:"withheld,omitempty"`
}

// AllFlags returns the flags, whichever release stored them.
func (a *Asked) AllFlags() request.Flags {
	if a.Options != nil {
		return a.Options.Flags(a.NodeHook)
	}
	return a.Flags
}

// SameChange reports whether both ask for the same end, by whatever pace and method, and on whichever hosts.
func (a *Asked) SameChange(other *Asked) bool {
	sameWish := a.AllFlags().OfPart(request.Wish).Equal(other.AllFlags().OfPart(request.Wish))
	return sameWish && slices.Equal(a.Variables, other.Variables)
}
