package cli

import (
	"strings"

	"github.com/kballard/go-shellquote"
)

// command spells out another command against the same cluster. Variables from -e are left out: they may be secret.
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
	} {
		if flag[1] != "" {
			words = append(words, flag[:]...)
		}
	}
	for _, flag := range []struct {
		name string
		set  bool
	}{{"-b", a.inventory.Become}, {"-k", a.ask.password}, {"-K", a.ask.becomePassword}, {"--ask-vault-pass", a.inventory.AskVault}, {"--api-via-ssh", a.viaSSH}} {
		if flag.set {
			words = append(words, flag.name)
		}
	}
	text := []string{a.name, shellquote.Join(append(words, args...)...)}
	if len(a.inventory.ExtraVars) > 0 {
		text = append(text, " # and your -e options")
	}
	return strings.Join(text, " ")
}
