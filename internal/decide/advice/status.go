package advice

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/ownership"
	"github.com/kpmigrate/kpmigrate/internal/decide/planner"
	"github.com/kpmigrate/kpmigrate/internal/decide/preflight"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// Status has one finding for each thing to do, the most urgent first, and then what the plan of a plain run found.
func (s Situation) Status() finding.List {
	// What a live run has half done is no fault, and no command could run beside it.
	if open := s.world().Record.Unfinished(); open != nil && s.LiveLock != "" {
		return finding.Warnf("run-under-way", finding.Cluster, "%s is under way: %s", open.Title(), s.LiveLock)
	}
	found := slices.Concat(s.unserved(), s.trouble(), s.ownerMeanwhile(), s.wantedBack(), s.impliedRemovals())
	coveredAbove := []finding.Code{preflight.CodeRemovalImplied, wish.CodeWantedBack}
	// What an unfinished run has yet to do is covered by the advice on that run.
	if open := s.world().Record.Unfinished(); open == nil || open.ChangedNothing {
		begun := s.Basis.ToFinish()
		for _, change := range begun {
			found = append(found, s.canary(change, s.everywhere().back(s.world().Record.ChangeOf(change.Run))...)...)
		}
		found = slices.Concat(found, preflight.WasRolledBack(s.Basis, s.Plan), s.nodeDrift(), s.sharedDrift(), s.leftovers(), s.endOfIPVS())
		if len(begun) > 0 {
			coveredAbove = append(coveredAbove, wish.CodeModeUnfinished)
		}
	}
	found = slices.Concat(found, s.couldHandBack(), wish.Undeclared(s.Basis, s.Wishes), s.Plan.Findings.Without(coveredAbove...), s.blind())
	return found.Merged().Spelled(func(flags ...string) string { return s.Commands.Scoped("run", flags) })
}

// ownerMeanwhile says what a run that stopped half way has left between the installer and us.
func (s Situation) ownerMeanwhile() finding.List {
	open := s.world().Record.Unfinished()
	owner := s.Goal.Owner
	saidAlready := owner.Move == ownership.Gate // by a check of the plan
	if open == nil || open.ChangedNothing || open.Outcome == record.RollingBack || owner.AfterKill == "" || saidAlready {
		return nil
	}
	return finding.Notef("owner-in-between", finding.Cluster, "until that run ends, %s", owner.AfterKill)
}

// unserved is the advice on nodes whose replacement has failed them since their proxy was removed.
func (s Situation) unserved() finding.List {
	var hosts []string
	for _, n := range s.world().Nodes {
		if n.State == layout.None && !n.Verdict.Healthy() && n.Host != nil && s.Basis.Recorded[n.Name] == layout.None {
			hosts = append(hosts, n.DisplayName())
		}
	}
	if len(hosts) == 0 {
		return nil
	}
	return advise("replacement-fails", hosts, "has no proxy, and cannot rely on its replacement",
		finding.Fix{Purpose: "bring kube-proxy back", Command: s.runOn(hosts, "--restore-proxy")})
}

// wantedBack offers --restore-proxy where the inventory wants a proxy that was removed, or says why that would be refused.
func (s Situation) wantedBack() finding.List {
	w := s.world()
	hosts, variable := wish.WantedBack(w)
	if len(hosts) == 0 || s.Basis.Request.To != "" {
		return nil
	}
	text := "kube-proxy was removed, but " + variable.Origin() + " says that it is to run"
	restore := planner.ForRun(w, request.Request{RestoreProxy: true}, "").Plan
	for _, refusal := range restore.Findings.Refusals() {
		concernsThem := slices.ContainsFunc(refusal.Hosts, func(host string) bool { return slices.Contains(hosts, host) })
		if len(refusal.Hosts) == 0 || concernsThem {
			return advise(wish.CodeWantedBack, hosts, text+". --restore-proxy would be refused: "+refusal.Text)
		}
	}
	limit := hosts
	// Without the removal's journal the proxy is copied from a node that has one, which the run must then read.
	model := slices.IndexFunc(w.Nodes, func(n *facts.Node) bool { return n.Managed() && n.State.Runs() })
	if model >= 0 && len(w.Lost) > 0 {
		limit = append([]string{w.Nodes[model].DisplayName()}, hosts...)
	}
	return advise(wish.CodeWantedBack, hosts, text, finding.Fix{Purpose: "bring it back", Command: s.runOn(limit, "--restore-proxy")})
}

func (s Situation) impliedRemovals() finding.List {
	hosts := s.Plan.Findings.HostsOf(preflight.CodeRemovalImplied)
	if len(hosts) == 0 {
		return nil
	}
	return advise(preflight.CodeRemovalImplied, hosts, "runs a proxy, though the inventory implies its removal",
		finding.Fix{Purpose: "remove it", Command: s.runOn(hosts, "--to=none")})
}

// leftovers covers rules that a plain run leaves alone.
func (s Situation) leftovers() finding.List {
	var withoutProxy, besideProxy []string
	for _, n := range s.Plan.Nodes {
		leftovers, known := s.world().Leftovers(n.Node)
		switch {
		case !known || leftovers.Total() == 0 || len(n.Steps()) > 0:
		case n.Node.State == layout.None:
			withoutProxy = append(withoutProxy, n.Node.DisplayName())
		default:
			besideProxy = append(besideProxy, n.Node.DisplayName())
		}
	}
	stale := func(hosts []string, text, flag string) finding.List {
		if len(hosts) == 0 {
			return nil
		}
		return advise(finding.Code(goal.StaleRules), hosts, text, finding.Fix{Command: s.runOn(hosts, flag)})
	}
	return slices.Concat(
		stale(withoutProxy, "runs no proxy, but has the rules of one", "--to=none"),
		stale(besideProxy, "has rules of a mode that it no longer uses", "--change-mode"))
}

func (s Situation) endOfIPVS() finding.List {
	if !s.world().RunsMode("ipvs") {
		return nil
	}
	leave := finding.Fix{Purpose: "leave it", Flags: []string{"--mode", "nftables"}}
	return at(finding.Note, advise("ipvs-ends", nil, proxy.IPVSFate(), leave))
}

func (s Situation) couldHandBack() finding.List {
	if !s.Goal.Owner.CouldHandBack {
		return nil
	}
	return finding.Notef("could-hand-back", finding.Cluster,
		"the installer could hold this proxy as it is, and its upgrades would then look after it again").FixedBy("hand it back", "--hand-back")
}

func (s Situation) blind() finding.List {
	if !s.world().Blind {
		return nil
	}
	return finding.Notef("no-inventory", finding.Cluster,
		"without -i no host was read, so a static pod without a mirror, a proxy that does not sync, credentials and leftover rules are not seen")
}
