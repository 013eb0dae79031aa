package migrations

import "github.com/kpmigrate/kpmigrate/internal/decide/plan"

// staticToDaemonSet moves a node by its label (kubernetes#50705). The old manifest is the fallback, and a shadow takes
// its place afterwards if an installer would write it again.
func staticToDaemonSet(m move) []plan.Phase {
	return []plan.Phase{
		ahead(m.giveCredential(), m.writeStaticFiles(), m.pullImage(), m.probeBefore(), m.drainIPVS()).
			then(m.checkKubelet(), m.cordon(), m.armWatchdog()).
			undo(m.abandon()),
		do(m.bridgeModes(), m.removeIdleManifests(), m.labelOff(), m.removeManifest(), m.awaitOldProxyGone()).
			undo(m.startOldProxy()),
		do(m.labelNew(), m.awaitFirstSync()).
			then(m.watch(), m.cleanOldMode(), m.verify()).
			undo(m.stopNewProxy()),
		settled(m.writeIdleManifests(), m.disarm(), m.uncordon(), m.awaitNetwork()),
	}
}
