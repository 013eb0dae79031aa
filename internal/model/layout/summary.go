package layout

import (
	"strings"
)

// Proxy is what an operator sees of a node's proxy. Mode and version are empty where it is absent or not understood.
type Proxy struct {
	State   State  `json:"state"`
	Mode    string `json:"mode"`
	Version string `json:"version"`
}

// Proxy sums up a node whose spec is among the layout's.
func (l Layout) Proxy(n Node) Proxy {
	summary := Proxy{State: n.State}
	if spec, known := l.Specs[n.Spec]; known && n.State != None {
		settings := spec.Settings()
		summary.Mode, summary.Version = settings.Mode, settings.Version
	}
	return summary
}

func (p Proxy) String() string {
	return strings.Join(strings.Fields(string(p.State)+" "+p.Mode+" "+p.Version), " ")
}
