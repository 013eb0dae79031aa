package migrations

import (
	"cmp"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// The steps that prove a change, and the pods that are tried before one.

func (m move) probes() bool { return !m.Removes() || m.Request.Replacement != request.ReplacementNone }

func (m move) probeBefore() steps {
	task := tasks.ProbeBefore{Required: m.Removes(), PeersChange: m.Goal.Switchover.Enables || m.Request.NodeHook != ""}
	return when(m.probes(), step(task, "to know what works now"))
}

func (m move) watch() steps {
	lasts := m.New().KilledWithin
	return when(lasts > 0, step(tasks.Watch{Spec: m.To.Spec, For: lasts}, "its own probes could kill it until then"))
}

func (m move) verify() steps {
	task := tasks.Verify{Losses: m.Request.Losses()}
	why := "if what worked has stopped, the old proxy is put back"
	if !m.Swaps || m.Removes() && !m.putsBack() {
		why = "Services must work"
	}
	if m.To.State != layout.None && m.To.State != layout.Embedded {
		task.Proxy = new(m.New())
	}
	own := step(tasks.Hook{Flag: "--verify", Command: m.Request.Verify, Timeout: hookTimeout, Checks: true}, "its failure counts as a failed probe")
	return slices.Concat(when(m.probes() && (m.To.State.Runs() || m.To.State == layout.None), step(task, why)), when(m.Request.Verify != "", own))
}

// verifyMended looks again at a broken node that the run's other steps may have mended.
func (m move) verifyMended() steps {
	accepted := m.Node.Verdict.AcceptedBy(m.Request.Losses())
	return when(m.StaysBroken() && m.MayMendWithoutRestart() && !accepted, slices.Concat(m.probeBefore(), m.verify()))
}

func (m move) startProbePod() steps {
	return when(m.probes() && len(m.drain()) > 0, step(tasks.StartProbePod{Image: m.Old().Image}, "the drain takes the others away"))
}

// addTrials lists the pods that the API must admit: the new one, and the old one for a put-back. A static pod runs
// whatever the API makes of its mirror.
func (m move) addTrials(trials map[string]kube.Object) {
	for _, n := range []layout.Node{m.To, m.Safe} {
		if !m.Swaps || !n.Daemon || trials[n.Spec] != nil {
			continue
		}
		objects, err := m.Specs[n.Spec].Objects()
		if err != nil {
			continue // a proxy that is not understood
		}
		pod := kube.Object(objects.Template).With("kube-proxy-trial", "metadata", "name")
		// The account that the run is about to make would be refused before anything else was looked at.
		account := kube.ServiceAccounts.In(kube.System, cmp.Or(m.Specs[n.Spec].ServiceAccount(), "default"))
		if m.World.Objects[account] == nil && m.Goal.Objects[account] != nil {
			pod = pod.Without("spec", "serviceAccountName").Without("spec", "serviceAccount")
		}
		trials[n.Spec] = pod
	}
}
