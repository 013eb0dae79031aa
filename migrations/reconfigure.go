package migrations

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// reconfigureDaemonSet changes version, mode or settings by moving the node to another DaemonSet. The old one stays
// for a put-back, and the static files are for the fallback.
func reconfigureDaemonSet(m move) []plan.Phase {
	return []plan.Phase{
		ahead(m.giveCredential(), m.writeStaticFiles(), m.pullImage(), m.probeBefore(), m.drainIPVS()).
			then(m.checkKubelet(), m.cordon(), m.armWatchdog()).
			undo(m.abandon()),
		do(m.bridgeModes(), m.removeIdleManifests(), m.labelOff(), m.awaitOldProxyGone()).
			undo(m.startOldProxy()),
		do(m.labelNew(), m.awaitFirstSync()).
			then(m.watch(), m.cleanOldMode(), m.verify()).
			undo(m.stopNewProxy()),
		settled(m.writeIdleManifests(), m.disarm(), m.uncordon(), m.awaitNetwork()),
	}
}

// reconfigureStatic exchanges one manifest for another. The old proxy's files stay until the new one has synced.
func reconfigureStatic(m move) []plan.Phase {
	return []plan.Phase{
		ahead(m.giveCredential(), m.writeStaticFiles(), m.pullImage(), m.probeBefore(), m.drainIPVS()).
			then(m.checkKubelet(), m.cordon(), m.armWatchdog()).
			undo(m.abandon()),
		do(m.bridgeModes(), m.removeIdleManifests(), m.labelOff(), m.removeManifest(), m.awaitOldProxyGone()).
			undo(m.startOldProxy()),
		do(m.writeManifest(), m.awaitFirstSync(), m.labelNew()).
			then(m.watch(), m.cleanOldMode(), m.verify()).
			undo(m.stopNewProxy()),
		settled(m.disarm(), m.uncordon(), m.awaitNetwork()),
	}
}

// reconfigureWithoutSSH has no watchdog. So where the node has room one write to its label moves it, and a run that
// is killed cannot leave it between two proxies.
func reconfigureWithoutSSH(m move) []plan.Phase {
	return []plan.Phase{
		do(m.pullImage(), m.probeBefore(), m.cordon()).undo(m.uncordon()),
		do(m.swapPods(), m.watch(), m.verify()).undo(m.reversed().swapPods()),
		settled(m.uncordon()),
	}
}

func (m move) swapPods() steps {
	return slices.Concat(
		step(tasks.Vacate{Always: m.labels == m.To.Labels}, "the new pod would evict a workload"),
		step(tasks.Label{Before: m.between, After: m.To.Labels}, "the DaemonSets then swap their pods"),
		step(tasks.AwaitPod{Pool: m.To.Labels.Slot, Proxy: m.New()}, "if it fails, the old proxy is put back"))
}
