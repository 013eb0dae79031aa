package wish

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// The record says who last changed each setting. That keeps three parties out of each other's way: what a flag asked
// for is never offered for a reset, the CronJob resets only what it has set itself, and it does not undo what an
// operator has changed since.

// CodeJobStandsBack marks a change that the CronJob leaves to an operator.
const CodeJobStandsBack = "scheduled-stands-back"

// edit is what a wish does to one setting of a node. The values are digests.
type edit struct{ setting, from, to string }

func digestOf(value string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(value))) }

// editsOf lists the settings that a node's wish changes.
func (d *decider) editsOf(n *facts.Node, w Wish) []edit {
	var edits []edit
	if w.Explicit && w.State != n.State && !n.Unsound() {
		edits = append(edits, edit{record.SettingState, digestOf(string(n.State)), digestOf(string(w.State))})
	}
	if !w.Altered {
		return edits
	}
	pair := [2]string{w.Base, w.Spec}
	if _, known := d.specEdits[pair]; !known {
		d.specEdits[pair] = d.editsBetween(w.Base, w.Spec)
	}
	return append(edits, d.specEdits[pair]...)
}

func (d *decider) editsBetween(from, to string) []edit {
	var edits []edit
	newValues := proxy.ChangedFields(d.Specs[to], d.Specs[from])
	for field, old := range proxy.ChangedFields(d.Specs[from], d.Specs[to]) { // the mode is one of them
		edits = append(edits, edit{field, digestOf(string(old)), digestOf(string(newValues[field]))})
	}
	oldVersion, newVersion := d.Settings(from).Version, d.Settings(to).Version
	if oldVersion != newVersion {
		edits = append(edits, edit{record.SettingVersion, digestOf(oldVersion), digestOf(newVersion)})
	}
	if len(d.PodDifferences(from, to)) > 0 {
		// Patches have no one value, so any change of the pod counts as a change of the last one.
		edits = append(edits, edit{record.SettingPatches, record.SettingPatches, record.SettingPatches})
	}
	slices.SortFunc(edits, func(a, b edit) int { return strings.Compare(a.setting, b.setting) })
	return edits
}

// sourceOf says what asked for a setting that this run changes on a host.
func (d *decider) sourceOf(host *inventory.Host, setting string) record.Source {
	var declared, byFlag bool
	switch setting {
	case record.SettingState:
		declared = host.State.Value != ""
		// Beside a declared state, --restore-proxy only permits what the inventory asks for.
		byFlag = d.Request.To != "" || host.Flagged.State || d.Request.RestoreProxy && !declared
	case record.SettingMode:
		declared = host.Mode.Value != ""
		byFlag = host.Flagged.Mode
	case record.SettingVersion:
		declared = host.Version.Value != ""
		byFlag = host.Flagged.Version
	case record.SettingPatches:
		declared = len(host.Patches) > 0
		byFlag = host.Flagged.Patches
	default:
		declared = proxy.Declares(host.Config, setting)
		byFlag = proxy.Declares(host.Flagged.Config, setting)
	}
	switch {
	case byFlag:
		return record.ByFlag
	case !declared && !d.prunes(setting):
		return record.ByImplication
	case d.Request.Scheduled:
		return record.ByJob
	}
	return record.ByInventory
}

// settersAfter returns the record's setters with this run's changes.
func (d *decider) settersAfter(wishes Wishes) map[string]record.Setter {
	setters := map[string]record.Setter{}
	maps.Copy(setters, d.World.Record.Wanted.SetBy)
	edited := map[string]bool{}
	for _, n := range d.World.Nodes {
		for _, e := range d.editsOf(n, wishes.Nodes[n]) {
			edited[e.setting] = true
			setter, known := setters[e.setting]
			source := d.sourceOf(n.Host, e.setting)
			if source == record.ByImplication && known {
				continue
			}
			if setter.Run != d.RunID || setter.Source != source {
				setter = record.Setter{Source: source, Run: d.RunID}
			}
			if !slices.Contains(setter.Values, e.to) {
				setter.Values = append(slices.Clip(setter.Values), e.to)
			}
			setters[e.setting] = setter
		}
	}
	// The job adopts what it declares and finds in force, as after a canary by hand. A revert then resets that too.
	for setting := range d.Request.JobDeclares {
		sawEveryNode := !d.World.Limited
		adopts := setters[setting].IsOperator() && !edited[setting] && (sawEveryNode || d.isNewToJob(setting))
		if adopts {
			setters[setting] = record.Setter{Source: record.ByJob, Run: setters[setting].Run}
		}
	}
	return setters
}

// flagsThatWillNotLast warns of a flag that contradicts the inventory. The flag wins now, and the inventory at the next
// run without it.
func flagsThatWillNotLast(host *inventory.Host) finding.List {
	var beaten []string
	if was := host.Flagged.BeatenVersion; was.Value != "" && was.Value != host.Version.Value {
		beaten = append(beaten, was.Origin())
	}
	if len(host.Flagged.BeatenConfig) > 0 {
		now := proxy.FieldsIn(host.Config)
		for field, was := range proxy.FieldsIn(host.Flagged.BeatenConfig) {
			if !bytes.Equal(was, now[field]) {
				beaten = append(beaten, field+" in kube_proxy_config")
			}
		}
	}
	if len(beaten) == 0 {
		return nil
	}
	slices.Sort(beaten)
	return finding.Warnf("flag-beats-inventory", host.Name,
		"a flag overrides %s, to which the next run without that flag would return: change the inventory too", strings.Join(beaten, " and "))
}

// askerOfSettings names what a host's version, mode and configuration come from.
func (d *decider) askerOfSettings() string {
	if d.Request.Declared().IsZero() {
		return "the inventory's settings"
	}
	return "the settings of the flags and the inventory"
}

// HasFlaggedSettings reports whether a flag gave the proxies a setting that no inventory repeats. An installer that got
// the proxy back would not know that it is meant to last.
func HasFlaggedSettings(wanted record.Wanted) bool {
	for setting, setter := range wanted.SetBy {
		if setting != record.SettingState && setter.Source == record.ByFlag {
			return true
		}
	}
	return false
}

// DigestInventory returns one digest for each setting that an inventory declares, whichever hosts have which value.
func DigestInventory(hosts []inventory.Host) map[string]string {
	values := map[string]map[string]bool{}
	for _, host := range hosts {
		for setting, value := range basis.DeclarationsOf(host) {
			if values[setting] == nil {
				values[setting] = map[string]bool{}
			}
			values[setting][value] = true
		}
	}
	digests := map[string]string{}
	for setting, distinct := range values {
		digests[setting] = digestOf(strings.Join(slices.Sorted(maps.Keys(distinct)), "\n"))
	}
	return digests
}

// isNewToJob reports whether the job's inventory says something else of a setting than at the job's last run.
func (d *decider) isNewToJob(setting string) bool {
	return d.Request.JobDeclares[setting] != d.World.Record.Wanted.JobDeclares[setting]
}

// jobWouldUndoOperator refuses a scheduled run that would take away a value which an operator has set, unless the job's
// inventory has spoken on that setting since. Whoever mends an outage by hand thus keeps the cure.
func (d *decider) jobWouldUndoOperator(wishes Wishes) finding.List {
	var found finding.List
	for _, n := range d.World.Nodes {
		for _, e := range d.editsOf(n, wishes.Nodes[n]) {
			setter := d.World.Record.Wanted.SetBy[e.setting]
			undoes := setter.IsOperator() && slices.Contains(setter.Values, e.from)
			if !undoes || d.sourceOf(n.Host, e.setting) != record.ByJob || d.isNewToJob(e.setting) {
				continue
			}
			found = append(found, finding.Refusef(CodeJobStandsBack, n.DisplayName(),
				"an operator changed its %s in run %s, after the job's inventory last did, so a scheduled run does not undo that: "+
					"put the new value into the job's inventory, or roll that run back", e.setting, setter.Run)...)
		}
	}
	return found
}
