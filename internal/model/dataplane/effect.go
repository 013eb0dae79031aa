package dataplane

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
)

// Outcome says what becomes of a feature that the cluster uses.
type Outcome string

// The outcomes, the gravest first.
const (
	Lost    Outcome = "lost"    // something that works will stop, so the plan is refused unless that is allowed
	Differs Outcome = "differs" // behaviour changes, perhaps without harm
	Kept    Outcome = "kept"    // it would have been lost, but for a setting that the run writes
)

// Effect is one thing that a change does to the operator's Services.
type Effect struct {
	Feature Feature `json:"feature"`
	Outcome Outcome `json:"outcome"`
	From    Name    `json:"from"`
	To      Name    `json:"to"`
	// Text says what happens, or if the feature is kept, names it.
	Text string `json:"text"`
	// Services holds each namespace/name. It is empty where all of a node's Services are hit alike.
	Services []string `json:"services,omitempty"`
	Hosts    []string `json:"hosts,omitempty"`
	// Evidence is what shows that the cluster uses the feature, such as an address or a file.
	Evidence []string `json:"evidence,omitempty"`
	// Setting keeps the feature, or would keep it.
	Setting string `json:"setting,omitempty"`
	Source  string `json:"source,omitempty"`
	// Allowed marks a loss that the operator accepts.
	Allowed bool `json:"allowed,omitempty"`

	// Addresses are those of one host that are hit. Merging leaves them out.
	Addresses []Address `json:"-"`
}

// String is the effect in one sentence, with the first few of its Services.
func (e Effect) String() string {
	text := e.Text
	if len(e.Evidence) > 0 {
		text += " (" + display.Names(e.Evidence) + ")"
	}
	if len(e.Services) > 0 {
		text += ", for " + display.Names(e.Services)
	}
	if e.Outcome == Kept {
		return fmt.Sprintf("%s: kept under %s by %s", text, e.To.Phrase(), e.Setting)
	}
	if e.From == e.To {
		return "with the new settings, " + text
	}
	return fmt.Sprintf("under %s, %s", e.To.Phrase(), text)
}

// Remedy says how to avoid the effect. It is empty if we know no way.
func (e Effect) Remedy() string {
	var remedies []string
	if workaround := Describe(e.Feature).Remedy; workaround != "" {
		remedies = append(remedies, workaround)
	}
	if e.Setting != "" {
		remedies = append(remedies, "use "+e.Setting)
	}
	return strings.Join(remedies, ", or ")
}

// AcceptedBy reports whether the operator has named the loss: by its kind of way, or by every one of its Services.
func (e Effect) AcceptedBy(losses ways.Losses) bool {
	kind := Describe(e.Feature).Breaks
	if len(e.Services) == 0 {
		return losses.Accepts("", kind)
	}
	return !slices.ContainsFunc(e.Services, func(service string) bool { return !losses.Accepts(service, kind) })
}

// Forecast gathers the effects on many hosts. Its zero value is ready for use.
type Forecast struct{ effects []Effect }

// Add takes one host's effects. Hosts with the same effect share it.
func (f *Forecast) Add(host string, effects []Effect) {
	for _, effect := range effects {
		i := slices.IndexFunc(f.effects, func(other Effect) bool {
			return other.Feature == effect.Feature && other.Outcome == effect.Outcome && other.From == effect.From && other.To == effect.To
		})
		if i < 0 {
			i = len(f.effects)
			f.effects = append(f.effects, effect)
			f.effects[i].Evidence = nil
			f.effects[i].Addresses = nil
		}
		merged := &f.effects[i]
		merged.Hosts = append(merged.Hosts, host)
		merged.Services = union(merged.Services, effect.Services)
		merged.Evidence = append(merged.Evidence, effect.Evidence...)
	}
}

// Effects lists them with the gravest first.
func (f *Forecast) Effects() []Effect {
	effects := slices.Clone(f.effects)
	for i := range effects {
		effects[i].Evidence = slices.Compact(slices.Sorted(slices.Values(effects[i].Evidence)))
	}
	gravity := []Outcome{Lost, Differs, Kept}
	slices.SortStableFunc(effects, func(a, b Effect) int {
		return cmp.Compare(slices.Index(gravity, a.Outcome), slices.Index(gravity, b.Outcome))
	})
	return effects
}
