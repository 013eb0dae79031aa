package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mitchellh/go-wordwrap"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
)

// The headings under which the help lists flags.
const (
	wishHeading    = "What to change"
	paceHeading    = "Pace and checks"
	methodHeading  = "Around each node, and in a removal"
	consentHeading = "What you accept"
	hostsHeading   = "Hosts and logins, as in Ansible"
	apiHeading     = "The API, and pods"
	otherHeading   = "This command"
	outputHeading  = "Output"
	notInHelp      = "(none)" // for a second name, which the first one's line gives
)

func headings() []string {
	return []string{wishHeading, hostsHeading, apiHeading, paceHeading, methodHeading, consentHeading, otherHeading, outputHeading}
}

func headingOf(part request.Part) string {
	switch part {
	case request.Wish:
		return wishHeading
	case request.Pace:
		return paceHeading
	case request.Method:
		return methodHeading
	}
	return consentHeading
}

const headingAnnotation = "kpmigrate_heading"

func setHeading(flags *pflag.FlagSet, heading string, names ...string) {
	for _, name := range names {
		cobra.CheckErr(flags.SetAnnotation(name, headingAnnotation, []string{heading}))
	}
}

// underHeading puts all the flags that add registers under one heading.
func underHeading(flags *pflag.FlagSet, heading string, add func(*pflag.FlagSet)) {
	group := pflag.NewFlagSet(heading, pflag.ContinueOnError)
	group.SortFlags = false
	add(group)
	group.VisitAll(func(flag *pflag.Flag) { setHeading(group, heading, flag.Name) })
	flags.AddFlagSet(group)
}

func headingOfFlag(flag *pflag.Flag) string {
	if heading := flag.Annotations[headingAnnotation]; len(heading) > 0 {
		return heading[0]
	}
	return otherHeading
}

// adaptHelp installs our usage, and makes the examples use the name that the program was called by.
func adaptHelp(root *cobra.Command, name string) {
	root.SetUsageFunc(func(command *cobra.Command) error {
		_, err := fmt.Fprint(command.OutOrStderr(), usage(command))
		return err
	})
	for _, command := range append(root.Commands(), root) {
		command.Example = strings.ReplaceAll(command.Example, "  kpmigrate ", "  "+name+" ")
	}
}

// usage opens with the examples, and lists the flags that all commands share only for the root.
func usage(command *cobra.Command) string {
	var out strings.Builder
	if command.Example != "" {
		fmt.Fprintf(&out, "Examples:\n%s\n\n", command.Example)
	}
	if command.HasAvailableSubCommands() {
		fmt.Fprintf(&out, "Usage: %s COMMAND [flags]\n\nCommands:\n", command.CommandPath())
	} else {
		fmt.Fprintf(&out, "Usage: %s\n", command.UseLine())
	}
	for _, sub := range command.Commands() {
		if sub.IsAvailableCommand() {
			fmt.Fprintf(&out, "  %-*s %s\n", sub.NamePadding(), sub.Name(), sub.Short)
		}
	}
	lines := flagLines(command)
	for _, heading := range headings() {
		if len(lines[heading]) > 0 {
			fmt.Fprintf(&out, "\n%s:\n%s", heading, strings.Join(lines[heading], ""))
		}
	}
	if command.HasParent() {
		fmt.Fprintf(&out, "\n'%s --help' lists the flags for hosts, the API and output.\n", command.Root().CommandPath())
	} else {
		fmt.Fprintf(&out, "\n'%s COMMAND --help' says more about a command.\n", command.CommandPath())
	}
	return out.String()
}

// flagLines describes a command's own flags, by heading and in the order in which they were added.
func flagLines(command *cobra.Command) map[string][]string {
	lines := map[string][]string{}
	own := command.LocalFlags()
	ordered := command.Flags()
	if !command.HasParent() {
		ordered = command.PersistentFlags()
	}
	ordered.SortFlags = false
	ordered.VisitAll(func(flag *pflag.Flag) {
		if own.Lookup(flag.Name) != nil && flag.Name != "help" {
			heading := headingOfFlag(flag)
			lines[heading] = append(lines[heading], flagLine(flag))
		}
	})
	return lines
}

// flagLine fits 80 columns. A long name pushes its own text to the right, and not every flag's as in pflag's layout.
func flagLine(flag *pflag.Flag) string {
	const width, column = 80, 24
	value, meaning := pflag.UnquoteUsage(flag)
	name := "--" + flag.Name
	if flag.Shorthand != "" {
		name = "-" + flag.Shorthand + ", " + name
	}
	if flag.NoOptDefVal == "" {
		name += " " + strings.ToUpper(value)
	}
	if !slices.Contains([]string{"", "false", "0", "[]"}, flag.DefValue) {
		meaning += " (default " + flag.DefValue + ")"
	}
	head := fmt.Sprintf("%-*s", column, "  "+name+"  ")
	wrapped := wordwrap.WrapString(meaning, uint(width-len(head)))
	return head + strings.ReplaceAll(wrapped, "\n", "\n"+strings.Repeat(" ", len(head))) + "\n"
}

// explainFlagError points to the commands that take an unknown flag, or else to the flag that was probably meant.
func explainFlagError(command *cobra.Command, err error) error {
	unknown, isUnknown := errors.AsType[*pflag.NotExistError](err)
	if !isUnknown || unknown.GetSpecifiedShortnames() != "" {
		return fmt.Errorf("%w; see `%s --help`", err, command.CommandPath())
	}
	name := unknown.GetSpecifiedName()
	var takers []string
	for _, other := range command.Root().Commands() {
		if other.Flags().Lookup(name) != nil {
			takers = append(takers, other.Name())
		}
	}
	if len(takers) > 0 {
		return fmt.Errorf("%w; it goes with %s, and not with %s", err, strings.Join(takers, ", "), command.Name())
	}
	if meant := nearestFlag(command.Flags(), name); meant != "" {
		return fmt.Errorf("%w; did you mean --%s? See `%s --help`", err, meant, command.CommandPath())
	}
	return fmt.Errorf("%w; see `%s --help`", err, command.CommandPath())
}

// nearestFlag finds a misspelt name, or else one that is a few words too long or short: --proxy-mode for --mode, and
// --version for --proxy-version.
func nearestFlag(flags *pflag.FlagSet, name string) string {
	// Other tools' words for what --limit does. By its letters alone, --node is nearest to --mode.
	if slices.Contains([]string{"node", "nodes", "host", "hosts", "only", "canary"}, name) {
		return "limit"
	}
	var names []string
	flags.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	if meant := text.Closest(name, min(2, len(name)/2), names...); meant != "" {
		return meant
	}
	within := func(whole, part string) bool { return strings.Contains("-"+whole+"-", "-"+part+"-") }
	for _, candidate := range names {
		if within(name, candidate) || within(candidate, name) {
			return candidate
		}
	}
	return ""
}

func noArguments(command *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("`%s` takes no argument such as %q: an inventory goes after -i, and a host after --limit", command.CommandPath(), args[0])
	}
	return nil
}
