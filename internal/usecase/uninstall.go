package usecase

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/rbac"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

// Uninstall removes every trace of the tool, or says what still depends on it. With a document, any error has been
// explained.
func (s *Session) Uninstall(ctx context.Context, dryRun bool) (*report.Uninstall, error) {
	lease, err := s.readLease(ctx, dryRun)
	if err != nil {
		return nil, err
	}
	w, err := s.load(ctx, facts.Source{})
	if err != nil {
		return nil, err
	}
	s.Text.Cluster(s.address(w), w.Version)
	document := &report.Uninstall{DryRun: dryRun, Traces: []report.Trace{}, Findings: s.dependants(w)}
	if len(document.Findings) > 0 {
		s.Text.Uninstall(*document)
		return document, ErrReported
	}
	traces, err := w.ReadTraces(ctx, facts.Source{API: s.API.Reader, Forks: s.Forks, Visit: s.Visit})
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
		return nil, errors.New(s.lacking(missing))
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

// dependants lists what stands in the way, and ends with the command that clears it.
func (s *Session) dependants(w *facts.World) (list []report.Advice) {
	var found plan.Plan
	held, removed := false, false
	depends := func(host, text string) {
		found.Add(plan.Refusal, host, "%s", text)
		held = true
	}
	for _, stray := range w.Strays {
		if stray.Refuses {
			found.Add(plan.Refusal, stray.Host, "%s", stray.Reason)
		}
	}
	for _, n := range w.Nodes {
		switch removed = removed || n.Labels.Slot == string(layout.None); {
		case n.Windows:
		case n.Seen == nil:
			found.Add(plan.Refusal, n.DisplayName(), "was not read, and may hold files of ours: every Node must be in the inventory, within the limit and in reach")
		case n.Labels.Slot == string(layout.None):
			depends(n.DisplayName(), "stays without a proxy only through our label and record")
		case len(n.OwnSpecs()) > 0:
			depends(n.DisplayName(), "runs a static proxy from our files and credential")
		case len(n.WithRole(layout.Shadow)) > 0:
			depends(n.DisplayName(), "has our manifest that hides the installer's static proxy")
		case n.Labels.Slot != "" || n.Cordoned():
			depends(n.DisplayName(), "has our label or cordon, which decides what runs there")
		}
	}
	var objects []string
	for _, ref := range layout.SortedRefs(w.Objects) {
		if object := w.Objects[ref]; layout.Ours(object) || ref.Kind == kube.DaemonSets && !object.Equal(layout.Ungate(object)) {
			objects = append(objects, ref.String())
		}
	}
	if len(objects) > 0 {
		depends("", "the proxies depend on objects that we made or changed: "+strings.Join(objects, ", "))
	}
	if open := w.Record.Unfinished(); open != nil {
		depends("", report.RunTitle(*open)+" is not finished")
	}
	list = []report.Advice{}
	for _, finding := range found.Findings {
		list = append(list, report.Advice{Finding: finding})
	}
	if !held {
		return list
	}
	out := way{"give the proxy back to the installer", s.Command("run", "--to", "daemonset", "--hand-back")}
	if removed {
		out.command = s.Command("run", "--to", "daemonset", "--hand-back", "--restore-proxy")
	}
	// An installer that writes static pods has no DaemonSet to hand back to.
	if first := slices.IndexFunc(w.Record.Runs, record.Run.InEffect); w.Record.Wanted.Writer != "" && first >= 0 {
		out = way{"undo every run", s.Command("rollback", w.Record.Runs[first].ID)}
	}
	last := advice("nothing can be removed while that is so", nil, out)
	last.Level = plan.Refusal
	return append(list, last)
}
