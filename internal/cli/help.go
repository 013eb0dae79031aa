package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// usage fits 80 columns, and lists the flags that all commands share only once.
const usage = `Usage:
  {{if .HasAvailableSubCommands}}{{.CommandPath}} COMMAND [flags]{{else}}{{.UseLine}}{{end}}
{{with .Example}}
Examples:
{{.}}
{{end}}{{if .HasAvailableSubCommands}}
Commands:{{range .Commands}}{{if .IsAvailableCommand}}
  {{rpad .Name .NamePadding}} {{.Short}}{{end}}{{end}}
{{end}}
Flags:
{{.LocalFlags.FlagUsagesWrapped 80}}
{{if .HasParent}}'{{.Root.CommandPath}} --help' lists the flags for hosts, the API and output.
{{else}}'{{.CommandPath}} COMMAND --help' says more about a command.
{{end}}`

// adaptHelp makes the examples use the name that the program was called by.
func adaptHelp(root *cobra.Command, name string) {
	root.SetUsageTemplate(usage)
	for _, command := range append(root.Commands(), root) {
		command.Example = strings.ReplaceAll(command.Example, "  kpmigrate ", "  "+name+" ")
	}
}

func noArguments(command *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("`%s` takes no argument such as %q: an inventory goes after -i, and a host after --limit", command.CommandPath(), args[0])
	}
	return nil
}
