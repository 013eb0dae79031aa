package cli

import (
	"github.com/spf13/cobra"
)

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
			unlocked, err := s.Unlock(ctx)
			if err != nil {
				return err
			}
			return document(a, unlocked, nil)
		},
	}
	command.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask")
	return command
}
