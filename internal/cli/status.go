package cli

import (
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/kpmigrate/kpmigrate/internal/report"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show what runs on each node, and what needs doing",
		Long:  "Show what runs on each node, what is left over, and what could bring a proxy\nback. It changes nothing, and exits 0 whatever it finds.",
		Example: `  kpmigrate status -i hosts.yaml
  kpmigrate status -i hosts.yaml --limit w1 -v   # what was seen there
  kpmigrate status -i hosts.yaml -o prometheus   # for an alert
  kpmigrate status                               # from the API alone`,
		Args: noArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			s, err := a.open(ctx, false)
			if err != nil {
				return err
			}
			text := a.out
			if a.output != textFormat {
				text.Out = io.Discard
			}
			status, err := s.Status(ctx, text)
			if err != nil {
				return err
			}
			if a.output == prometheusFormat {
				return report.Prometheus(a.Stdout, status, time.Now())
			}
			return document(a, status, nil)
		},
	}
}
