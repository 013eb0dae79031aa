package replacement

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Options are settings of a plugin that decide how it serves Services, under the plugin's own names for them.
type Options map[string]string

// behaviour is the Options of one agent.
type behaviour struct {
	options Options
	// outranked has the options on which our controls have no effect, such as one that is given as an argument.
	outranked []string
	release   *version.Version // nil if the image's tag names none
}

func (b behaviour) atLeast(major, minor uint) bool {
	return b.release != nil && b.release.AtLeast(version.MajorMinor(major, minor))
}

// olderThan is false for an unknown release.
func (b behaviour) olderThan(major, minor uint) bool {
	return b.release != nil && !b.atLeast(major, minor)
}

// behaviourOn is that of the node's agent, or of the next one to start, once the written options are in force.
func (r *Replacement) behaviourOn(node string, written Options) behaviour {
	agent, runs := r.nodes[node]
	if !runs {
		agent = r.templates[0]
	}
	b := agent.behaviour
	b.options = maps.Clone(b.options)
	for name, value := range written {
		if !slices.Contains(b.outranked, name) {
			b.options[name] = value
		}
	}
	return b
}

// Plane is the data plane that the node has once the plugin serves it, with the written options in force.
func (r *Replacement) Plane(node string, written Options, caches []DNSCache) dataplane.Plane {
	if r.plugin.plane == nil {
		return dataplane.Plane{Name: dataplane.Other}
	}
	b := r.behaviourOn(node, written)
	// Thousands of nodes share a few, and making one compiles its patterns.
	return r.planes.Get(fmt.Sprint(b.options, b.release, caches), func() dataplane.Plane { return r.plugin.plane(b, caches) })
}

// MoveOptions are those that every move writes, with those that an unfinished move has already given to some nodes.
func (r *Replacement) MoveOptions() Options {
	options := Options{}
	maps.Copy(options, r.templates[0].moveOptions)
	return options
}

// Keep adds to the written options whatever averts a loss on the node. It adds nothing if no option does.
func (r *Replacement) Keep(node string, loss dataplane.Effect, written Options) {
	if r.plugin.keep == nil {
		return
	}
	b := r.behaviourOn(node, written)
	for name, value := range r.plugin.keep(b, loss) {
		if !slices.Contains(b.outranked, name) {
			written[name] = value
		}
	}
}

// CanKeep reports whether a move would write an option to keep the feature.
func (r *Replacement) CanKeep(feature dataplane.Feature) bool {
	if !r.Has(Serve) {
		return false
	}
	loss := dataplane.Effect{Feature: feature, Addresses: []dataplane.Address{{Ethernet: true}}}
	always := feature == dataplane.HealthPort && r.Has(HealthPort)
	return always || len(r.plugin.keep(r.templates[0].behaviour, loss)) > 0
}

// SetOptions puts the options among the values, where they hold for all nodes.
func (r *Replacement) SetOptions(values Values, written Options) {
	for _, c := range r.Controls(Behaviour) {
		if value, isWritten := written[c.Field()]; isWritten {
			values[c.Key()] = c.encode(value)
		}
	}
}

// SetOverride puts among the values an Override that switches its nodes on with the options.
func (r *Replacement) SetOverride(values Values, written Options) {
	for _, c := range r.Controls(Override) {
		spec := c.On
		for name, value := range written {
			spec = spec.With(value, "defaults", name)
		}
		values[c.Key()] = spec
	}
}

// UpgradeSettings names the settings that keep an upgrade of the plugin from undoing a move with these options.
func (r *Replacement) UpgradeSettings(written Options) string {
	var kept []string
	for _, c := range r.Controls(Behaviour) {
		if value, isWritten := written[c.Field()]; isWritten {
			kept = append(kept, fmt.Sprintf("%s: %s", c.Field(), c.encode(value)))
		}
	}
	if len(kept) == 0 {
		return r.templates[0].lasting
	}
	return fmt.Sprintf("%s. Keep %s too", r.templates[0].lasting, strings.Join(kept, " and "))
}

// HasOptions reports whether the options hold for all nodes already.
func (r *Replacement) HasOptions(written Options) bool {
	now, wanted := r.Values(Behaviour), r.Values(Behaviour)
	r.SetOptions(wanted, written)
	return maps.EqualFunc(now, wanted, kube.Object.Equal)
}
