package layout

// Service is the systemd unit that decides whether a node has a proxy which no DaemonSet or manifest of ours asks for.
type Service struct {
	Unit      string      `json:"unit"`
	Kind      ServiceKind `json:"kind"`
	Installer string      `json:"installer,omitempty"` // whose unit it is, unless it is the proxy's own
	Agent     bool        `json:"agent,omitempty"`     // it has no switch, and asks a server when it starts
	DropIn    bool        `json:"dropIn,omitempty"`    // our file that switches the proxy off is there
	Enabled   bool        `json:"enabled,omitempty"`   // the proxy is switched on in the service as it runs now
}

// ServiceKind is how a unit gives the node its proxy.
type ServiceKind string

// The kinds of service.
const (
	Runs   ServiceKind = "runs"   // kube-proxy is its process
	Embeds ServiceKind = "embeds" // kube-proxy is a part of its process
	Writes ServiceKind = "writes" // it writes a static pod when it starts
)

// HasProxy reports whether the unit itself runs a proxy, or is set to.
func (s Service) HasProxy() bool { return s.Enabled && s.Kind != Writes }

// State is that of a node whose only proxy is the unit's.
func (s Service) State() State {
	return map[ServiceKind]State{Runs: Systemd, Embeds: Embedded}[s.Kind]
}

// Turned returns the service with its proxy switched on or off by us.
func (s Service) Turned(on bool) Service {
	s.Enabled, s.DropIn = on, !on && !s.Agent
	return s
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
