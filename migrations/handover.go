package migrations

import (
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
)

// handover stops whatever proxies a node has, and starts the wanted one. forms.go knows how to stop and start each form.
//
// The old proxy goes first. Its rules keep serving meanwhile, whereas an overlap could not prove the new one, since the
// old one holds the ports, and would evict a workload on a full node.
func handover(m move) []plan.Phase {
	// Draining IPVS takes minutes, so by default many nodes do it ahead of their turns. But it changes their data path,
	// and an operator who gives --serial has said how many nodes may be changing at once.
	paced := len(m.Request.Serial) > 0
	return []plan.Phase{
		// Get ready. Also between two DaemonSets the node needs a credential and files: its watchdog can start only a static pod.
		ahead(m.giveCredential(), m.writeStaticFiles(), m.pullImage(), m.probeBefore(), when(!paced, m.drainIPVS())).
			then(when(paced, m.drainIPVS()), independent(m.checkKubelet()), m.cordon(), m.armWatchdog()).
			undo(m.abandon()),
		// Stop the old proxy.
		do(m.bridgeModes(), m.removeIdleManifests(), m.stopProxy(), m.awaitOldProxyGone()).
			undo(m.startOldProxy()),
		// Start the new one. The old mode's rules go before the probe, which they would otherwise answer.
		do(m.startProxy(), m.outlastOwnProbes(), m.cleanOldMode(), m.verify()).
			undo(m.stopNewProxy()),
		settled(m.writeIdleManifests(), m.tidyUp(), m.uncordon(), m.awaitNetwork()),
	}
}
