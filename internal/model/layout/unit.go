package layout

// Unit is the systemd unit that decides whether a node has a proxy which no DaemonSet or manifest of ours asks for.
type Unit struct {
	Name      string   `json:"unit"`
	Kind      UnitKind `json:"kind"`
	Installer string   `json:"installer,omitempty"` // whose unit it is, unless it is the proxy's own
	Agent     bool     `json:"agent,omitempty"`     // it has no switch, and asks a server when it starts
	DropIn    bool     `json:"dropIn,omitempty"`    // our file that switches the proxy off is there
	Enabled   bool     `json:"enabled,omitempty"`   // the proxy is switched on in the service as it runs now
}

// UnitKind is how a unit gives the node its proxy.
type UnitKind string

// The kinds of unit.
const (
	Runs   UnitKind = "runs"   // kube-proxy is its process
	Embeds UnitKind = "embeds" // kube-proxy is a part of its process
	Writes UnitKind = "writes" // it writes a static pod when it starts
)

// HasProxy reports whether the unit itself runs a proxy, or is set to.
func (u Unit) HasProxy() bool { return u.Enabled && u.Kind != Writes }

// State is that of a node whose only proxy is the unit's. It is empty for a unit that runs none itself, such as RKE2's.
func (u Unit) State() State {
	switch u.Kind {
	case Runs:
		return Systemd
	case Embeds:
		return Embedded
	}
	return ""
}

// Turned returns the unit with its proxy switched on or off by us.
func (u Unit) Turned(on bool) Unit {
	u.Enabled, u.DropIn = on, !on && !u.Agent
	return u
}

// InUnit reports whether a systemd unit runs the proxy, and no pod.
func (s State) InUnit() bool { return s == Systemd || s == Embedded }

// Public is the state as status and the JSON documents name it.
func (s State) Public() State {
	if s.InUnit() {
		return External
	}
	return s
}
