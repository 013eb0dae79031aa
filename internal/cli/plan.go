package cli

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kpmigrate/kpmigrate/internal/act/savedplan"
	"github.com/kpmigrate/kpmigrate/internal/base/variables"
	"github.com/kpmigrate/kpmigrate/internal/usecase"
)

func (a *app) planCommand() *cobra.Command {
	r := &invocation{Request: usecase.Request{DryRun: true}}
	command := &cobra.Command{
		Use:   "plan",
		Short: "Print what run would do, and change nothing",
		Example: `  kpmigrate plan -i hosts.yaml --to static --diff
  kpmigrate plan -i hosts.yaml --detailed-exitcode   # exits 2 on drift
  kpmigrate plan -i hosts.yaml --to none --out plan.json`,
		Args: noArguments,
		RunE: func(command *cobra.Command, _ []string) error { return a.migrate(command.Context(), r) },
	}
	r.goalFlags(command.Flags())
	r.planFlags(command.Flags())
	command.Flags().StringVar(&a.attempt.Reason, "reason", "", "accepted so that run's arguments work unchanged")
	command.Flags().BoolVarP(&a.yes, "yes", "y", false, "accepted so that run's arguments work unchanged")
	return command
}

// toSave is what a saved plan keeps of the command line. Its paths hold from any directory.
func (a *app) toSave(r *invocation) savedplan.Request {
	saved := savedplan.Request{PlaybookDir: absolute(cmp.Or(a.inventory.PlaybookDir, ".")), Limit: a.limit, Serial: r.serial, NodeHook: r.NodeHook != "", Options: r.Options}
	for _, source := range a.inventory.Sources {
		saved.Inventory = append(saved.Inventory, absolute(source))
	}
	saved.Variables, _ = variables.Shown(a.inventory.ExtraVars)
	for i, argument := range saved.Variables {
		if path, isFile := strings.CutPrefix(argument, "@"); isFile {
			saved.Variables[i] = "@" + absolute(path)
		}
	}
	return saved
}

// absolute leaves alone what is no file, such as a list of hosts.
func absolute(path string) string {
	full, err := filepath.Abs(path)
	if _, statErr := os.Stat(full); err != nil || statErr != nil {
		return path
	}
	return full
}
