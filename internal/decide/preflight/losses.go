package preflight

import (
	"fmt"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
)

// servicesSuffer refuses each predicted loss that the operator has not named, whichever operation causes it. A finding's
// code is the name of its feature.
func servicesSuffer(c Cluster) (found finding.List) {
	for _, effect := range c.Goal.Effects {
		text := effect.String()
		if remedy := effect.Remedy(); remedy != "" {
			text += ": " + remedy
		}
		level := finding.Warning
		switch {
		case effect.Outcome == dataplane.Kept:
			continue
		case effect.Outcome == dataplane.Lost && !effect.Allowed:
			level = finding.Refusal
			text += "; " + waysOn(c, effect)
		}
		found = append(found, finding.New(level, finding.Code(effect.Feature), effect.Hosts, text)...)
	}
	return found
}

// waysOn says how to go ahead in spite of a loss.
func waysOn(c Cluster, loss dataplane.Effect) string {
	accept := fmt.Sprintf("or accept that with --allow=%s", allowanceFor(loss))
	if !c.Request.EnableReplacement && c.Request.Replacement == "" && !loss.To.IsProxy() && c.World.Replacement.CanKeep(loss.Feature) {
		return "or pass --enable-replacement, which writes that setting; " + accept
	}
	return accept
}

// allowanceFor is the narrowest value of --allow that accepts a loss and can still be read.
func allowanceFor(loss dataplane.Effect) string {
	const mostNames = 5
	kind := dataplane.Describe(loss.Feature).Breaks
	switch {
	case goal.TrapFor(loss.Feature) != "":
		return goal.TrapFor(loss.Feature)
	// Such a loss hits every NodePort, and to name those Services would also accept the loss of their other ways.
	case kind == ways.SecondaryNodePort:
		return request.NamedLoss + string(kind)
	case len(loss.Services) == 0 || len(loss.Services) > mostNames && kind != "":
		return request.NamedLoss + string(kind)
	}
	return request.NamedLoss + strings.Join(loss.Services, ",")
}
