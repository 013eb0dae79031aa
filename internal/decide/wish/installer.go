package wish

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// followingInstaller is for the proxy of nodes that wait in a pool of ours while the installer is still in charge, as a
// canary does, or as all do beside a dead node. If the installer has changed its own proxy since, say in an upgrade, they
// get that change beside ours. Otherwise they would differ from its nodes for good, and could never return to it.
func (d *decider) followingInstaller(spec string) string {
	followed, known := d.followed[spec]
	if !known {
		followed = d.followInstaller(spec)
		d.followed[spec] = followed
	}
	return followed
}

func (d *decider) followInstaller(spec string) string {
	current, known := d.Specs[spec]
	if !known || current.Patched() || d.World.Record.Wanted.Origin != "" {
		return spec
	}
	then := d.specBeforePool(spec)
	if then == "" {
		return spec
	}
	now := d.soleInstallersSpec()
	if now == "" || now == then || now == spec {
		return spec
	}
	followed, err := d.replayed(then, spec, now)
	if err != nil {
		return spec // the nodes keep what they run, and ownership says what follows from that
	}
	return followed
}

// specBeforePool is the installer's proxy as the nodes of a pool last ran it. It is empty if no pool has the spec, or no
// journal at hand tells.
func (d *decider) specBeforePool(spec string) string {
	for _, run := range slices.Backward(d.World.Record.Runs) {
		journal := d.World.Journals[run.ID]
		if journal == nil {
			continue
		}
		for _, n := range d.World.Nodes {
			start := journal.Start.Nodes[n.UID]
			if start.OnDefault() && n.Daemon && !n.OnDefault() && d.LikelySpec(n) == spec {
				return start.Spec
			}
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
	delete(fields, record.SettingMode)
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
