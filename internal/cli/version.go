package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/kpmigrate/kpmigrate/internal/report"
)

// buildVersion is what the Go tool stamped: the module's version, or that of the checkout.
func buildVersion() report.Version {
	version := report.Version{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, known := debug.ReadBuildInfo(); known {
		version.Version = cmp.Or(info.Main.Version, version.Version)
	}
	return version
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  noArguments,
		RunE: func(*cobra.Command, []string) error {
			if a.json() {
				return report.JSON(a.out, buildVersion())
			}
			_, err := fmt.Fprintln(a.out, buildVersion())
			return err
		},
	}
}
