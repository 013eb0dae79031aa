package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kpmigrate/kpmigrate/internal/act/savedcheck"
)

func (a *app) checkCommand() *cobra.Command {
	var out, sincePath string
	command := &cobra.Command{
		Use:   "check",
		Short: "Try every way into every Service, unseen by the applications",
		Long: `Try every way into every Service, through each node: from the node, from a
pod and from outside. No application accepts one of the connections.

It changes nothing. It exits 1 if a way is dead through a node's fault, or if
a node cannot be asked.`,
		Example: `  kpmigrate check -i hosts.yaml
  kpmigrate check -i hosts.yaml --out before.json    # before an upgrade
  kpmigrate check -i hosts.yaml --since before.json  # and after it`,
		Args: noArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			var since *savedcheck.File
			var err error
			if sincePath != "" {
				since, err = savedcheck.Read(sincePath)
				if err != nil {
					return fmt.Errorf("--since: %w", err)
				}
			}
			if err := savedcheck.MayWrite(out); err != nil {
				return fmt.Errorf("--out: %w", err)
			}
			s, err := a.open(command.Context(), false)
			if err != nil {
				return err
			}
			check, err := s.Check(command.Context(), since, out)
			if check == nil {
				return err
			}
			return document(a, check, err)
		},
	}
	command.Flags().StringVar(&out, "out", "", "save what answers to this `file`")
	command.Flags().StringVar(&sincePath, "since", "", "also fail for any way that has been lost since this `file` was saved")
	return command
}
