package migrations

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// recheck looks at a node that failed in an earlier attempt of this run, and that needs no further change. Without it,
// a run that failed its last look would pass as soon as it was repeated.
func (m move) recheck() steps {
	open := m.World.Record.Unfinished()
	if open == nil || m.Rollback || open.Outcome == record.RollingBack {
		return nil
	}
	lost, unchecked := open.Unchecked[m.Node.Name]
	mayStop := m.To.State == layout.None && m.Goal.Record.Ahead.Unreplaced
	if !unchecked || mayStop {
		return nil
	}
	const why = "the last attempt failed here"
	services := m.World.Ways.Where(func(s *ways.Service) bool {
		return slices.ContainsFunc(lost, func(way ways.ID) bool { return way.Service == s.Name })
	})
	return slices.Concat(
		m.probeBefore(),
		when(len(services.Services) > 0, step(tasks.Recheck{Ways: lost, Services: services, Losses: m.Request.Losses()}, why)),
		m.verify())
}
