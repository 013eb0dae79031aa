package usecase

import (
	"context"
	"errors"
	"fmt"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/decide/advice"
	"github.com/kpmigrate/kpmigrate/internal/decide/preflight"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/rbac"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

// Uninstall removes every trace of the tool, or says what still depends on it. With a document, any error has been
// explained.
func (s *Session) Uninstall(ctx context.Context, dryRun bool) (*report.Uninstall, error) {
	lease, err := s.readLease(ctx, dryRun)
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
	if s.Text.Uninstall(*document); dryRun || len(document.Traces) == 0 {
		return document, nil
	}
	if missing, err := rbac.Missing(ctx, s.API.Reader, []kube.Kind{rbac.Uninstall, kube.Events, kube.Pods}); err != nil {
		return nil, err
	} else if len(missing) > 0 {
		return nil, errors.New(preflight.RightsAreMissing(missing, s.Command("rbac"))[0].Text)
	}
	if err := s.Confirm(ctx, "Remove all that?", "deleting the history and the way back"); err != nil {
		return nil, err
	}
	done := s.Waiting("remove the traces")
	err = executor.Purge(context.WithoutCancel(ctx), executor.Config{API: s.API, Visit: s.Visit, Lease: lease, Attempt: s.Attempt, Forks: s.Forks}, traces)
	if done(); err != nil {
		return nil, fmt.Errorf("%w\nRepeat the command to remove the rest", err)
	}
	s.Text.Say("kpmigrate has left nothing on the cluster or its nodes.")
	return document, nil
}
