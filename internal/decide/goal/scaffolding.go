package goal

import (
	"maps"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Scaffolding is what a run needs on the way and takes down at its end.

// scaffolding lists the transit pool, the pools for put-backs, and the account of the watchdogs' static proxies.
func (g *Goal) scaffolding() map[kube.Ref]kube.Object {
	specs := map[string]bool{g.Owner.TransitSpec: true}
	needsAccount := false
	for _, c := range g.Changes {
		if c.needsPoolForPutBack() {
			specs[c.Safe.Spec] = true
		}
		needsAccount = needsAccount || len(c.StaticProxies()) > 0
	}
	delete(specs, "")
	objects := map[kube.Ref]kube.Object{}
	for spec := range specs {
		maps.Copy(objects, g.passingPool(spec))
	}
	if needsAccount {
		maps.Copy(objects, layout.NewAccount())
	}
	return objects
}

// passingPool is the objects of a pool for a proxy, unless the goal has that pool for good.
func (g *Goal) passingPool(spec string) map[kube.Ref]kube.Object {
	name := layout.PoolName(spec)
	if g.Objects[layout.Pool(name)] != nil {
		return nil
	}
	objects, _ := layout.NewDaemon(name, g.Specs[spec], nil) // the proxy was read from a DaemonSet, so it can be one
	return objects
}

// keepTransitData keeps the ConfigMap of the transit pool when the pool goes. The pods that the installer's DaemonSet
// adopts still mount it, and could not restart without it.
func (g *Goal) keepTransitData() {
	if g.Transit == "" {
		return
	}
	objects := g.passingPool(g.Owner.TransitSpec)
	pool := layout.Pool(g.Transit)
	for _, ref := range layout.DaemonOf(pool, objects[pool]).Mounts() {
		g.Objects[ref] = objects[ref]
		if existing := g.basis.World.Objects[ref]; existing != nil {
			g.Objects[ref] = existing
		}
	}
}

// needsPoolForPutBack holds where a rollback changes the default DaemonSet's proxy under a node. If the node's turn
// fails, that DaemonSet can no longer give it the proxy that it had.
func (c Change) needsPoolForPutBack() bool {
	changesUnder := c.From.OnDefault() && c.To.OnDefault() && c.From.Spec != c.To.Spec
	return c.Rollback && c.Swaps && changesUnder && c.Old().Image != ""
}
