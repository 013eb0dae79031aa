package cli

import (
	"cmp"

	"github.com/spf13/pflag"
)

// addAnsibleFlags adds those that choose hosts and log in to them, with Ansible's spelling and meaning.
func (a *app) addAnsibleFlags(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&a.inventory.Sources, "inventory", "i", nil, "an Ansible inventory; the `source` is a file, a directory, a script or a list of hosts; may be repeated")
	flags.StringArrayVarP(&a.inventory.ExtraVars, "extra-vars", "e", nil, "`variables` that beat the inventory's: k=v, JSON or @file; may be repeated")
	flags.StringVar(&a.inventory.PlaybookDir, "playbook-dir", "", "one more `directory` with group_vars and host_vars (default: the current one)")
	flags.StringVarP(&a.limit, "limit", "l", "", "only the hosts that match this Ansible `pattern`")
	flags.StringVarP(&a.inventory.User, "user", "u", "", "log in as this `user`, unless the inventory names one")
	flags.StringVar(&a.inventory.KeyFile, "private-key", "", "log in with this key `file`")
	flags.BoolVarP(&a.inventory.Become, "become", "b", false, "become root with sudo")
	flags.BoolVarP(&a.ask.password, "ask-pass", "k", false, "ask for the SSH password")
	flags.BoolVarP(&a.ask.becomePassword, "ask-become-pass", "K", false, "ask for the sudo password")
	flags.BoolVar(&a.inventory.AskVault, "ask-vault-pass", false, "ask for the vault password")
	flags.StringArrayVar(&a.inventory.VaultPasswordFiles, "vault-password-file", nil, "read the vault password from this `file`; may be repeated")
	flags.IntVarP(&a.timeout, "timeout", "T", 0, "`seconds` to wait for an SSH login (default 10)")
	flags.StringVarP(&a.inventory.Connection, "connection", "c", "", "the `kind` of connection, unless the inventory names one: ssh or local")
	flags.StringVar(&a.inventory.SSHCommonArgs, "ssh-common-args", "", "`arguments` for ssh, such as a ProxyJump, unless the inventory sets ansible_ssh_common_args")
	flags.StringVar(&a.inventory.SSHExtraArgs, "ssh-extra-args", "", "more `arguments` for ssh, unless the inventory sets ansible_ssh_extra_args")
	flags.StringVar(&a.inventory.PasswordFile, "connection-password-file", "", "read the SSH password from this `file`")
	flags.StringVar(&a.inventory.BecomePasswordFile, "become-password-file", "", "read the sudo password from this `file`")
	flags.StringVar(&a.inventory.BecomeMethod, "become-method", "", "the `method` of becoming root: only sudo")
	flags.StringVar(&a.inventory.BecomeUser, "become-user", "", "become this `user` (default root)")
	flags.StringArrayVar(&a.inventory.VaultIDs, "vault-id", nil, "a vault password's `source`: [LABEL@]FILE or [LABEL@]prompt; may be repeated")
	for _, name := range []string{"scp-extra-args", "sftp-extra-args"} {
		flags.String(name, "", "`arguments` without effect, since no file is copied that way")
	}
}

// otherSpellings accepts the second names that Ansible has for some flags.
func otherSpellings(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	firstNames := map[string]string{
		"inventory-file":     "inventory",
		"key-file":           "private-key",
		"ask-vault-password": "ask-vault-pass",
		"vault-pass-file":    "vault-password-file",
		"conn-pass-file":     "connection-password-file",
		"become-pass-file":   "become-password-file",
	}
	return pflag.NormalizedName(cmp.Or(firstNames[name], name))
}
