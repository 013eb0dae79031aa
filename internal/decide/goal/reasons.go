package goal

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// Reason says why a run has work on a node. Its value is the code under which status reports that.
type Reason finding.Code

// The reasons for which a proxy stops or starts.
const (
	FormDiffers    Reason = "form-differs"
	SettingsDiffer Reason = "settings-differ"
	NeedsRestart   Reason = "needs-restart"
)

// The reasons for work on a node whose proxy stays.
const (
	WrongLabel     Reason = "wrong-label"
	WrongManifests Reason = "wrong-manifests"
	StaleRules     Reason = "stale-rules"
	LeftCordoned   Reason = "left-cordoned"
	SpareFiles     Reason = "spare-files"
	SpareToken     Reason = "spare-token"
	UnitHalfTurned Reason = "unit-half-turned"
	AgentIsOff     Reason = "agent-is-off"
)

// Reasons lists why the node is not as the goal wants it. A stop or start of its proxy covers all else.
func (c Change) Reasons() []Reason {
	switch {
	case c.Node.Access == facts.Unread || c.Node.LeftAlone():
		return nil
	case c.Swaps && c.From.State != c.To.State:
		return []Reason{FormDiffers}
	case c.Swaps && (c.Reconfigures() || c.Wish.RestartReason != ""):
		return []Reason{SettingsDiffer}
	case c.Swaps:
		return []Reason{NeedsRestart}
	}
	managed := c.Node.Managed()
	var reasons []Reason
	for _, row := range []struct {
		reason Reason
		holds  bool
	}{
		{WrongLabel, layout.LabelsOf(c.Node.Object.Labels) != c.Goal.Nodes[c.Node.UID].Labels},
		{WrongManifests, !slices.EqualFunc(c.From.Manifests, c.To.Manifests, layout.Manifest.Same)},
		{StaleRules, managed && c.OwesCleanUp() && c.Leftovers().Total() > 0},
		{LeftCordoned, managed && c.LeftCordoned()},
		{SpareFiles, managed && c.HasSpareFiles()},
		{SpareToken, managed && c.hasSpareToken()},
		{UnitHalfTurned, c.TurnsUnit()},
		{AgentIsOff, c.EnablesAgent()},
	} {
		if row.holds {
			reasons = append(reasons, row.reason)
		}
	}
	return reasons
}

// LeftCordoned holds where a run has cordoned the node or made a trial pod there, and has not cleared that away.
func (c Change) LeftCordoned() bool { return c.Node.Cordoned() || c.Node.HasTrialPod }

// HasSpareFiles holds where the host has a watchdog, a credential or a proxy's files that the goal does not need.
func (c Change) HasSpareFiles() bool {
	seen := c.Node.Seen
	needed := c.To.OwnSpecs()
	for id := range seen.Specs {
		if !slices.Contains(needed, id) {
			return true
		}
	}
	return seen.Armed || seen.HasCredential && len(needed) == 0
}

func (c Change) hasSpareToken() bool {
	needed := 0
	if len(c.To.OwnSpecs()) > 0 && c.Node.Token() != "" {
		needed = 1
	}
	return len(c.Node.Tokens) > needed
}
