package usecase

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/decide/advice"
	"github.com/kpmigrate/kpmigrate/internal/decide/preflight"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/rbac"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

// Uninstall removes every trace of the tool, or says what still depends on it. It first saves the history if it is given
// a file for that. With a document, any error has been explained.
func (s *Session) Uninstall(ctx context.Context, dryRun bool, historyFile string) (*report.Uninstall, error) {
	lease, err := s.readLease(ctx, dryRun)
	if err != nil {
		return nil, err
	}
	err = s.keepPods(ctx)
	if err != nil {
		return nil, err
	}
	w, err := s.load(ctx, facts.Needs{})
	if err != nil {
		return nil, err
	}
	s.Text.Cluster(s.cluster(w))
	document := &report.Uninstall{DryRun: dryRun, Traces: []report.Trace{}, Findings: append(finding.List{}, advice.Dependants(w, s.commands())...)}
	if len(document.Findings) > 0 {
		s.Text.Uninstall(*document)
		return document, ErrReported
	}
	traces, err := w.ReadTraces(ctx, s.source())
	if err != nil {
		return nil, err
	}
	document.Traces = report.NewTraces(w, traces, lease.Exists())
	s.Text.Uninstall(*document)
	asksToSave := s.Attended && !dryRun
	if len(w.Record.Runs) > 0 && historyFile == "" && !asksToSave {
		s.Text.Say("The history goes with it; --save-history FILE would save that first.")
	}
	if dryRun || len(document.Traces) == 0 {
		return document, nil
	}
	missing, err := rbac.Missing(ctx, s.API.Reader, []kube.Kind{rbac.Uninstall, kube.Events, kube.Pods})
	if err != nil {
		return nil, err
	}
	if len(missing) > 0 {
		return nil, errors.New(preflight.RightsAreMissing(missing, s.Command("rbac"))[0].Text)
	}
	if err := s.Confirm(ctx, "Remove all that?", "deleting the history and the way back"); err != nil {
		return nil, err
	}
	if err := s.keepHistory(ctx, w.Record, historyFile); err != nil {
		return nil, fmt.Errorf("%w; nothing was removed", err)
	}

	done := s.Waiting("remove the traces")
	err = executor.Purge(context.WithoutCancel(ctx), executor.Config{API: s.API, Visit: s.Visit, Lease: lease, Attempt: s.Attempt, Forks: s.Forks}, traces)
	done()
	if err != nil {
		return nil, fmt.Errorf("%w\nRepeat the command to remove the rest", err)
	}
	s.Text.Say("kpmigrate has left nothing on the cluster or its nodes.")
	return document, nil
}

// keepHistory saves the history to the file. Without one, it offers that to an operator at a terminal.
func (s *Session) keepHistory(ctx context.Context, stored record.Record, file string) error {
	if len(stored.Runs) == 0 {
		return nil
	}
	if file == "" && s.Attended {
		proposed := "kpmigrate-history-" + record.Now().Format("20060102-150405") + ".json"
		if s.Ask(ctx, "Save the history to "+proposed+" first?") {
			file = proposed
		}
	}
	if ctx.Err() != nil {
		return errors.New("interrupted") // Ctrl-C at that question is no answer
	}
	if file == "" {
		return nil
	}
	if err := s.saveHistory(ctx, stored, file); err != nil {
		return fmt.Errorf("cannot save the history: %w", err)
	}
	s.Text.Say("The history is saved in %s.", file)
	return nil
}

// saveHistory writes the document of `history -o json` with every run in full, and overwrites no file.
func (s *Session) saveHistory(ctx context.Context, stored record.Record, path string) error {
	var whole report.History
	for _, run := range stored.Runs {
		one, err := s.History(ctx, run.ID)
		if err != nil {
			return err
		}
		whole.Runs = append(whole.Runs, one.Runs...)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(report.JSON(report.Printer{Out: file}, whole), file.Sync(), file.Close())
}
