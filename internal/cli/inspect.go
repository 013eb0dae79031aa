package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kpmigrate/kpmigrate/internal/facts"
	"github.com/kpmigrate/kpmigrate/internal/layout"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/migrations"
	"github.com/kpmigrate/kpmigrate/tasks"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show what runs on each node, what is left over, and what could bring a proxy back",
		Example: `  kpmigrate status -i hosts.yaml
  kpmigrate status                 # from the API alone`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			s, err := a.open(ctx, false)
			if err != nil {
				return err
			}
			w, err := s.gather(ctx)
			if err != nil {
				return err
			}
			plan, err := s.planRun(ctx, w, migrations.Options{})
			if err != nil {
				return err
			}
			status := report.NewStatus(w, s.advice(w, plan))
			if a.json() {
				return report.JSON(a.out, status)
			}
			a.out.Status(status)
			return nil
		},
	}
}

// advice is what a plan found, and what a run would do about the rest.
func (s *session) advice(w *facts.World, plan *migrations.Plan) []migrations.Finding {
	advice := &migrations.Plan{}
	if len(s.hosts) == 0 {
		advice.Add(migrations.Note, "", "without -i no host was read, so a static pod without a mirror, a proxy that does not sync, credentials and leftover rules are not seen")
	}
	if run := w.Record.Unfinished(); run != nil {
		advice.Add(migrations.Warning, "", "run %s by %s is %s: `%s` goes on, and `%s` goes back", run.ID, run.By, run.Outcome, s.command("run"), s.command("rollback"))
	}
	for _, n := range plan.Nodes {
		switch steps := n.Steps(); {
		case n.Swaps:
			advice.Add(migrations.Warning, n.Node.Label(), "is %s and should be %s (%s): `%s`", n.Node.State, n.To, n.Source, s.command("run"))
		case len(steps) > 0:
			first := steps[slices.IndexFunc(steps, func(step tasks.Step) bool { return !step.Describe().ReadOnly })]
			advice.Add(migrations.Warning, n.Node.Label(), "`%s` would %s: %s", s.command("run"), first.Describe().Action, first.Why)
		}
		if leftovers, known := w.Leftovers(n.Node); known && leftovers.Total() > 0 && len(n.Steps()) == 0 {
			fix := map[bool]string{true: "--to=none", false: "--change-mode"}[n.Node.State == layout.None]
			advice.Add(migrations.Warning, n.Node.Label(), "has leftover rules: `%s` with --limit removes them", s.command("run", fix))
		}
	}
	for _, step := range slices.Concat(plan.Prepare, plan.Finish) {
		if description := step.Describe(); !description.ReadOnly {
			advice.Add(migrations.Warning, "", "a run would %s: %s", description.Action, step.Why)
		}
	}
	return append(advice.Findings, plan.Findings...)
}

func (a *app) historyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "history [RUN]",
		Short: "List the runs on record, or show one",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			s, err := a.open(ctx, false)
			if err != nil {
				return err
			}
			stored, err := record.Load(ctx, s.api.Reader)
			if err != nil {
				return err
			}
			history := report.History{Runs: append([]record.Run{}, stored.Runs...)}
			for _, id := range args {
				run := stored.Find(id)
				if run == nil {
					return fmt.Errorf("there is no run %q: `%s history` lists them", id, a.name)
				}
				if history.Runs = []record.Run{*run}; run.Undoes == "" {
					journal, err := record.LoadJournal(ctx, s.api.Reader, *run)
					if err != nil {
						return err
					}
					history.Nodes = report.NewStartStates(journal)
				}
			}
			if a.json() {
				return report.JSON(a.out, history)
			}
			a.out.History(history.Runs)
			a.out.StartStates(history.Nodes)
			return nil
		},
	}
}

func (a *app) unlockCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "unlock",
		Short: "Break the lock of another run",
		Long:  "Show who holds the lock, and break it. That run stops at its next write.\nThe lock of a run that has died expires by itself.",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			s, err := a.open(ctx, false)
			if err != nil {
				return err
			}
			lease, err := record.ReadLease(ctx, s.api.Reader)
			if err != nil {
				return err
			}
			if a.text().Say("%s.", lease); lease.Holder() != "" {
				if err := a.confirm(ctx, "Break the lock?", "breaking a lock"); err != nil {
					return err
				}
				if err := lease.Break(ctx, s.api); err != nil {
					return err
				}
				a.text().Say("The lock is broken.")
			}
			if !a.json() {
				return nil
			}
			return report.JSON(a.out, struct {
				Holder string `json:"holder"`
				Broken bool   `json:"broken"`
			}{lease.Holder(), lease.Holder() != ""})
		},
	}
	command.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask")
	return command
}
