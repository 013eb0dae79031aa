package cli

import (
	"strings"

	"github.com/spf13/cobra"
)

func (a *app) historyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "history [RUN]",
		Short: "List the runs on record, or show one",
		Example: `  kpmigrate history
  kpmigrate history 20261225-031500-k3xq   # each attempt, node by node`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			s, err := a.open(ctx, false)
			if err != nil {
				return err
			}
			history, err := s.History(ctx, strings.Join(args, ""))
			if err != nil {
				return err
			}
			switch a.output {
			case textFormat:
				a.out.History(history)
			case markdownFormat:
				a.markdown().History(history)
			}
			return document(a, history, nil)
		},
	}
}
