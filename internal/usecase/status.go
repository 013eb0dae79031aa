package usecase

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/migrations"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// Status reads every node, and says what to do about it.
func (s *Session) Status(ctx context.Context, text report.Printer) (report.Status, error) {
	// Going on may narrow the hosts, and status is to show them all.
	s.keepsHosts = true
	now, err := s.survey(ctx)
	if err != nil {
		return report.Status{}, err
	}
	status := report.NewStatus(now.world, now.toDo())
	text.Cluster(s.address(now.world), now.world.Version)
	text.Status(status)
	return status, nil
}

// toDo has one entry for each thing to do, the most urgent first, and then what the plan found.
func (s *situation) toDo() []report.Advice {
	list := slices.Concat(s.unserved(), s.trouble())
	if hosts, variable := wantedBack(s.world, true); len(hosts) > 0 && s.request.To == "" {
		list = append(list, s.restoring(disagreement(variable), hosts))
	}
	implied := impliedRemovals(s.world, s.request, s.planned)
	if len(implied) > 0 {
		list = append(list, advice("runs a proxy, though the inventory implies its removal", implied, way{"remove it", s.named("--to=none", implied)}))
	}
	// What an unfinished run has yet to do is covered by the advice on that run.
	if open := s.world.Record.Unfinished(); open == nil || open.ChangedNothing {
		list = slices.Concat(list, s.drift(implied), s.leftovers(), s.endOfIPVS())
	}
	for _, offer := range s.planned.Offers {
		entry := report.Advice{Finding: plan.Finding{Level: plan.Note, Hosts: offer.Hosts, Text: offer.Text}}
		if len(offer.Args) > 0 {
			entry.Commands = []string{s.scoped("run", offer.Args)}
		}
		list = append(list, entry)
	}
	if s.world.Blind {
		s.planned.Add(plan.Note, "", "without -i no host was read, so a static pod without a mirror, a proxy that does not sync, credentials and leftover rules are not seen")
	}
	for _, finding := range s.planned.Findings {
		said := finding.Text == s.request.goingOn || finding.Text == impliedText || strings.HasSuffix(finding.Text, disagreementRemedy)
		if !said {
			list = append(list, report.Advice{Finding: finding})
		}
	}
	return list
}

// restoring offers --restore-proxy, or says why that would be refused.
func (s *situation) restoring(text string, hosts []string) report.Advice {
	restore := migrations.Plan(goal.ForRun(s.world, request.Request{RestoreProxy: true}, ""))
	for _, finding := range restore.Findings {
		concerns := len(finding.Hosts) == 0 || slices.ContainsFunc(finding.Hosts, func(host string) bool { return slices.Contains(hosts, host) })
		if finding.Level == plan.Refusal && concerns {
			return advice(text+". --restore-proxy would be refused: "+finding.Text, hosts)
		}
	}
	limit := hosts
	// Without the removal's journal the proxy is copied from a node that has one, which the run must then read.
	if i := slices.IndexFunc(s.world.Nodes, func(n *facts.Node) bool { return n.Managed() && n.State.Runs() }); i >= 0 && len(s.world.Lost) > 0 {
		limit = append([]string{s.world.Nodes[i].DisplayName()}, hosts...)
	}
	return advice(text, hosts, way{"bring it back", s.named("--restore-proxy", limit)})
}

func (s *situation) endOfIPVS() []report.Advice {
	if !s.world.RunsMode("ipvs") {
		return nil
	}
	leave := advice(proxy.IPVSFate(), nil, way{"leave it", s.scoped("run", []string{"-e", "kube_proxy_mode=nftables", "--change-mode"})})
	leave.Level = plan.Note
	return []report.Advice{leave}
}

// named spells a run whose flag must not reach any other host.
func (s *situation) named(flag string, hosts []string) string {
	if len(hosts) == len(s.planned.Nodes) {
		return s.scoped("run", []string{flag})
	}
	return s.Command("run", flag, "--limit", strings.Join(hosts[:min(len(hosts), 20)], ","))
}

// drift lists what a plain run would mend. Hosts with the same need share an entry.
func (s *situation) drift(implied []string) (list []report.Advice) {
	run, index := s.unlessRefused([]way{{command: s.onward()}}), map[string]int{}
	for _, n := range s.planned.Nodes {
		text := need(s.planned, n)
		if text == "" || broken(n.Node) || slices.Contains(implied, n.Node.DisplayName()) {
			continue
		}
		if _, listed := index[text]; !listed {
			index[text], list = len(list), append(list, advice(text, nil, run...))
		}
		list[index[text]].Hosts = append(list[index[text]].Hosts, n.Node.DisplayName())
	}
	// With nodes still to move, the shared objects are part of that.
	if plan.Changes(slices.Concat(s.planned.Prepare, s.planned.Finish)) > 0 && !s.swaps() && s.world.Record.Unfinished() == nil && !s.planned.Refused() {
		list = append(list, advice(s.sharedNeed(), nil, run...))
	}
	return list
}

// need says what is wrong with a node, in the operator's terms and not as the steps that mend it.
func need(planned *plan.Plan, n *plan.NodePlan) string {
	switch {
	case n.Swaps && n.Node.State != n.To:
		return fmt.Sprintf("is %s, but %s asks for %s", n.Node.State, n.Source, n.To)
	case n.Swaps && len(n.Differences) > 0:
		return "needs a restart: " + strings.Join(report.Differences(planned, n), "; ")
	case n.Swaps:
		return "needs a restart of its proxy"
	}
	var needs []string
	for _, step := range n.Steps() {
		text := "is not yet safe from an installer's upgrade, or has something left of an earlier run"
		switch step.Task.(type) {
		case tasks.Clean:
			text = "has rules of a proxy or mode that has gone"
		case tasks.Revoke:
			text = "has a token that no proxy uses"
		case tasks.Uncordon:
			text = "is still cordoned by an interrupted run"
		case tasks.Tidy:
			text = "has files that an interrupted run left"
		case tasks.Label:
			text = "its label " + layout.SlotLabel + " does not say what it runs, so an upgrade could start a second proxy there"
		case tasks.Manifest:
			text = "its kubelet's manifest directory could start a proxy that is not wanted, or has a file that is no longer needed"
		}
		if !step.Describe().ReadOnly && !slices.Contains(needs, text) {
			needs = append(needs, text)
		}
	}
	return strings.Join(needs, "; ")
}

func (s *situation) sharedNeed() string {
	w := s.world
	for _, daemon := range layout.ForeignDaemonSets(w.Objects) {
		switch {
		case daemon.Parked():
		case w.Record.Wanted.Origin != "":
			return fmt.Sprintf("the installer has put %s back", daemon.Ref)
		case s.planned.Wanted.Origin != "":
			return "an upgrade could start the installer's proxy on every node, until a run without --limit has taken the proxy from the installer"
		}
	}
	var missing, spare, changed []string
	for _, ref := range layout.SortedRefs(s.planned.Journal.Objects) {
		switch wanted := s.planned.Goal.Objects[ref]; {
		case wanted == nil:
			spare = append(spare, ref.String())
		case ref == layout.Policy() || ref == layout.PolicyBinding():
			return "nothing stops an upgrade from starting the installer's proxy again"
		case w.Objects[ref] == nil && ref.Kind == kube.DaemonSets && layout.Park(wanted).Equal(wanted):
			return "the installer's playbooks fail without its DaemonSet, which can be put back so that it starts no pod"
		case w.Objects[ref] == nil:
			missing = append(missing, ref.String())
		default:
			changed = append(changed, ref.String())
		}
	}
	switch {
	case len(missing) > 0:
		return "missing from the cluster: " + strings.Join(missing, ", ")
	case len(changed) > 0:
		return "out of date: " + strings.Join(changed, ", ")
	case len(w.SpareTokens) > 0:
		return "Nodes that were deleted still have valid tokens"
	case len(spare) > 0:
		return "no longer used: " + strings.Join(spare, ", ")
	}
	return "the installer's own setting for kube-proxy does not match what the nodes run"
}

// leftovers covers rules that a plain run leaves alone.
func (s *situation) leftovers() (list []report.Advice) {
	for _, fix := range []struct {
		none       bool
		text, flag string
	}{
		{true, "runs no proxy, but has the rules of one", "--to=none"},
		{false, "has rules of a mode that it no longer uses", "--change-mode"},
	} {
		var hosts []string
		for _, n := range s.planned.Nodes {
			if leftovers, known := s.world.Leftovers(n.Node); known && leftovers.Total() > 0 && len(n.Steps()) == 0 && fix.none == (n.Node.State == layout.None) {
				hosts = append(hosts, n.Node.DisplayName())
			}
		}
		if len(hosts) > 0 {
			list = append(list, advice(fix.text, hosts, way{command: s.named(fix.flag, hosts)}))
		}
	}
	return list
}
