package cli

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kpmigrate/kpmigrate/internal/base/variables"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
)

// command spells out another command against the same cluster. It repeats the flags that lead to the hosts and the
// API. Only run and plan get the variables that say what the proxies should be: a rollback has no use for the -e that
// has just failed.
func (a *app) command(name string, args ...string) string {
	words := append([]string{name}, a.accessArgs()...)
	plans := name == "run" || name == "plan"
	assignments, withheld := variables.Printed(a.inventory.ExtraVars, plans)
	words = slices.Concat(words, variables.Args(assignments), args)
	text := a.name + " " + request.Spell(words)
	if slices.ContainsFunc(words, func(word string) bool { return strings.HasSuffix(word, request.Masked) }) {
		text += "  # put your own in the place of " + request.Masked
	}
	if withheld {
		text += "  # and your other -e options"
	}
	return text
}

// accessArgs repeats each flag under the headings for hosts and the API that is not at its default. It goes by the
// values and not by the command line, since a saved plan may have supplied them.
func (a *app) accessArgs() []string {
	var args []string
	a.sharedFlags.VisitAll(func(flag *pflag.Flag) {
		heading := headingOfFlag(flag)
		leadsThere := heading == hostsHeading || heading == apiHeading
		// The caller knows which hosts the next command is for, and command filters the variables.
		handledApart := flag.Name == "limit" || flag.Name == "extra-vars"
		if leadsThere && !handledApart && flag.Value.String() != flag.DefValue {
			args = append(args, spellFlag(flag, printableValues(flag))...)
		}
	})
	return args
}

// takesSSHArguments holds for --ssh-common-args and its like.
func takesSSHArguments(flag *pflag.Flag) bool { return strings.HasSuffix(flag.Name, "-args") }

// freeTextOption finds the options of SSH that may hold a password, as in ProxyCommand="sshpass -p ...".
var freeTextOption = regexp.MustCompile(`(?i)command|setenv`)

// printableValues keeps harmless arguments for SSH, such as a ProxyJump, so that most commands can be pasted as they are.
func printableValues(flag *pflag.Flag) []string {
	if takesSSHArguments(flag) && freeTextOption.MatchString(flag.Value.String()) {
		return []string{request.Masked}
	}
	return valuesOf(flag)
}

// spellFlag gives a flag once for each value, by its shorthand if it has one.
func spellFlag(flag *pflag.Flag, values []string) []string {
	name := "--" + flag.Name
	if flag.Shorthand != "" {
		name = "-" + flag.Shorthand
	}
	var words []string
	for _, value := range values {
		switch flag.NoOptDefVal {
		case "":
			words = append(words, name, value)
		case value:
			words = append(words, name)
		default:
			words = append(words, "--"+flag.Name+"="+value)
		}
	}
	return words
}

// commandLine is this command for the history, without what may be secret.
func (a *app) commandLine(command *cobra.Command, args []string) string {
	words := append([]string{command.Name()}, args...)
	safe := a.given.WithoutSecrets()
	command.Flags().Visit(func(flag *pflag.Flag) {
		values := valuesOf(flag)
		switch {
		case flag.Name == "reason": // it has a field of its own
			return
		case flag.Name == "extra-vars":
			values = nil
			for _, argument := range valuesOf(flag) {
				values = append(values, variables.Masked(argument))
			}
		case takesSSHArguments(flag): // nobody pastes from the history, so it keeps none of them
			values = []string{request.Masked}
		case safe[flag.Name] != nil:
			values = safe[flag.Name]
		}
		words = append(words, spellFlag(flag, values)...)
	})
	return a.name + " " + request.Spell(words)
}
