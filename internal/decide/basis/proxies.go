package basis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// Proxies knows every proxy by the ID of its spec. Thousands of nodes share a few proxies, so whatever follows from
// one is worked out once and remembered.
type Proxies struct {
	Specs map[string]proxy.Spec
	// Usual is the proxy that a node gets if nothing tells which one it had.
	Usual func() string

	world     *facts.World
	runNumber int
	trust     string // the digest of the CA bundle

	rendered    map[string]Rendering
	overridden  map[string]string
	differences map[[2]string][]string
	changed     map[[2]string][]string
}

func newProxies(w *facts.World, runNumber int) *Proxies {
	specs := map[string]proxy.Spec{}
	for _, journal := range w.Journals {
		maps.Copy(specs, journal.Start.Specs)
	}
	maps.Copy(specs, w.Specs)
	return &Proxies{
		Specs:       specs,
		Usual:       sync.OnceValue(func() string { return usualSpec(w) }),
		world:       w,
		runNumber:   runNumber,
		trust:       hostscript.File{Data: w.CA}.Digest(),
		rendered:    map[string]Rendering{},
		overridden:  map[string]string{},
		differences: map[[2]string][]string{},
		changed:     map[[2]string][]string{},
	}
}

// usualSpec is the proxy that most nodes run, or else that of a DaemonSet, or else what most ran before earlier runs.
func usualSpec(w *facts.World) string {
	running := map[string]int{}
	for _, n := range w.Nodes {
		running[n.Spec]++
	}
	id := facts.Commonest(running)
	for _, ref := range layout.SortedRefs(w.Daemons) {
		id = cmp.Or(id, w.Daemons[ref].SpecID)
	}
	earlier := map[string]int{}
	for _, journal := range w.Journals {
		for _, n := range journal.Start.Nodes {
			earlier[n.Spec]++
		}
	}
	return cmp.Or(id, facts.Commonest(earlier))
}

// add remembers a spec and returns its ID. Equal specs may differ in their bytes, and a static proxy's are compared
// with its files, so the first one stays.
func (p *Proxies) add(spec proxy.Spec) string {
	id := spec.ID()
	if _, known := p.Specs[id]; !known {
		p.Specs[id] = spec
	}
	return id
}

// SpecOf is the ID of a DaemonSet's proxy, with its data taken from the objects. It is empty for a proxy that is not
// understood. The answer is not remembered, so ask once and not for each node.
func (p *Proxies) SpecOf(daemon layout.Daemon, objects map[kube.Ref]kube.Object) string {
	spec, err := daemon.Proxy(objects)
	if err != nil {
		return ""
	}
	return p.add(spec)
}

// Settings are empty for a proxy that is not understood.
func (p *Proxies) Settings(id string) proxy.Settings {
	if spec, known := p.Specs[id]; known {
		return spec.Settings()
	}
	return proxy.Settings{}
}

// Override returns the ID of the proxy that base becomes with the overrides.
func (p *Proxies) Override(base proxy.Spec, overrides proxy.Overrides) (string, error) {
	key := fmt.Sprintf("%s %s %s %s %s %s", base.ID(), overrides.Version, overrides.Mode, overrides.ModeConfigs, overrides.Config, overrides.Patches)
	if id, known := p.overridden[key]; known {
		return id, nil
	}
	spec, err := base.With(overrides)
	if err != nil {
		return "", err
	}
	p.overridden[key] = p.add(spec)
	return p.overridden[key], nil
}

// Diff lists what differs between two known proxies.
func (p *Proxies) Diff(before, after string) []string {
	pair := [2]string{before, after}
	if _, compared := p.differences[pair]; !compared {
		p.differences[pair] = proxy.Diff(p.Specs[before], p.Specs[after])
	}
	return p.differences[pair]
}

// PodDifferences are those between two proxies that only a patch can make.
func (p *Proxies) PodDifferences(before, after string) []string {
	return slices.DeleteFunc(slices.Clone(p.Diff(before, after)), func(phrase string) bool {
		return !strings.HasPrefix(phrase, "pod ") && !strings.HasPrefix(phrase, "flag ")
	})
}

func (p *Proxies) knows(one, other string) bool {
	_, knowsOne := p.Specs[one]
	_, knowsOther := p.Specs[other]
	return knowsOne && knowsOther
}

// changedSettings names what differs between two known proxies, as the record's setters do.
func (p *Proxies) changedSettings(before, after string) []string {
	pair := [2]string{before, after}
	if settings, compared := p.changed[pair]; compared || before == after {
		return settings
	}
	settings := slices.Sorted(maps.Keys(proxy.ChangedFields(p.Specs[before], p.Specs[after]))) // the mode is one of them
	if p.Settings(before).Image != p.Settings(after).Image {
		settings = append(settings, record.SettingVersion)
	}
	if len(p.PodDifferences(before, after)) > 0 {
		settings = append(settings, record.SettingPatches)
	}
	p.changed[pair] = settings
	return settings
}
