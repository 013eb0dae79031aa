package migrations

import (
	"slices"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// The steps that prove a change.

// probes is false only for a removal with --replacement=none, after which no Service is meant to answer.
func (m move) probes() bool { return !m.Removes() || m.Request.Replacement != request.ReplacementNone }

func (m move) probeBefore() steps {
	task := tasks.ProbeBefore{Required: m.Removes(), PeersChange: m.Goal.Switchover.Enables || m.Request.NodeHook != ""}
	return when(m.probes(), step(task, "to know what works now"))
}

// acceptedLosses lets a rollback take away what only some data planes serve. The run that it undoes may have added that, as
// a change to iptables mode adds NodePorts on every address.
func acceptedLosses(b *basis.Basis) ways.Losses {
	losses := b.Request.Losses()
	if b.Rollback {
		for _, kind := range []ways.Kind{ways.Hairpin, ways.SecondaryNodePort, ways.LocalhostNodePort, ways.HealthPort} {
			losses.Named = append(losses.Named, string(kind))
		}
	}
	return losses
}

// outlastOwnProbes is for a proxy whose pod has a liveness or startup probe. kubeadm's has none.
func (m move) outlastOwnProbes() steps {
	lasts := m.New().KilledWithin
	return when(lasts > 0, step(tasks.Watch{Spec: m.To.Spec, For: lasts}, "its own probes could kill it until then"))
}

func (m move) verify() steps {
	task := tasks.Verify{Losses: acceptedLosses(m.Basis), Plane: m.Planes().To}
	why := "if what worked has stopped, the old proxy is put back"
	if !m.Swaps || m.Removes() && !m.putsBack() {
		why = "Services must work"
	}
	if m.To.State != layout.None && m.To.State != layout.Embedded {
		task.Proxy = new(m.New())
	}
	own := step(tasks.Hook{Flag: "--verify", Command: m.Request.Verify, Timeout: hookTimeout, Checks: true}, "its failure counts as a failed probe")
	probed := m.probes() && (m.To.State.Runs() || m.To.State == layout.None)
	return slices.Concat(when(probed, slices.Concat(step(task, why), m.keepsUp())), when(m.Request.Verify != "", own))
}

// keepsUp is for a run that gives the node another data plane, or other settings. A rollback restores what the operator had.
func (m move) keepsUp() steps {
	// An operator who has slowed the old proxy down this much wants it so.
	const slow = 10 * time.Second
	changes := m.Reconfigures() || m.Removes() && m.Swaps
	accepted := m.Request.Allows(request.TrapSlowSync) || m.Request.Losses().All
	if !changes || accepted || m.Rollback || m.Node.Access != facts.Shell {
		return nil
	}
	period := m.Specs[m.To.Spec].Traffic().MinSyncPeriod
	if period > slow && period <= m.Specs[m.Safe.Spec].Traffic().MinSyncPeriod {
		return nil
	}
	dns, port := m.World.Ways.DNSOverTCP()
	if dns == nil {
		return nil
	}
	task := tasks.KeepsUp{Selector: dns.Selector, Port: port.Number, TargetPort: port.Endpoints[0].Address.Port()}
	return step(task, "a data plane that does not follow changes passes every other check")
}

func (m move) deleteStrayWitness() steps {
	stray := m.World.Ways.Find(kube.System + "/" + tasks.WitnessName(m.Node.Name))
	return when(stray != nil, step(tasks.DeleteWitness{}, "an interrupted run left it"))
}

// verifyMended looks again at a broken node that the run's other steps may have mended.
func (m move) verifyMended() steps {
	accepted := m.Node.Verdict.AcceptedBy(m.Request.Losses())
	return when(m.StaysBroken() && m.MayMendWithoutRestart() && !accepted, slices.Concat(m.probeBefore(), m.verify()))
}

func (m move) startProbePod() steps {
	return when(m.probes() && len(m.drain()) > 0, step(tasks.StartProbePod{Image: m.Old().Image}, "the drain takes the others away"))
}
