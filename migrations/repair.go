package migrations

import "github.com/kpmigrate/kpmigrate/internal/decide/plan"

// repair is for a node that is broken or runs two proxies, as after a killed run, and for a rollback to such a state.
// It also moves a proxy to or from a systemd unit.
// It stops the proxies of every form that the node has, and starts the wanted one.
func repair(m move) []plan.Phase {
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
