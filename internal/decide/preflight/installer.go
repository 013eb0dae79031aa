package preflight

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/tasks"
)

func gateWillBeOverwritten(g *goal.Goal) findings {
	if g.Installer != goal.HeldBack || len(g.Committed()) > 0 || !slices.ContainsFunc(layout.Active(g.Objects), layout.Daemon.NeedsGate) {
		return nil
	}
	until := "until a run covers every Node"
	if goal.Accounted(g.World) {
		until = "while more than one of its DaemonSets serves nodes"
	}
	return warn(cluster, "the installer's DaemonSet stays in charge %s: an upgrade would undo our change to it and start its proxy on every node", until)
}

// installerCanReturn names what could still bring the installer's proxy back once the plan has run.
func installerCanReturn(g *goal.Goal) (all findings) {
	if g.Installer == goal.InCharge {
		return nil
	}
	if writer := g.Writer(); writer != nil && len(writer.Writes) == 0 {
		all = append(all, warn(cluster, "whatever set up these hosts still gives new nodes a kube-proxy unit. On migrated nodes it stays masked. "+
			"To finish: %s; then run again with --installer-off", writer.Advice)...)
	} else if writer != nil && writer.Program != "" {
		all = append(all, warn(cluster, "%s still writes its static pod at every start and on every new node. On migrated nodes it stays hidden; new nodes run it. "+
			"To finish, run again with --installer-off --allow=%s, which sets its switch", writer.Name, request.TrapServiceRestart)...)
	} else if writer != nil {
		all = append(all, warn(cluster, "%s still writes its static pod at every boot and on every new node. On migrated nodes it stays hidden; new nodes run it. "+
			"To finish: %s; then run again with --installer-off", writer.Name, writer.Advice)...)
	}
	for _, daemon := range layout.ForeignDaemonSets(g.World.Objects) {
		if owner := g.World.Daemons[daemon.Ref].Reconciler; owner != nil && daemon.OptIn() {
			all = append(all, note(cluster, "%s keeps %s, which runs only on nodes labelled %s. To be rid of it: %s", owner.Name, daemon.Ref, layout.ReadyLabel, owner.Advice)...)
		}
	}
	for _, i := range g.World.Installers {
		all = append(all, threat(g, i)...)
	}
	return all
}

func threat(g *goal.Goal, i installer.Installer) findings {
	if i.Threat == nil {
		return nil
	}
	_, hasSwitch := g.World.Switches[i.Switch]
	text, guarded := i.Threat(installer.Defences{
		Minor: facts.Minor(g.World.Version), SwitchIsSet: hasSwitch, HasPolicy: g.World.HasPolicies, KeepsConfig: g.Objects[layout.InstallerConfig()] != nil,
	})
	switch {
	case text == "":
		return nil
	case guarded:
		return note(cluster, "%s", text)
	}
	return warn(cluster, "%s", text)
}

func gateStopsProxyOutsideTheRun(g *goal.Goal) (all findings) {
	gates := slices.ContainsFunc(g.Plan.Nodes, func(n *plan.NodePlan) bool { return n.Swaps })
	for _, n := range g.World.Nodes {
		if gates && n.Host == nil && n.Intruded(g.World.Objects) {
			all = append(all, warn(n.Name, "is outside this run, but our change to the DaemonSet will stop the installer's proxy that has come back there; a full run cleans up after it")...)
		}
	}
	return all
}

// written lists the DaemonSets that exist and that the plan changes. awaited are those whose pods must be at rest for that.
func written(g *goal.Goal) (all, awaited []*facts.Daemon) {
	for _, step := range slices.Concat(g.Plan.Prepare, g.Plan.Finish) {
		switch task := step.Task.(type) {
		case tasks.Object:
			all = append(all, g.World.Daemons[task.Ref])
		case tasks.DaemonSet:
			awaited = append(awaited, g.World.Daemons[task.Ref])
		case tasks.Release:
			awaited = append(awaited, g.World.Daemons[task.Ref])
		}
	}
	absent := func(d *facts.Daemon) bool { return d == nil }
	return slices.DeleteFunc(append(all, awaited...), absent), slices.DeleteFunc(awaited, absent)
}

func daemonSetIsRolling(g *goal.Goal) (all findings) {
	_, daemons := written(g)
	for _, d := range daemons {
		if d.Rolling {
			all = append(all, warn(cluster, "%s is in the middle of a rolling update, which the run will wait for", d.Ref)...)
		}
	}
	return all
}
