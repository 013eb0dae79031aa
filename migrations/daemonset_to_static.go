package migrations

import "github.com/kpmigrate/kpmigrate/internal/decide/plan"

// daemonSetToStatic stops the old proxy first. Its rules keep serving meanwhile, while an overlap could not prove the
// new one and would evict a workload on a full node. The label comes last, since the API has no part in starting a
// static pod and an outage of it must not delay one.
func daemonSetToStatic(m move) []plan.Phase {
	return []plan.Phase{
		ahead(m.giveCredential(), m.writeStaticFiles(), m.pullImage(), m.probeBefore(), m.drainIPVS()).
			then(m.checkKubelet(), m.cordon(), m.armWatchdog()).
			undo(m.abandon()),
		do(m.bridgeModes(), m.removeIdleManifests(), m.labelOff(), m.awaitOldProxyGone()).
			undo(m.startOldProxy()),
		do(m.writeManifest(), m.awaitFirstSync(), m.labelNew()).
			then(m.watch(), m.cleanOldMode(), m.verify()).
			undo(m.stopNewProxy()),
		settled(m.disarm(), m.uncordon(), m.awaitNetwork()),
	}
}
