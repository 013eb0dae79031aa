// Package advice says what to do next: what status lists, and the ways on and back after a run has failed. It goes by
// the plan of a plain run, and plans a command before it advises it, so that what it prints is not refused.
package advice

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/planner"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// Commands writes command lines against the cluster and the hosts of the present command.
type Commands struct {
	// Spell adds the flags that reach the cluster to a command and its arguments.
	Spell func(name string, args ...string) string
	Limit string // of the present command
	Blind bool   // it was given no inventory
}

// mostNamed is how many hosts a printed --limit names.
const mostNamed = 20

// Scoped writes a command for the same hosts, but for those left out.
func (c Commands) Scoped(name string, args []string, leftOut ...string) string {
	limit := c.Limit
	if len(leftOut) > 0 && len(leftOut) <= mostNamed {
		limit = cmp.Or(limit, "all") + ",!" + strings.Join(leftOut, ",!")
	}
	switch {
	case c.Blind:
		args = append(slices.Clip(args), "-i", "INVENTORY")
	case limit != "":
		args = append(slices.Clip(args), "--limit", limit)
	}
	return c.Spell(name, args...)
}

// Situation is all that advice goes by.
type Situation struct {
	// Result is what a plain run would do, with whatever an unfinished one remembers.
	planner.Result
	Commands Commands
	// Remembered spells the options with which the unfinished run goes on, if it has any.
	Remembered string
	// LiveLock says who holds the lock, if that run was seen to be alive.
	LiveLock string
}

func (s Situation) world() *facts.World { return s.Basis.World }

// Needs says what to read for advice, beyond what a plain run needs.
func Needs(w *facts.World) facts.Needs {
	var needs facts.Needs
	if w.Record.Unfinished() != nil || slices.ContainsFunc(w.Nodes, (*facts.Node).Unsound) {
		undo := planner.RollbackNeeds(w, "")
		needs = facts.Needs{Undo: undo.Undo, APIServers: undo.APIServers}
	}
	for _, begun := range basis.ForRun(w, request.Request{}, "").ToFinish() {
		needs = needs.And(planner.RollbackNeeds(w, w.Record.ChangeOf(begun.Run).ID))
	}
	if hosts, _ := wish.WantedBack(w); len(hosts) > 0 {
		needs.Journals = w.Record.Wanted.Removals
	}
	return needs
}

// advise makes a warning whose text ends by leading to its commands.
func advise(code finding.Code, hosts []string, text string, fixes ...finding.Fix) finding.List {
	switch {
	case len(fixes) > 1:
		text += fmt.Sprintf(". Either %s, or %s:", fixes[0].Purpose, fixes[1].Purpose)
	case len(fixes) == 1 && fixes[0].Purpose != "":
		text += ". To " + fixes[0].Purpose + ":"
	}
	return finding.New(finding.Warning, code, hosts, text).WithFix(fixes...)
}

func at(level finding.Level, found finding.List) finding.List {
	found[0].Level = level
	return found
}

// runOn writes a run whose flag must not reach any other host.
func (s Situation) runOn(hosts []string, flag string) string {
	if len(hosts) == len(s.Plan.Nodes) {
		return s.Commands.Scoped("run", []string{flag})
	}
	return s.Commands.Spell("run", flag, "--limit", strings.Join(hosts[:min(len(hosts), mostNamed)], ","))
}
