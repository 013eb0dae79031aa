package cli

import (
	"github.com/spf13/cobra"
)

func (a *app) uninstallCommand() *cobra.Command {
	var dryRun bool
	var historyFile string
	command := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove every trace of the tool from the cluster and its nodes",
		Long: "Delete the record, the history, the lock, our Events and our files on the\n" +
			"nodes. It refuses while a proxy, or a removal, depends on anything of ours.",
		Example: `  kpmigrate run -i hosts.yaml --to daemonset --hand-back
  kpmigrate uninstall -i hosts.yaml --dry-run
  kpmigrate uninstall -i hosts.yaml --save-history history.json`,
		Args: noArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			s, err := a.open(command.Context(), true)
			if err != nil {
				return err
			}
			result, err := s.Uninstall(command.Context(), dryRun, historyFile)
			if result == nil {
				return err
			}
			return document(a, result, err)
		},
	}
	a.dryRunFlags(command.Flags(), &dryRun)
	command.Flags().StringVar(&historyFile, "save-history", "", "first save every run on record to this new `file`, as JSON")
	return command
}
