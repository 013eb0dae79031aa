package preflight

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// What has been run for real. docs/evidence.md says how; all else is known only from its source and from imitations.
const (
	testedInstaller   = "kubeadm"
	testedReplacement = string(dataplane.Calico)
)

func testedMinors() []int { return []int{29, 33, 34} }

// meetsUntested tells the operator of a plan that changes proxies where our tests have not been.
func meetsUntested(b *basis.Basis, planned *plan.Plan) finding.List {
	var met []string
	for _, n := range planned.Nodes {
		if !n.Swaps {
			continue
		}
		_, after := planned.Ends(n)
		met = append(met, untestedVersion(b.World.Version), untestedVersion(after.Version), n.Node.Unit.Installer)
		if n.Node.Writer != nil && n.Node.Writer.Name != installer.Systemd {
			met = append(met, n.Node.Writer.Name)
		}
		gainsOrLosesProxy := (n.To == layout.None) != (n.Node.State == layout.None)
		if r := b.World.Replacement; r != nil && gainsOrLosesProxy && b.Request.Replacement == "" {
			met = append(met, r.Name)
		}
	}
	if len(met) == 0 {
		return nil
	}
	for _, i := range b.World.Installers {
		met = append(met, i.Name)
	}
	met = slices.DeleteFunc(met, func(name string) bool { return name == "" || name == testedInstaller || name == testedReplacement })
	if len(met) == 0 {
		return nil
	}
	slices.Sort(met)
	text := "this kpmigrate has never been run with a real " + strings.Join(slices.Compact(met), " or ")
	if !b.World.Limited && len(b.Begun()) == 0 {
		text += ": try one node first, with --limit"
	}
	return finding.Warnf("untested", finding.Cluster, "%s", text)
}

func untestedVersion(version string) string {
	minor := facts.Minor(version)
	if minor == 0 || slices.Contains(testedMinors(), minor) {
		return ""
	}
	return fmt.Sprintf("Kubernetes 1.%d", minor)
}
