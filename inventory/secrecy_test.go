package inventory

import (
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/inventory/ansible"
	"github.com/kpmigrate/kpmigrate/testenv/ansibletest"
)

// newVault returns the path of a password file, and a function that has ansible-vault encrypt with it.
func newVault(t *testing.T) (password string, encrypt func(plain string) string) {
	t.Helper()
	program := ansibletest.Program(t, "ansible-vault")
	password = filepath.Join(files{"password": "pw"}.write(t), "password")
	return password, func(plain string) string {
		return ansibletest.Run(t, plain, program, "encrypt", "--vault-password-file", password, "--output", "-")
	}
}

func TestWhatIsSecretIsNotPrintable(t *testing.T) {
	password, vault := newVault(t)
	// One text serves as a whole vault of variables, as a patch, as an inventory and as a value.
	whole := vault("word: hunter2\nkube_proxy_config: {clusterCIDR: hunter2}\nkube_proxy_version: v1.2.3-hunter2\nall: {hosts: {hunter2: }}\n")
	inline := "!vault |\n  " + strings.ReplaceAll(strings.TrimSpace(vault("hunter2")), "\n", "\n  ") + "\n"
	const patchFrom = `kube_proxy_patches: [{metadata: {annotations: {token: "{{ %s }}"}}}]`
	patch := func(expression string) string { return strings.Replace(patchFrom, "%s", expression, 1) }

	for name, c := range map[string]struct {
		tree  files
		more  []string // sources after hosts
		flags FromFlags
		want  string // empty if the host is printable
	}{
		"a vaulted value in a patch": {tree: files{"host_vars/a.yml": patch("word") + "\nword: " + inline}, want: "host_vars/a.yml: kube_proxy_patches comes"},
		"another host's vault":       {tree: files{"host_vars/a.yml": patch("hostvars.b.word | upper"), "host_vars/b.yml": whole}, want: "kube_proxy_patches"},
		"a file's content":           {tree: files{"host_vars/a.yml": patch("lookup('file', 'token')"), "token": "hunter2"}, want: "lookup('file')"},
		"the environment":            {tree: files{"host_vars/a.yml": patch("lookup('env', 'TOKEN')")}, want: "lookup('env')"},
		"a patch that is a vault":    {tree: files{"host_vars/a.yml": "kube_proxy_patches: [../p.yml]", "p.yml": whole}, want: "p.yml, which is a vault"},
		"a patch that holds a vault": {tree: files{"host_vars/a.yml": "kube_proxy_patches: [../p.yml]", "p.yml": "token: " + inline}, want: "p.yml, which is a vault"},
		"a vault of variables":       {tree: files{"group_vars/all.yml": whole}, want: "group_vars/all.yml: kube_proxy_version"},
		"a weaker configuration": {
			tree: files{"group_vars/all.yml": whole, "host_vars/a.yml": "kube_proxy_config: {oomScoreAdj: 1}"}, flags: FromFlags{Version: "auto"},
			want: "group_vars/all.yml: kube_proxy_config",
		},
		"a mapping that is merged with a vault's": {
			tree: files{
				"ansible.cfg": "[defaults]\nhash_behaviour = merge\n", "group_vars/all.yml": vault("tokens: {a: hunter2}"),
				"host_vars/a.yml": patch("tokens.a") + "\ntokens: {b: 1}",
			},
			want: "kube_proxy_patches",
		},
		"the environment, through a constructed variable": {
			tree: files{
				"hosts":        "a token=\"{{ lookup('env', 'TOKEN') }}\"\n",
				"composed.yml": "plugin: constructed\ncompose: {kube_proxy_config: \"{'clusterCIDR': token}\"}",
			},
			more: []string{"composed.yml"}, want: "lookup('env')",
		},
		"an address":    {tree: files{"host_vars/a.yml": "ansible_host: " + inline}, want: "ansible_host"},
		"a Node's name": {tree: files{"host_vars/a.yml": "kube_node_name: " + inline}, want: "kube_node_name"},
		"the inventory": {tree: files{"hosts": vault("a ansible_user=ops\n")}, want: "named in a vault"},

		"a vaulted login":                {tree: files{"host_vars/a.yml": patch("'plain'") + "\nansible_password: " + inline}},
		"a plain patch file":             {tree: files{"host_vars/a.yml": "kube_proxy_patches: [../p.yml]", "p.yml": "metadata: {}"}},
		"a version from the environment": {tree: files{"host_vars/a.yml": `kube_proxy_version: "{{ lookup('env', 'VERSION') }}"`}},
	} {
		t.Run(name, func(t *testing.T) {
			tree := files{"hosts": "a\nb\n"}
			maps.Copy(tree, c.tree)
			inv := tree.mustLoad(t, ansible.Options{
				Sources:            append([]string{"hosts"}, c.more...),
				VaultPasswordFiles: []string{password},
				Getenv:             environment(map[string]string{"TOKEN": "hunter2", "VERSION": "v1.33.1"}),
			})
			host, err := inv.WithFlags(mustHost(t, inv, "a"), c.flags)
			require.NoError(t, err)
			err = inv.CheckPrintable(host)
			if c.want != "" {
				require.ErrorContains(t, err, c.want)
				assert.NotContains(t, err.Error(), "hunter2")
				return
			}
			require.NoError(t, err)
			flat, err := Flatten([]Host{host})
			require.NoError(t, err)
			assert.NotContains(t, string(flat), "hunter2")
		})
	}
}

// A secret lands where a file's name belongs when someone takes it for the file's content.
func TestASecretThatNamesNoFileIsNotShown(t *testing.T) {
	password, encrypt := newVault(t)
	vault := encrypt("word: hunter2\n")
	for _, variable := range []string{`kube_proxy_patches: ["{{ word }}"]`, `ansible_password: "{{ lookup('file', word) }}"`} {
		tree := files{"hosts": "a\n", "group_vars/all.yml": vault, "host_vars/a.yml": variable}
		_, err := tree.mustLoad(t, ansible.Options{VaultPasswordFiles: []string{password}}).Host("a")
		require.ErrorContains(t, err, "host_vars/a.yml:1")
		assert.ErrorContains(t, err, "file does not exist")
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestASecretThatIsUsedAsANameIsNotShown(t *testing.T) {
	password, encrypt := newVault(t)
	vault := encrypt("word: hunter2\n")
	for expression, want := range map[string]string{
		"{'a': 1}[word]":                `"***" is not defined`,
		"hostvars[word]":                `"***" is not defined`,
		"groups[word]":                  `"***" is not defined`,
		"lookup('vars', word)":          `"***" is not defined`,
		"through":                       `"***" is not defined`,
		"[1] | map(word) | list":        `"***" is not supported`,
		"[1] | select(word) | list":     `"***" is not supported`,
		"[{}] | map(attribute=word)":    `"***" is not defined`,
		"word ~ mistyped":               `"mistyped" is not defined`,
		"word ~ through_a_mistyped_one": `"mistyped" is not defined`,
	} {
		tree := files{
			"hosts":              "a\n",
			"group_vars/all.yml": vault,
			"host_vars/a.yml":    "through: '{{ groups[word] }}'\nthrough_a_mistyped_one: '{{ mistyped }}'\nansible_user: \"{{ " + expression + " }}\"",
		}
		_, err := tree.mustLoad(t, ansible.Options{VaultPasswordFiles: []string{password}}).Host("a")
		require.ErrorContains(t, err, want, expression)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
