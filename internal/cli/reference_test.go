package cli_test

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/cli"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

const reference = "../../docs/reference/commands.md"

func flagRow(flag *pflag.Flag) string {
	value, usage := pflag.UnquoteUsage(flag)
	name := "--" + flag.Name
	if flag.Shorthand != "" {
		name = "-" + flag.Shorthand + ", " + name
	}
	if flag.NoOptDefVal == "" {
		name += " " + strings.ToUpper(value)
	}
	if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, flag.DefValue) {
		usage += " (default " + flag.DefValue + ")"
	}
	return fmt.Sprintf("| `%s` | %s |", name, usage)
}

func generatedTables() map[string]string {
	root := cli.Commands()
	root.InitDefaultCompletionCmd()
	tables := map[string]string{
		"commands": "| Command | Does |\n|---|---|\n", "exit codes": "| Code | Means |\n|---|---|\n",
		"shared flags": "| Flag | Meaning |\n|---|---|\n", "flags": "| Flag | Meaning | Commands |\n|---|---|---|\n",
	}
	for _, code := range regexp.MustCompile(`(?m)^  (\d)  (.*)$`).FindAllStringSubmatch(root.Long, -1) {
		tables["exit codes"] += fmt.Sprintf("| %s | %s |\n", code[1], code[2])
	}
	root.PersistentFlags().VisitAll(func(flag *pflag.Flag) { tables["shared flags"] += flagRow(flag) + "\n" })
	users := map[[2]string][]string{}
	for _, command := range root.Commands() {
		tables["commands"] += fmt.Sprintf("| `%s` | %s |\n", command.Use, command.Short)
		command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			key := [2]string{flag.Name, flagRow(flag)}
			users[key] = append(users[key], command.Name())
		})
	}
	for _, key := range slices.SortedFunc(maps.Keys(users), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		tables["flags"] += fmt.Sprintf("%s %s |\n", key[1], strings.Join(users[key], ", "))
	}
	return tables
}

func TestReferenceHasTheCommandLine(t *testing.T) {
	keepEqual(t, reference, func(text string) string {
		for name, table := range generatedTables() {
			marker := "<!-- generated: " + name + " -->\n"
			require.Contains(t, text, marker)
			text = regexp.MustCompile(marker+`(\|.*\n)*`).ReplaceAllLiteralString(text, marker+table)
		}
		return text
	})
}

// documented lists the first column of the tables under a heading.
func documented(t *testing.T, page, heading string) (names []string) {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	_, section, found := strings.Cut(string(text), "# "+heading+"\n")
	require.True(t, found, heading)
	section, _, _ = strings.Cut(section, "\n#")
	for _, cell := range regexp.MustCompile("(?m)^\\| (`.*?`) \\|").FindAllStringSubmatch(section, -1) {
		names = append(names, strings.Split(strings.ReplaceAll(cell[1], "`", ""), ", ")...)
	}
	return names
}

func TestReferenceHasEveryVariableAndTrap(t *testing.T) {
	var read []string
	for _, file := range []string{"host.go", "proxy.go"} {
		source, err := os.ReadFile("../../inventory/" + file)
		require.NoError(t, err)
		for _, name := range regexp.MustCompile(`"(kube_(?:proxy_\w+|node_\w+|context))"`).FindAllStringSubmatch(string(source), -1) {
			read = append(read, name[1])
		}
	}
	require.ElementsMatch(t, slices.Compact(slices.Sorted(slices.Values(read))), documented(t, reference, "Variables"))
	require.ElementsMatch(t, request.Traps(), documented(t, reference, "Traps"))
}

// fields lists the paths in a document. The types in whole have a table of their own.
func fields(prefix string, document reflect.Type, whole ...reflect.Type) (paths []string) {
	for _, field := range reflect.VisibleFields(document) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous || !field.IsExported() || name == "-" {
			continue
		}
		inner := field.Type
		if inner.Kind() == reflect.Slice {
			name, inner = name+"[]", inner.Elem()
		}
		if inner.Kind() == reflect.Struct && inner != reflect.TypeFor[time.Time]() && !slices.Contains(whole, inner) {
			paths = append(paths, fields(prefix+name+".", inner, whole...)...)
		} else {
			paths = append(paths, prefix+name)
		}
	}
	return paths
}

func TestEveryJSONFieldIsDocumented(t *testing.T) {
	step, found, fix := reflect.TypeFor[report.Step](), reflect.TypeFor[finding.Finding](), reflect.TypeFor[finding.Fix]()
	for heading, document := range map[string]reflect.Type{
		"plan, run and rollback": reflect.TypeFor[report.Run](),
		"status":                 reflect.TypeFor[report.Status](),
		"check":                  reflect.TypeFor[report.Check](),
		"Coverage":               reflect.TypeFor[ways.Coverage](),
		"history":                reflect.TypeFor[report.History](),
		"unlock":                 reflect.TypeFor[report.Unlock](),
		"uninstall":              reflect.TypeFor[report.Uninstall](),
		"version":                reflect.TypeFor[report.Version](),
		"A failure":              reflect.TypeFor[report.Failure](),
		"A step":                 step,
		"A finding":              found,
	} {
		require.ElementsMatch(t, fields("", document, step, found, fix, reflect.TypeFor[ways.Coverage](), reflect.TypeFor[netip.AddrPort]()), documented(t, "../../docs/reference/json.md", heading), heading)
	}
}
