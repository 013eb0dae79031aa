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
	r := &usecase.Invocation{DryRun: true}
	command := &cobra.Command{
		Use:   "plan",
		Short: "Print what run would do, and change nothing",
		Example: `  kpmigrate plan -i hosts.yaml --mode nftables
  kpmigrate plan -i hosts.yaml --set conntrack.maxPerCore=65536 --diff
  kpmigrate plan -i hosts.yaml --detailed-exitcode         # exits 2 on drift
  kpmigrate plan -i hosts.yaml --to static --out plan.json # for run plan.json`,
		Args: noArguments,
		RunE: func(command *cobra.Command, _ []string) error { return a.migrate(command.Context(), r) },
	}
	flags := command.Flags()
	addRequestFlags(flags, runTakes)
	addPlanFlags(flags, r)
	flags.BoolVarP(&a.yes, "yes", "y", false, "accepted so that run's arguments work unchanged")
	return command
}

// toSave is what a saved plan keeps of how the hosts were chosen. Its paths hold from any directory.
func (a *app) toSave() savedplan.Request {
	saved := savedplan.Request{PlaybookDir: absolute(cmp.Or(a.inventory.PlaybookDir, ".")), Limit: a.limit}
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
	if err != nil {
		return path
	}
	if _, err := os.Stat(full); err != nil {
		return path
	}
	return full
}
