package preflight

import (
	"maps"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/ownership"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// CodeInstallerCanReturn marks what could start the installer's proxy again.
const CodeInstallerCanReturn = "installer-can-return"

func takesOver(c Cluster) finding.List {
	owner := c.Goal.Owner
	if owner.Move != ownership.Retire || owner.From == ownership.Retired || c.Goal.Record.Ahead.Default == layout.None {
		return nil
	}
	return finding.Notef("takes-over", finding.Cluster, "kpmigrate takes the proxy over from the installer, because %s. "+
		"After an upgrade of the cluster, a run then brings the proxy up", owner.Obstacle)
}

// editReachesNoProxy notices an edit of the ConfigMap that a retired installer left.
func editReachesNoProxy(c Cluster) finding.List {
	daemon, objects := c.RetiredDaemonSet()
	ref := layout.InstallerConfig()
	if daemon == nil || c.Goal.Owner.Move != ownership.Retire || c.World.Objects[ref] == nil {
		return nil
	}
	edited := maps.Clone(objects)
	edited[ref] = c.World.Objects[ref]
	before, err := daemon.Proxy(objects)
	if err != nil {
		return nil
	}
	edit := "it no longer parses"
	if after, err := daemon.Proxy(edited); err == nil {
		edit = strings.Join(slices.Sorted(maps.Keys(proxy.ChangedFields(before, after))), ", ")
	}
	if edit == "" {
		return nil
	}
	return finding.Warnf("edit-reaches-no-proxy", finding.Cluster, "%s was edited (%s) after kpmigrate took the proxy over, "+
		"and no proxy is started from it now: declare the change in kube_proxy_config, and undo the edit", ref, edit)
}

func gateWillBeOverwritten(c Cluster) finding.List {
	gated := c.Goal.Owner.Move == ownership.Gate && slices.ContainsFunc(layout.Active(c.Goal.Objects), layout.Daemon.NeedsGate)
	if !gated || len(c.World.Committed()) > 0 {
		return nil
	}
	until := "until a run covers every Node"
	switch {
	case !c.World.Accounted(), slices.ContainsFunc(c.World.Nodes, (*facts.Node).PassedOver):
	case c.Request.KeepsOwner:
		until = "until the next run, whose plan will say who is to manage the proxy (" + c.Goal.Owner.Obstacle + ")"
	case c.Goal.Owner.AwaitsCanary:
		until = "until the change that was begun under --limit is finished or undone, or the inventory declares that the nodes differ"
	default:
		until = "while more than one of its DaemonSets serves nodes"
	}
	return finding.Warnf("gate-will-be-overwritten", finding.Cluster,
		"the installer's DaemonSet stays in charge %s: an upgrade would undo our change to it and start its proxy on every node", until)
}

// installerCanReturn names what could still bring the installer's proxy back once the plan has run.
func installerCanReturn(c Cluster) finding.List {
	if !c.Goal.Owner.HoldsInstallerBack() {
		return nil
	}
	found := slices.Concat(writerIsStillOn(c.Goal.Writer()), writerIsNotShownToBeOff(c))
	for _, daemon := range layout.ForeignDaemonSets(c.World.Objects) {
		owner := c.World.Daemons[daemon.Ref].Reconciler
		if owner != nil && daemon.OptIn() {
			found = append(found, finding.Notef("daemonset-stays", finding.Cluster,
				"%s keeps %s, which runs only on nodes labelled %s. To be rid of it: %s", owner.Name, daemon.Ref, layout.ReadyLabel, owner.Advice)...)
		}
	}
	for _, i := range c.World.Installers {
		found = append(found, upgradeThreatens(c, i)...)
	}
	return found
}

func writerIsStillOn(writer *installer.Installer) finding.List {
	const code = request.TrapInstallerOn
	switch {
	case writer == nil:
		return nil
	case len(writer.Writes) == 0:
		return finding.Warnf(code, finding.Cluster, "whatever set up these hosts still gives new nodes a kube-proxy unit. On migrated nodes it stays masked. "+
			"To finish: %s; then run again with --installer-off", writer.Advice)
	case writer.Program != "":
		return finding.Warnf(code, finding.Cluster, "%s still writes its static pod at every start and on every new node. On migrated nodes it stays hidden; new nodes run it. "+
			"To finish, run again with --installer-off --allow=%s, which sets its switch", writer.Name, request.TrapServiceRestart)
	}
	return finding.Warnf(code, finding.Cluster, "%s still writes its static pod at every boot and on every new node. On migrated nodes it stays hidden; new nodes run it. "+
		"To finish: %s; then run again with --installer-off", writer.Name, writer.Advice)
}

// writerIsNotShownToBeOff doubts --installer-off where the last node to join still got the installer's proxy. We cannot
// see kops's setting, and if it is on, each new node runs that proxy beside the one from our default DaemonSet.
func writerIsNotShownToBeOff(c Cluster) finding.List {
	writer := installer.Named(c.Goal.Record.Ahead.Writer)
	// RKE2 has a Program, and the run sets its switch itself.
	if writer == nil || writer.Program != "" || !reliesOnWriterBeingOff(c) {
		return nil
	}
	newest := newestNodes(c.World)
	if len(newest) == 0 || slices.ContainsFunc(newest, lacksWritersProxy) {
		return nil
	}
	return trap(c.Request, request.TrapInstallerOn, newest[0].DisplayName(), "is the newest node, and has the proxy of %s. If that is still on, "+
		"new nodes would run two proxies: %s, let a node join, and run again", writer.Name, writer.Advice)
}

// reliesOnWriterBeingOff holds for the run that adds the default DaemonSet. It also holds for one that is only told so,
// say under --limit, since that takes the shadows from nodes that run a DaemonSet's pod.
func reliesOnWriterBeingOff(c Cluster) bool {
	if c.Rollback || !c.Goal.Record.Ahead.WriterOff {
		return false
	}
	addsDefault := c.Goal.Objects[layout.Default()] != nil && c.World.Objects[layout.Default()] == nil
	endsOnDaemon := func(change goal.Change) bool { return change.To.Daemon }
	return addsDefault || !c.World.Record.Wanted.WriterOff && slices.ContainsFunc(c.Goal.Changes, endsOnDaemon)
}

func lacksWritersProxy(n *facts.Node) bool {
	if n.Access == facts.Unread {
		return !showsUnmovedStaticPod(n)
	}
	hasProxy := n.Unit.HasProxy() || slices.ContainsFunc(n.Manifests, layout.Manifest.Foreign)
	return n.Writer == nil || !hasProxy
}

// showsUnmovedStaticPod is all that the API tells of the installer's manifest on a node that was not read.
func showsUnmovedStaticPod(n *facts.Node) bool {
	return n.Labels.Slot == "" && slices.ContainsFunc(n.Pods, func(pod facts.Pod) bool { return pod.Mirror })
}

// newestNodes are those that joined last, within the same second, of the nodes that can tell.
func newestNodes(w *facts.World) []*facts.Node {
	var newest []*facts.Node
	for _, n := range w.Nodes {
		created := n.Object.CreationTimestamp.Time
		switch {
		case !n.Managed() && !showsUnmovedStaticPod(n):
		case len(newest) == 0 || created.After(newest[0].Object.CreationTimestamp.Time):
			newest = []*facts.Node{n}
		case created.Equal(newest[0].Object.CreationTimestamp.Time):
			newest = append(newest, n)
		}
	}
	return newest
}

func upgradeThreatens(c Cluster, i installer.Installer) finding.List {
	if i.Threat == nil {
		return nil
	}
	_, hasSwitch := c.World.Switches[i.SwitchName]
	text, guarded := i.Threat(installer.Defences{
		Minor:       facts.Minor(c.World.Version),
		SwitchIsSet: hasSwitch,
		HasPolicy:   c.World.HasPolicies,
		KeepsConfig: c.Goal.Objects[layout.InstallerConfig()] != nil,
	})
	switch {
	case text == "":
		return nil
	case guarded:
		return finding.Notef(CodeInstallerCanReturn, finding.Cluster, "%s", text)
	}
	return finding.Warnf(CodeInstallerCanReturn, finding.Cluster, "%s", text)
}

// gateStopsProxyOutsideTheRun keeps the promise of --limit after an upgrade has overwritten the gate. There is one gate for
// all nodes, and the proxy that it stops may leave its rules behind.
func gateStopsProxyOutsideTheRun(c Cluster) (found finding.List) {
	const text = "is outside this run, but our change to the DaemonSet will stop the installer's proxy that has come back there"
	if written, _ := c.writtenDaemonSets(); len(written) == 0 {
		return nil
	}
	for _, n := range c.World.Nodes {
		switch {
		case n.Host != nil || !n.Intruded(c.World.Objects):
		case c.World.Limited && !c.Rollback:
			found = append(found, trap(c.Request, request.TrapOutsideRun, n.Name, "%s: add the node to --limit", text)...)
		default:
			found = append(found, finding.Warnf(request.TrapOutsideRun, n.Name, "%s; a full run cleans up after it", text)...)
		}
	}
	return found
}

func writerMustGoWithTheReplacement(c goal.Change) finding.List {
	writer := c.Goal.Writer()
	if writer == nil || writer.BeforeRemoval == "" || c.World.Replacement != nil {
		return nil
	}
	return finding.Notef("installer-before-removal", finding.Cluster, "%s", writer.BeforeRemoval)
}
