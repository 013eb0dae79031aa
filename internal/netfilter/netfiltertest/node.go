// Package netfiltertest simulates a node's netfilter state for tests that run no shell.
package netfiltertest

import (
	"context"
	"strings"
)

// Node is a simulated kernel. The zero value is a node on which no proxy ever ran.
type Node struct{}

// Handles reports whether a script, perhaps wrapped in another, is one that Node.Run answers.
func Handles(script string) bool { return strings.Contains(script, "# netfilter: ") }

// Start does what a kube-proxy does that starts and syncs in a mode.
func (n *Node) Start(mode string) {}

// Stop ends the proxy's process. Its rules stay.
func (n *Node) Stop() {}

// Modes lists the modes of which something is present.
func (n *Node) Modes() []string { return nil }

// Survey is what netfilter.SurveyScript would print, "nf " included.
func (n *Node) Survey() string { return "" }

// Run answers a script of netfilter.Clean or netfilter.Describe.
func (n *Node) Run(_ context.Context, script string) ([]byte, error) { return nil, nil }
