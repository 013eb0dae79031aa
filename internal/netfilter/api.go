// Package netfilter knows what kube-proxy owns in a node's kernel, and removes that and nothing else.
package netfilter

import (
	"context"
	"errors"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/remote"
)

// Scope says which of kube-proxy's objects are leftovers.
type Scope struct {
	Keep               string
	KubeletMinor       int
	ExcludeCIDRs       []string
	NodePorts          []int32
	KeepVirtualServers bool
	Image              string
	DrainTimeout       time.Duration
}

// Count is a number of objects of one kind.
type Count struct {
	Kind string
	N    int
}

// Leftovers is what a clean-up would remove, or did.
type Leftovers struct {
	Counts               []Count
	Kept, Blind, Missing []string
}

// Total adds up the counts.
func (l Leftovers) Total() (n int) {
	for _, c := range l.Counts {
		n += c.N
	}
	return n
}

// Survey is what was seen on a node.
type Survey struct{}

var errUnfinished = errors.New("netfilter: not implemented yet")

func SurveyScript() string                          { return ":\n" }
func ParseSurvey([]string) (Survey, error)          { return Survey{}, nil }
func (Survey) Leftovers(Scope) Leftovers            { return Leftovers{} }
func (Survey) ForeignVirtualServers(Scope) []string { return nil }
func (Survey) Supports(string) error                { return nil }

func Describe(context.Context, remote.Runner, Scope) (string, error) { return "", errUnfinished }
func Clean(context.Context, remote.Runner, Scope) (Leftovers, error) {
	return Leftovers{}, errUnfinished
}
