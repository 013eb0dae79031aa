package wish

import (
	"errors"

	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// prunes reports whether this run resets a setting on the nodes whose inventory no longer declares it.
func (d *decider) prunes(setting string) bool {
	if d.Request.Scheduled {
		return d.World.Record.Wanted.SetBy[setting].Source == record.ByJob
	}
	return d.Request.Prune && d.cameFromInventory(setting)
}

// withResets returns the host and the proxy to which a run applies the host's settings. The host is a copy that also
// declares the old value of each setting that the run prunes.
func (d *decider) withResets(n *facts.Node, spec string) (*inventory.Host, string) {
	if _, known := d.Specs[spec]; !known || !d.Request.Prune && !d.Request.Scheduled {
		return n.Host, spec
	}
	host := *n.Host
	left := d.leftoversOf(n.Host, spec)
	if left.mode != "" && d.prunes(record.SettingMode) {
		host.Mode = inventory.Setting{Value: left.mode, Variable: "--prune"}
	}
	if left.version != "" && d.prunes(record.SettingVersion) {
		host.Version = inventory.Setting{Value: d.clusterVersion, Variable: "--prune"}
	}
	fields := proxy.FieldsIn(host.Config)
	for field, was := range left.fields {
		if d.prunes(field) {
			fields[field] = was
			host.Config = fields.Config()
		}
	}
	if len(left.patches) == 0 || !d.prunes(record.SettingPatches) {
		return &host, spec
	}
	unpatched, err := d.withoutPatches(spec)
	if err != nil {
		d.report(finding.Warnf("cannot-prune", n.DisplayName(), "keeps patches that the inventory no longer declares: %v", err))
		return &host, spec
	}
	return &host, unpatched
}

// withoutPatches makes a proxy anew from the installer's original, with the version, mode and configuration that it has
// now. A patch cannot be reversed, since nothing says what it replaced.
func (d *decider) withoutPatches(spec string) (string, error) {
	original := d.originalSpec()
	if original == "" {
		return "", errors.New("the proxy from before them is not on record. Declare a patch that undoes them, or roll their run back")
	}
	return d.replayed(original, spec, original)
}
