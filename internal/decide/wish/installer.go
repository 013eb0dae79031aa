package wish

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// followingInstaller is for a node that waits in a pool of ours while the installer is still in charge, as a canary
// does. If the installer has changed its own proxy since, say in an upgrade, the node gets that change beside ours.
// Otherwise it would differ from the other nodes for good, and could never return to the installer.
func (d *decider) followingInstaller(n *facts.Node, spec string) string {
	waitsInPool := n.Daemon && !n.OnDefault() && d.World.Record.Wanted.Origin == ""
	current, known := d.Specs[spec]
	if !waitsInPool || !known || current.Patched() {
		return spec
	}
	then := d.specBeforePool(n)
	now := d.installersSpec()
	if then == "" || now == "" || now == then || now == spec {
		return spec
	}
	followed, err := d.replayed(then, spec, now)
	if err != nil {
		return spec // the node keeps what it runs, and ownership says what follows from that
	}
	return followed
}

// specBeforePool is the installer's proxy as the node last ran it, or empty if no journal at hand tells.
func (d *decider) specBeforePool(n *facts.Node) string {
	for _, run := range slices.Backward(d.World.Record.Runs) {
		journal := d.World.Journals[run.ID]
		if journal != nil && journal.Start.Nodes[n.UID].OnDefault() {
			return journal.Start.Nodes[n.UID].Spec
		}
	}
	return ""
}

// soleInstallersSpec is the proxy of the installer's DaemonSet, or empty unless there is exactly one.
func (d *decider) soleInstallersSpec() string {
	daemons := layout.ForeignDaemonSets(d.World.Objects)
	if len(daemons) != 1 {
		return ""
	}
	return d.SpecOf(daemons[0], d.World.Objects)
}

// replayed takes the changes of version, mode and configuration that lead from the proxy before to the proxy after, and
// makes them to a third one, onto. All three, and the result, are IDs of specs.
func (d *decider) replayed(before, after, onto string) (string, error) {
	was := d.Settings(before)
	now := d.Settings(after)
	fields := proxy.ChangedFields(d.Specs[after], d.Specs[before])
	delete(fields, settingMode)
	overrides := proxy.Overrides{Config: fields.Config()}
	if now.Mode != was.Mode {
		overrides.Mode = now.Mode
	}
	if now.Version != was.Version {
		var err error
		overrides.Version, err = proxy.TagFor(d.Settings(onto).Image, now.Version, d.World.Images)
		if err != nil {
			return "", err
		}
	}
	return d.Override(d.Specs[onto], overrides)
}
