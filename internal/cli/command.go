package cli

import (
	"strings"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kpmigrate/kpmigrate/internal/base/variables"
)

// command spells out another command against the same cluster. It leaves out the variables that may be secret.
func (a *app) command(name string, args ...string) string {
	words := []string{name}
	for _, source := range a.inventory.Sources {
		words = append(words, "-i", source)
	}
	for _, file := range a.inventory.VaultPasswordFiles {
		words = append(words, "--vault-password-file", file)
	}
	for _, id := range a.inventory.VaultIDs {
		words = append(words, "--vault-id", id)
	}
	for _, flag := range [][2]string{
		{"-c", a.inventory.Connection}, {"--ssh-common-args", a.inventory.SSHCommonArgs}, {"--ssh-extra-args", a.inventory.SSHExtraArgs},
		{"--connection-password-file", a.inventory.PasswordFile}, {"--become-password-file", a.inventory.BecomePasswordFile},
		{"--become-method", a.inventory.BecomeMethod}, {"--become-user", a.inventory.BecomeUser},
		{"--playbook-dir", a.inventory.PlaybookDir}, {"-u", a.inventory.User}, {"--private-key", a.inventory.KeyFile},
		{"--kubeconfig", a.kubeconfig.path}, {"--context", a.kubeconfig.context}, {"--management-kubeconfig", a.kubeconfig.management},
		{"--pod-image", a.pods.image},
	} {
		if flag[1] != "" {
			words = append(words, flag[:]...)
		}
	}
	for _, flag := range []struct {
		name string
		set  bool
	}{{"-b", a.inventory.Become}, {"-k", a.ask.password}, {"-K", a.ask.becomePassword}, {"--ask-vault-pass", a.inventory.AskVault}, {"--api-via-ssh", a.viaSSH},
		{"--via-pods", a.pods.allowed}, {"--no-ssh", a.pods.noSSH}} {
		if flag.set {
			words = append(words, flag.name)
		}
	}
	shown, withheld := variables.Shown(a.inventory.ExtraVars)
	for _, argument := range shown {
		words = append(words, "-e", argument)
	}
	text := a.name + " " + shellquote.Join(append(words, args...)...)
	if withheld {
		text += "  # and your other -e options"
	}
	return text
}

// commandLine is this command for the history, without what may be secret.
func (a *app) commandLine(command *cobra.Command, args []string) string {
	words := append([]string{command.Name()}, args...)
	command.Flags().Visit(func(flag *pflag.Flag) {
		name, values := "--"+flag.Name, []string{flag.Value.String()}
		if flag.Shorthand != "" && flag.NoOptDefVal == "" {
			name = "-" + flag.Shorthand
		}
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			values = list.GetSlice()
		}
		for _, value := range values {
			switch {
			case flag.Name == "reason": // it has a field of its own
			case flag.Name == "extra-vars":
				words = append(words, name, variables.Masked(value))
			case flag.Name == "node-hook" || flag.Name == "verify" || strings.HasSuffix(flag.Name, "-args"):
				words = append(words, name, "***")
			case flag.NoOptDefVal == value:
				words = append(words, name)
			case flag.NoOptDefVal != "":
				words = append(words, name+"="+value)
			default:
				words = append(words, name, value)
			}
		}
	})
	return a.name + " " + strings.ReplaceAll(shellquote.Join(words...), `\*\*\*`, "***")
}
