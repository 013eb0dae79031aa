package preflight

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// CodeNotReady marks a node that a run passes over.
const CodeNotReady = "node-not-ready"

func nodeIsNotReady(c Cluster, n *facts.Node) finding.List {
	othersInScope := func(change goal.Change) bool { return !change.Node.PassedOver() }
	if len(c.Goal.Changes) > 0 && !slices.ContainsFunc(c.Goal.Changes, othersInScope) && !c.Rollback {
		return finding.Refusef(CodeNotReady, n.DisplayName(), "%s, and neither is any other in this run", n.NotReady)
	}
	text := "is passed over, because " + n.NotReady
	if _, behind := c.Goal.Record.AtEnd.Behind[n.Name]; behind {
		text += ". It stays as it is, and the first run after its return catches it up"
	}
	if !n.Silent && n.Err == nil {
		text += ". To change it as it is, name it alone in --limit"
	}
	return finding.Warnf(CodeNotReady, n.DisplayName(), "%s", text)
}
