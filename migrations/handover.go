package migrations

import (
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
)

// handover stops whatever proxies a node has, and starts the wanted one. forms.go knows how to stop and start each form.
//
// The old proxy goes first. Its rules keep serving meanwhile, whereas an overlap could not prove the new one, since the
// old one holds the ports, and would evict a workload on a full node.
func handover(m move) []plan.Phase {
	return []plan.Phase{
		ahead(m.giveCredential(), m.writeStaticFiles(), m.pullImage(), m.probeBefore(), m.drainIPVS()).
			then(m.checkKubelet(), m.cordon(), m.armWatchdog()).
			undo(m.abandon()),
		do(m.bridgeModes(), m.removeIdleManifests(), m.stopProxy(), m.awaitOldProxyGone()).
			undo(m.startOldProxy()),
		do(m.startProxy()).
			then(m.watch(), m.cleanOldMode(), m.verify()).
			undo(m.stopNewProxy()),
		settled(m.writeIdleManifests(), m.disarm(), m.uncordon(), m.awaitNetwork()),
	}
}
