package usecase

import (
	"context"

	"github.com/kpmigrate/kpmigrate/internal/decide/advice"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

// Status reads every node, and says what to do about it.
func (s *Session) Status(ctx context.Context, text report.Printer) (report.Status, error) {
	// Going on may narrow the hosts, and status is to show them all.
	s.keepsHosts = true
	now, err := s.survey(ctx)
	if err != nil {
		return report.Status{}, err
	}
	w := now.Basis.World
	if w.Record.Unfinished() != nil {
		if lease, alive := record.LiveHolder(ctx, s.API.Reader); alive {
			now.LiveLock = lease.String()
		}
	}
	status := report.NewStatus(w, now.Plan, now.Status())
	text.Cluster(s.cluster(w))
	if s.Verbose {
		text.Explain(w, status)
	}
	text.Status(status)
	return status, nil
}

// survey plans a plain run, which is what advice goes by.
func (s *Session) survey(ctx context.Context) (advice.Situation, error) {
	r, err := s.goOn(ctx, Invocation{})
	if err != nil {
		return advice.Situation{}, err
	}
	w, err := s.load(ctx, wish.FirstNeeds(r.Request, s.Hosts))
	if err != nil {
		return advice.Situation{}, err
	}
	result, err := s.planRun(ctx, w, r, advice.Needs(w))
	now := advice.Situation{Result: result, Commands: s.commands()}
	if r.goingOn != "" {
		now.Remembered = spellFlags(r.Flags(), r.inherited)
	}
	// The run would be refused without its secrets, so the command has a blank for each.
	now.Commands.Spell = func(name string, args ...string) string {
		if name == "run" {
			args = append(r.blanks(), args...)
		}
		return s.Command(name, args...)
	}
	return now, err
}

func (s *Session) commands() advice.Commands {
	return advice.Commands{Spell: s.Command, Limit: s.Limit, Blind: len(s.Hosts) == 0}
}
