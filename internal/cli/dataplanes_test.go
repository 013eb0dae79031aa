package cli_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
)

// TestTheManualHasTheTableOfDataPlanes writes the end of the page with -update.
func TestTheManualHasTheTableOfDataPlanes(t *testing.T) {
	const marker = "<!-- generated from internal/model/dataplane/table.go -->\n"
	keepEqual(t, projectRoot+"docs/reference/dataplanes.md", func(text string) string {
		written, _, _ := strings.Cut(text, marker)
		return written + marker + supportTable() + settingsTable()
	})
}

var supportWords = map[dataplane.Support]string{dataplane.Yes: "yes", dataplane.No: "**no**"}

func supportTable() string {
	var page strings.Builder
	page.WriteString("| Feature | What it is |")
	for _, name := range dataplane.Names() {
		fmt.Fprintf(&page, " %s |", name)
	}
	page.WriteString("\n|---|---|" + strings.Repeat("---|", len(dataplane.Names())) + "\n")
	for _, row := range dataplane.Table() {
		fmt.Fprintf(&page, "| `%s` | %s |", row.Feature, row.Subject)
		for _, name := range dataplane.Names() {
			cell := row.Cell(name)
			word := supportWords[cell.Support]
			if cell.Setting != "" {
				word += ` \*`
			}
			fmt.Fprintf(&page, " %s |", word)
		}
		page.WriteString("\n")
	}
	return page.String()
}

func settingsTable() string {
	var page strings.Builder
	page.WriteString("\n## Settings\n\n| Feature | Under | The setting that gives it |\n|---|---|---|\n")
	for _, row := range dataplane.Table() {
		for _, cell := range row.Cells {
			if cell.Setting == "" {
				continue
			}
			var names []string
			for _, name := range cell.Planes {
				names = append(names, string(name))
			}
			fmt.Fprintf(&page, "| `%s` | %s | %s |\n", row.Feature, strings.Join(names, ", "), cell.Setting)
		}
	}
	page.WriteString("\nEach cell's source is in [the table's code](../../internal/model/dataplane/table.go), and in the `source` of each effect in a plan's JSON.\n")
	return page.String()
}
