package basis

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// One DaemonSet hands its pods to another in two steps: it is deleted without them, and the other is made and adopts
// them. A run that is killed in between leaves orphans, whose proxy no DaemonSet in the cluster describes any more.

// orphans is what the killed run's journal tells of them.
type orphans struct {
	released     *layout.Daemon         // the default DaemonSet that the run deleted
	releasedSpec string                 // its proxy
	fromPool     map[*facts.Node]string // the proxy of each orphan that mounts the data of a pool
}

func (b *Basis) recallOrphans() orphans {
	first := slices.IndexFunc(b.World.Nodes, (*facts.Node).Orphaned)
	if b.Earlier == nil || first < 0 {
		return orphans{}
	}
	start := b.Earlier.Start.Objects
	defaults := slices.DeleteFunc(layout.Daemons(start), func(d layout.Daemon) bool { return d.Parked() || d.IsPool() })
	found := orphans{released: b.World.Nodes[first].WouldBeServedBy(defaults), fromPool: map[*facts.Node]string{}}
	if found.released != nil {
		found.releasedSpec = b.SpecOf(*found.released, start)
	}
	specsByMounts := b.specsOfEarlierPools()
	for _, n := range b.World.Nodes {
		if !n.Orphaned() {
			continue
		}
		for _, pod := range n.Pods {
			found.fromPool[n] = cmp.Or(found.fromPool[n], specsByMounts[fmt.Sprint(pod.Mounts)])
		}
	}
	return found
}

// specsOfEarlierPools lists the proxies of the pools that the earlier run found or made, by the data that they mount.
func (b *Basis) specsOfEarlierPools() map[string]string {
	specs := map[string]string{}
	for ref, written := range b.Earlier.Objects {
		if ref.Kind != kube.DaemonSets {
			continue
		}
		for _, object := range append(slices.Clone(written), b.Earlier.Start.Objects[ref]) {
			pool := layout.DaemonOf(ref, object)
			if pool.IsPool() && len(pool.Mounts()) > 0 {
				specs[fmt.Sprint(pool.Mounts())] = b.SpecOf(pool, b.World.Objects)
			}
		}
	}
	return specs
}

// Released is the default DaemonSet that a killed run deleted, while its pods await adoption. Otherwise it is nil.
func (b *Basis) Released() *layout.Daemon { return b.orphans.released }

// Now is the node as it is. An orphan has a spec only if its mounts prove which.
func (b *Basis) Now(n *facts.Node) layout.Node {
	now := n.Node
	now.Spec = cmp.Or(now.Spec, b.orphans.fromPool[n])
	return now
}

// LikelySpec is the proxy that the node runs. An orphan that mounts no pool's data came from the released DaemonSet.
func (b *Basis) LikelySpec(n *facts.Node) string {
	if n.Orphaned() && b.Earlier != nil {
		return cmp.Or(b.orphans.fromPool[n], b.orphans.releasedSpec)
	}
	return n.Spec
}
