package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/usecase"
)

func (a *app) rollbackCommand() *cobra.Command {
	r := &usecase.Invocation{Rollback: true}
	command := &cobra.Command{
		Use:   "rollback [RUN]",
		Short: "Undo the last change, or go back to where an older run started",
		Example: `  kpmigrate rollback -i hosts.yaml --dry-run
  kpmigrate rollback -i hosts.yaml
  kpmigrate rollback -i hosts.yaml 20261225-031500-k3xq   # and every run since`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			r.RunID = strings.Join(args, "")
			return a.migrate(command.Context(), r)
		},
	}
	flags := command.Flags()
	addRequestFlags(flags, alsoTakenBy(request.Rollback))
	a.dryRunFlags(flags, &r.DryRun)
	addPlanFlags(flags, r)
	return command
}
