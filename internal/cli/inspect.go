package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kpmigrate/kpmigrate/internal/act/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

func (a *app) historyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "history [RUN]",
		Short: "List the runs on record, or show one",
		Example: `  kpmigrate history
  kpmigrate history 20261225-031500-k3xq   # how it found each node`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			s, err := a.open(ctx, false)
			if err != nil {
				return err
			}
			done := a.waiting("read the record from the API")
			stored, err := record.Load(ctx, s.api.Reader)
			if done(); err != nil {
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
		Args:  noArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			s, err := a.open(ctx, false)
			if err != nil {
				return err
			}
			lease, err := s.readLease(ctx, true)
			if err != nil {
				return err
			}
			if lease.Holder() == "" {
				a.text().Say("Nobody holds the lock.")
			} else {
				a.text().Say("%s.", lease)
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
			return report.JSON(a.out, report.Unlock{Holder: lease.Holder(), Broken: lease.Holder() != ""})
		},
	}
	command.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask")
	return command
}
