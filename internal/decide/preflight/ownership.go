package preflight

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
)

func takesOver(g *goal.Goal) findings {
	retires := g.World.Record.Wanted.Origin == "" && g.Plan.Wanted.Origin != ""
	if !retires || g.Plan.Rollback || g.Plan.Wanted.Default == layout.None {
		return nil
	}
	return note(cluster, "kpmigrate takes the proxy over from the installer, because %s. After an upgrade of the cluster, a run then brings the proxy up", g.Obstacle)
}

// editReachesNoProxy notices an edit of the ConfigMap that a retired installer left.
func editReachesNoProxy(g *goal.Goal) findings {
	daemon, objects := g.Retired()
	ref := layout.InstallerConfig()
	if daemon == nil || g.Installer != goal.Retired || g.World.Objects[ref] == nil {
		return nil
	}
	edited := maps.Clone(objects)
	edited[ref] = g.World.Objects[ref]
	before, errBefore := daemon.Proxy(objects)
	after, errAfter := daemon.Proxy(edited)
	fields := slices.Sorted(maps.Keys(proxy.ChangedFields(before, after)))
	if errBefore != nil || errAfter == nil && len(fields) == 0 {
		return nil
	}
	return warn(cluster, "%s was edited (%s) after kpmigrate took the proxy over, and no proxy is started from it now: declare the change in kube_proxy_config, and undo the edit",
		ref, cmp.Or(strings.Join(fields, ", "), "it no longer parses"))
}

func isADowngrade(c goal.Change) findings {
	if !skew.Before(c.New().Version, c.Old().Version) {
		return nil
	}
	return warn(c.Node.DisplayName(), "this is a downgrade, from %s to %s", c.Old().Version, c.New().Version)
}
