package replacement

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Label marks the Nodes that an Override applies to, with the value "on".
const Label = "kpmigrate.io/replacement"

// Role is what a control does.
type Role int

const (
	// Address gives the agents the API server's own address.
	Address Role = iota
	// CleanUp keeps them from deleting kube-proxy's rules.
	CleanUp
	// HealthPort makes them answer on port 10256.
	HealthPort
	// Behaviour is an option that keeps something which works under kube-proxy. It is written only where that is used.
	Behaviour
	// Serve makes them serve Services on every node.
	Serve
	// Override makes them serve on the Nodes with Label. A plugin that has one moves node by node.
	Override
)

// Control is a field of one of the plugin's objects that a run may write. A nil value means that the field is absent.
type Control struct {
	Role Role
	Ref  kube.Ref
	Path []string
	// Kind is set where the object exists only for this field, and so comes and goes with it.
	Kind string
	Now  kube.Object
	On   kube.Object // what a move to the plugin needs; Now if that will do

	isNumber bool // and not a string
}

// Field is the name of the control's field.
func (c Control) Field() string { return c.Path[len(c.Path)-1] }

func (c Control) encode(option string) kube.Object {
	if c.isNumber {
		return kube.Object(option)
	}
	return kube.Encode(option)
}

// Key names the control in a journal.
func (c Control) Key() string {
	ref, _ := c.Ref.MarshalText() // it cannot fail
	return string(ref) + " " + strings.Join(c.Path, ".")
}

// Values holds a value for some controls, by their keys.
type Values map[string]kube.Object

// Controls lists what a run may write, in the order in which a move sets it. It is empty for a plugin that we cannot switch.
func (r *Replacement) Controls(roles ...Role) []Control {
	if r == nil || len(r.templates) == 0 {
		return nil
	}
	var controls []Control
	for _, c := range r.templates[0].controls {
		if len(roles) == 0 || slices.Contains(roles, c.Role) {
			controls = append(controls, c)
		}
	}
	return controls
}

// Has reports whether the plugin has such a control.
func (r *Replacement) Has(role Role) bool { return len(r.Controls(role)) > 0 }

// Values returns those of the controls as they are.
func (r *Replacement) Values(roles ...Role) Values {
	values := Values{}
	for _, c := range r.Controls(roles...) {
		values[c.Key()] = c.Now
	}
	return values
}

// Knows reports whether the values include that of the role's control.
func (r *Replacement) Knows(values Values, role Role) bool {
	return slices.ContainsFunc(r.Controls(role), func(c Control) bool {
		_, known := values[c.Key()]
		return known
	})
}

// IsSet reports whether the values have the role's control as a move needs it.
func (r *Replacement) IsSet(values Values, role Role) bool {
	return slices.ContainsFunc(r.Controls(role), func(c Control) bool {
		if role == Override {
			return values[c.Key()] != nil // the object is ours, whichever options it holds
		}
		return c.On != nil && values[c.Key()].Equal(c.On)
	})
}

// Set gives the controls of the roles, among the values, what a move needs.
func (r *Replacement) Set(values Values, roles ...Role) {
	for _, c := range r.Controls(roles...) {
		values[c.Key()] = c.On
	}
}

// SetAddress names the API server among the values, if new pods would still go through the kubernetes Service. The error
// says why they cannot be given that server.
func (r *Replacement) SetAddress(values Values, server string, neighbours Neighbours) error {
	if !r.TemplateViaClusterIP() {
		return nil
	}
	parsed, err := url.Parse(server)
	switch {
	case !r.Has(Address):
		return errors.New("it has no setting for that which we can write")
	case err != nil || isService(server, r.service):
		return errors.New("neither kube-proxy nor the cluster names another address")
	// A balancer on each host, as kubespray runs, serves the agents well. But a pod has a loopback of its own (calico#9141).
	case isLoopback(parsed.Hostname()) && r.templates[0].operated:
		return fmt.Errorf("kube-proxy's own, %s, would also go to the operator's pods that are not on the host's network", server)
	case isLoopback(parsed.Hostname()) && neighbours.addressReader != "":
		return fmt.Errorf("kube-proxy's own, %s, would also go to pod %s, which is not on the host's network", server, neighbours.addressReader)
	}
	for _, c := range r.Controls(Address) {
		values[c.Key()] = c.Now.With(parsed.Hostname(), serviceHost).With(cmp.Or(parsed.Port(), "443"), "KUBERNETES_SERVICE_PORT")
	}
	return nil
}

// ChooseServer picks the API address for the agents: the one that most proxies use, since their health proves it. One
// on loopback holds only if they all use it, as under kubespray and unlike on kops's control planes. Where the proxies
// name none, it returns the published one.
func (r *Replacement) ChooseServer(proxyServers []string, published string) string {
	votes := map[string]int{}
	for _, server := range proxyServers {
		if !isService(server, r.service) {
			votes[server]++
		}
	}
	best := ""
	for _, server := range slices.Sorted(maps.Keys(votes)) {
		parsed, err := url.Parse(server)
		holdsEverywhere := err == nil && (!isLoopback(parsed.Hostname()) || votes[server] == len(proxyServers))
		if holdsEverywhere && votes[server] > votes[best] {
			best = server
		}
	}
	return cmp.Or(best, published)
}

// Obstacle says why the controls would not switch the plugin on for a node, or nothing.
func (r *Replacement) Obstacle(node string) string { return r.nodes[node].obstacle }

// ForcesCleanUp says what outranks the CleanUp control on a node, or nothing.
func (r *Replacement) ForcesCleanUp(node string) string { return r.nodes[node].forcedCleanUp }

// ForeignConfigMaps stands for a plugin's ConfigMaps outside kube-system, only as a permission.
const ForeignConfigMaps kube.Kind = "v1/foreignconfigmaps"

// Write is a permission that a control may need.
type Write struct {
	For, Kind kube.Kind
	Verbs     string
	Names     []string
}

// Writes lists them all. The API cannot limit a creation by name.
func Writes() []Write {
	writes := []Write{
		{ForeignConfigMaps, kube.ConfigMaps, "create", nil},
		{ForeignConfigMaps, kube.ConfigMaps, "update delete", []string{calicoEndpoint}},
		{ForeignConfigMaps, kube.ConfigMaps, "update", []string{ciliumConfigMap}},
	}
	for _, kind := range []kube.Kind{felixConfigurations, nativeFelixConfigurations, installations} {
		writes = append(writes, Write{kind, kind, "update", []string{"default"}})
	}
	for _, kind := range []kube.Kind{ciliumNodeConfigs, oldCiliumNodeConfigs} {
		writes = append(writes, Write{kind, kind, "create", nil}, Write{kind, kind, "update delete", []string{ownNodeConfig}})
	}
	return writes
}
