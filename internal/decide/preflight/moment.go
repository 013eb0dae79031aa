package preflight

import (
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// Moment is what the facts do not say: how the command was started, and what was learnt once its steps were known.
type Moment struct {
	DryRun    bool
	Scheduled bool // the CronJob started it
	// Reviewed is set when a person sees this plan before it runs, or has saved it.
	Reviewed bool
	CanPause bool   // there is a terminal to ask on in mid-run
	GoingOn  string // says what an unfinished run was asked for, if this one takes that over
	Lock     record.Lease

	// Estimate is how long the run should take, and FirstTurn its first node. Both are zero if no node has a turn.
	Estimate, FirstTurn time.Duration
	Now                 time.Time

	// MissingRights are the permissions that the steps need and the API does not give us. RightsCommand prints them.
	MissingRights []string
	RightsCommand string
	// RefusedPods has the API's answers to those of Plan.Trials that it did not admit.
	RefusedPods []error

	// Differences is where a saved plan is not this one, and WrongCluster is set if it is for another cluster.
	Differences, WrongCluster finding.List
}

// CheckMoment returns what speaks against running a plan now, and in this way.
func CheckMoment(b *basis.Basis, planned *plan.Plan, m Moment) finding.List {
	return slices.Concat(
		goesOn(m),
		scheduleMustNotDecide(b, planned, m),
		impliedRemovalIsUnseen(planned, m),
		redoesRollback(b, planned, m),
		meetsUntested(b, planned),
		m.Differences,
		RightsAreMissing(m.MissingRights, m.RightsCommand),
		podsAreRefused(b.Request, m),
		anotherRunIsUnderWay(m),
		paceCannotBeKept(b.Request, m))
}

func goesOn(m Moment) finding.List {
	if m.GoingOn == "" {
		return nil
	}
	return finding.Notef("going-on", finding.Cluster, "%s", m.GoingOn)
}

func redoesRollback(b *basis.Basis, planned *plan.Plan, m Moment) finding.List {
	if m.Scheduled && !m.DryRun {
		return nil // a scheduled run is refused for it
	}
	return WasRolledBack(b, planned)
}

// WasRolledBack warns of a change that an operator has undone, and that something still asks for.
func WasRolledBack(b *basis.Basis, planned *plan.Plan) finding.List {
	undone := b.World.Record.UndoneBefore(planned.Marks())
	if undone == nil || b.Rollback {
		return nil
	}
	return finding.Warnf("was-rolled-back", finding.Cluster, "%s made this change and was rolled back. "+
		"If it is not to be made again, take it out of the inventory or the command", undone.Title())
}

func impliedRemovalIsUnseen(planned *plan.Plan, m Moment) finding.List {
	if m.DryRun || m.Reviewed || !planned.Findings.Has(CodeRemovalImplied) {
		return nil
	}
	return finding.Refusef("removal-unconfirmed", finding.Cluster,
		"--yes is not enough for a first removal that is only implied: pass --to none, or set kube_proxy_state: none")
}

// RightsAreMissing refuses a command that the API would stop half way.
func RightsAreMissing(missing []string, command string) finding.List {
	if len(missing) == 0 {
		return nil
	}
	return finding.Refusef("rights-missing", finding.Cluster,
		"the API does not let us %s: `%s` prints the role that we need", strings.Join(missing, ", "), command)
}

func podsAreRefused(r request.Request, m Moment) finding.List {
	const refused = "the API would not let a DaemonSet make the proxy's pod, so a node could be left with none: %v"
	// These say nothing of the DaemonSet's own pod: its controller has other rights, and the old pod makes room in a quota.
	aboutUs := []string{"cannot create resource", "does not support dry run", "exceeded quota"}
	var found finding.List
	for _, err := range m.RefusedPods {
		switch {
		case slices.ContainsFunc(aboutUs, func(text string) bool { return strings.Contains(err.Error(), text) }):
			found = append(found, finding.Notef("not-checked", finding.Cluster, "not checked: whether the API admits the proxy's pod (%v)", err)...)
		case r.Allows(request.TrapPodRefused):
			found = append(found, finding.Warnf(request.TrapPodRefused, finding.Cluster, refused, err)...)
		default:
			found = append(found, finding.Refusef(request.TrapPodRefused, finding.Cluster,
				refused+". Mend that; or if the DaemonSet controller is exempt, pass --allow=%s", err, request.TrapPodRefused)...)
		}
	}
	return found
}

func anotherRunIsUnderWay(m Moment) finding.List {
	if !m.DryRun || m.Lock.Holder() == "" {
		return nil
	}
	return finding.Warnf("lock-held", finding.Cluster, "%s, so this plan may soon be out of date", m.Lock)
}

func paceCannotBeKept(r request.Request, m Moment) finding.List {
	if m.Estimate == 0 {
		return nil
	}
	var found finding.List
	if r.Pause && !m.DryRun && !m.CanPause {
		found = finding.Refusef("pause-needs-terminal", finding.Cluster, "--pause needs a terminal to ask on: use --soak, or --limit for each stage. --pause=false waives an unfinished run's")
	}
	left := r.Deadline.Sub(m.Now)
	deadline := r.Deadline.Format(time.RFC1123)
	switch {
	case r.Deadline.IsZero():
	case left < 2*m.FirstTurn: // a turn that fails needs as long again for its put-back
		found = append(found, finding.Refusef("deadline-too-near", finding.Cluster,
			"not even one node could finish by the deadline, %s: pass a later --deadline, or --deadline '' for none", deadline)...)
	case left < m.Estimate:
		found = append(found, finding.Warnf("deadline-too-near", finding.Cluster,
			"the deadline, %s, will probably stop the run before its end; the same command goes on later", deadline)...)
	}
	return found
}
