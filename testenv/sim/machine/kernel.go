package machine

import (
	"context"
	"slices"

	"github.com/kpmigrate/kpmigrate/testenv/netfiltertest"
)

// kernel remembers what was done to a netfiltertest.Node, which cannot be copied, so that a clone can repeat it.
type kernel struct {
	live    *netfiltertest.Node
	history []func(*netfiltertest.Node)
	modes   []string
}

func (k *kernel) node() *netfiltertest.Node {
	if k.live == nil {
		k.live = new(netfiltertest.Node)
		for _, change := range k.history {
			change(k.live)
		}
	}
	return k.live
}

func (k *kernel) record(change func(*netfiltertest.Node)) {
	k.history, k.modes = append(slices.Clip(k.history), change), k.live.Modes()
}

// ChangeRules alters the host's netfilter state. The function is called again for each clone.
func (m *Machine) ChangeRules(change func(*netfiltertest.Node)) {
	change(m.kernel.node())
	m.kernel.record(change)
}

// Modes lists the proxy modes that have rules on the host.
func (m *Machine) Modes() []string { return slices.Clone(m.kernel.modes) }

// Rules describes the host's netfilter state, one object a line.
func (m *Machine) Rules() string { return m.kernel.node().Survey() }

func (m *Machine) netfilter(ctx context.Context, s Script) ([]byte, error) {
	out, err := m.kernel.node().Run(ctx, s.text)
	if s.Writes() {
		m.kernel.record(func(n *netfiltertest.Node) { _, _ = n.Run(context.Background(), s.text) }) // the caller had the answer
	}
	return out, err
}
