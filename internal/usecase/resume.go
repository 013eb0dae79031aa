package usecase

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/kballard/go-shellquote"

	"github.com/kpmigrate/kpmigrate/internal/base/variables"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// goOn returns the request with what the unfinished run was asked for, and narrows the session to that run's hosts. A
// request with a goal of its own stands as it is.
func (s *Session) goOn(ctx context.Context, given Request) (*Request, error) {
	r := &given
	open, earlier, err := s.remembered(ctx)
	if err != nil || earlier == nil || r.Rollback != (open.Outcome == record.RollingBack) {
		return r, err
	}
	if r.earlier = earlier; r.HasGoal() || r.RunID != "" && r.RunID != open.ID {
		return r, nil
	}
	outside := func(host inventory.Host) bool {
		_, within := slices.BinarySearch(earlier.Hosts, host.Name)
		return !within && len(earlier.Hosts) > 0 && !r.Rollback
	}
	if len(s.Hosts) > 0 && len(slices.DeleteFunc(slices.Clone(s.Hosts), outside)) == 0 {
		return r, nil
	}
	if r.Options, err = r.Over(earlier.Options); err != nil {
		return nil, fmt.Errorf("the options of run %s are damaged: %w", open.ID, err)
	}
	// They come from the cluster, so they pass the same filter as on their way there.
	kept, _ := variables.Stored(earlier.Variables)
	if len(kept) > 0 && len(s.Hosts) > 0 {
		hosts, err := s.Reload(ctx, kept)
		if err != nil {
			return nil, err
		}
		s.Hosts = hosts
	}
	r.inherited = kept
	r.goingOn = fmt.Sprintf("going on with run %s, which was given %s", open.ID, spell(r.Options, kept))
	if slices.ContainsFunc(s.Hosts, outside) && !s.keepsHosts {
		s.Hosts, s.narrowed = slices.DeleteFunc(s.Hosts, outside), true
		r.goingOn += fmt.Sprintf(" and limited to %s; the run after it covers every host", report.Names(s.hostNames()))
	}
	if earlier.Withheld {
		r.goingOn += ". Its other -e variables were not stored: pass them again if they matter"
	}
	r.lacksHook = earlier.NodeHook && r.NodeHook == ""
	return r, nil
}

func (s *Session) remembered(ctx context.Context) (*record.Run, *record.Asked, error) {
	stored, err := s.Record(ctx)
	open := stored.Unfinished()
	if err != nil || open == nil || !open.Remembers {
		return nil, nil, err
	}
	journal, err := record.LoadJournal(ctx, s.API.Reader, *open)
	if errors.Is(err, record.ErrLost) || errors.Is(err, record.ErrDamaged) {
		return nil, nil, nil // the plan says so
	} else if err != nil {
		return nil, nil, err
	}
	return open, journal.Asked, nil
}

func spell(options request.Request, assignments []string) string {
	args := options.Args()
	for _, assignment := range assignments {
		args = append(args, "-e", variables.Masked(assignment))
	}
	if len(args) == 0 {
		return "no options"
	}
	return "`" + shellquote.Join(args...) + "`"
}

func (s *Session) hostNames() (names []string) {
	for _, host := range s.Hosts {
		names = append(names, host.Name)
	}
	return slices.Sorted(slices.Values(names))
}

// asked is what the run will remember, or nil. Asking for the same on fewer hosts, as when one is out of reach, is only
// a part of it, and does not narrow it.
func (s *Session) asked(r *Request) (asked *record.Asked, part bool) {
	stored, withheld := variables.Stored(slices.Concat(r.inherited, s.Variables))
	if len(r.Args())+len(stored) == 0 && r.NodeHook == "" {
		return nil, false
	}
	asked = &record.Asked{Options: json.RawMessage(kube.Encode(r.Options)), Variables: stored, Withheld: withheld, NodeHook: r.NodeHook != ""}
	if !s.limited() {
		return asked, false
	}
	asked.Hosts = s.hostNames()
	if r.earlier == nil || !bytes.Equal(r.earlier.Options, asked.Options) || !slices.Equal(r.earlier.Variables, stored) {
		return asked, false
	}
	if asked.Hosts = nil; len(r.earlier.Hosts) > 0 {
		asked.Hosts = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.earlier.Hosts, s.hostNames()))))
	}
	return asked, !slices.Equal(asked.Hosts, s.hostNames())
}
