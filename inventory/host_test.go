package inventory

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/inventory/ansible"
	"github.com/kpmigrate/kpmigrate/testenv/ansibletest"
)

// withVars is an inventory of the host w1, whose variables are in group_vars/all.yml.
func withVars(vars string) files {
	return files{"hosts": "[kube_node]\nw1\n", "group_vars/all.yml": vars}
}

func TestLoginPrecedence(t *testing.T) {
	tree := files{
		"conf/ansible.cfg": "[defaults]\ninventory = ../hosts\nremote_user = cfg ; note\nRemote_Port: 2200\nprivate_key_file = key\nforks = 7\n" +
			"timeout = 3\nhost_key_checking = False\nask_pass = yes\nbecome_password_file = ~/sudo\n" +
			"[ssh_connection]\n  ssh_args = -o A=1\n    -o B=#2\n  retries = 2\n[privilege_escalation]\nbecome = True\n",
		"hosts": "plain\nlocal ansible_connection=ansible.builtin.local ansible_become=no\n" +
			"own:22 ansible_host=[2001:db8::1] ansible_user=var ansible_ssh_pass=1234 ansible_ssh_private_key_file=~/k ansible_ssh_timeout=9" +
			` ansible_ssh_common_args="-o 'ProxyCommand=ssh -W %h:%p {{ ansible_user }}@b'" ansible_host_key_checking=true` +
			" ansible_become_user=adm ansible_sudo_pass=s ansible_become_exe=/bin/sudo ansible_become_flags='-H -E'",
	}
	home := files{"sudo": " from file\n"}.write(t)
	env := map[string]string{"ANSIBLE_CONFIG": "conf", "HOME": home}
	load := func(o ansible.Options) *Inventory {
		o.Sources, o.Getenv = []string{}, environment(env)
		return tree.mustLoad(t, o)
	}
	inv := load(ansible.Options{})
	assert.Equal(t, ansible.Settings{Forks: 7, AskPassword: true}, inv.Settings())
	assert.Equal(t, remote.Target{
		Name: "plain", Address: "plain", Port: 2200, User: "cfg", KeyFile: "conf/key", SSHArgs: []string{"-o", "A=1", "-o", "B=#2"},
		SkipHostKeyCheck: true, Timeout: 3 * time.Second, Become: remote.Become{Enabled: true, Password: " from file"},
	}, mustHost(t, inv, "plain").Login)
	assert.Equal(t, remote.Target{Name: "local", Address: "local", Local: true}, mustHost(t, inv, "local").Login)

	env["ANSIBLE_REMOTE_USER"] = "env"
	assert.Equal(t, "env", mustHost(t, load(ansible.Options{}), "plain").Login.User)

	flags := ansible.Options{User: "flag", KeyFile: "flagkey", Password: "{{ p", BecomePassword: "b", Become: true, Timeout: 1500 * time.Millisecond}
	inv = load(flags)
	assert.Equal(t, remote.Target{
		Name: "plain", Address: "plain", Port: 2200, User: "flag", Password: "{{ p", KeyFile: "flagkey", SSHArgs: []string{"-o", "A=1", "-o", "B=#2"},
		SkipHostKeyCheck: true, Timeout: flags.Timeout, Become: remote.Become{Enabled: true, Password: "b"},
	}, mustHost(t, inv, "plain").Login)
	assert.Equal(t, remote.Target{
		Name: "own", Address: "2001:db8::1", Port: 22, User: "var", Password: "1234", KeyFile: home + "/k", Timeout: 9 * time.Second,
		SSHArgs: []string{"-o", "A=1", "-o", "B=#2", "-o", "ProxyCommand=ssh -W %h:%p var@b"},
		Become:  remote.Become{Enabled: true, User: "adm", Password: "s", Program: "/bin/sudo", Flags: []string{"-H", "-E"}},
	}, mustHost(t, inv, "own").Login)
	assert.False(t, mustHost(t, inv, "local").Login.Become.Enabled, "the variable beats --become")

	flags.ExtraVars = []string{"ansible_user=extra"}
	assert.Equal(t, "extra", mustHost(t, load(flags), "own").Login.User)
}

func TestConnectionFlagsLoseToVariablesOnly(t *testing.T) {
	inv := files{
		"hosts":       "plain\nown ansible_ssh_common_args=-4 ansible_become_user=own ansible_password=own ansible_become_pass=own",
		"ansible.cfg": "[defaults]\ntransport = local\n[ssh_connection]\nssh_common_args = -6\n[sudo_become_plugin]\npassword = cfg",
		"login":       "\xe9\n", "sudo": "#!/bin/sh\necho run",
	}.mustLoad(t, ansible.Options{
		Connection: "ssh", SSHCommonArgs: "-o 'ProxyJump=a b'", SSHExtraArgs: "-p 2", Become: true, BecomeMethod: "sudo", BecomeUser: "adm",
		PasswordFile: "login", BecomePasswordFile: "sudo",
	})
	assert.Equal(t, remote.Target{
		Name: "plain", Address: "plain", Password: "\xe9", SSHArgs: []string{"-o", "ProxyJump=a b", "-p", "2"},
		Become: remote.Become{Enabled: true, User: "adm", Password: "run"},
	}, mustHost(t, inv, "plain").Login)
	assert.Equal(t, remote.Target{
		Name: "own", Address: "own", Password: "own", SSHArgs: []string{"-4", "-p", "2"}, Become: remote.Become{Enabled: true, User: "own", Password: "own"},
	}, mustHost(t, inv, "own").Login)
}

func TestUnsupportedLoginKeepsTheRest(t *testing.T) {
	for _, vars := range []string{"ansible_connection: winrm", "ansible_become: yes\nansible_become_method: su"} {
		h, err := withVars(vars+"\nkube_node_name: node").mustLoad(t, ansible.Options{}).Host("w1")
		assert.ErrorIs(t, err, ansible.ErrUnsupportedLogin)
		assert.Equal(t, "node", h.NodeName)
		assert.Equal(t, remote.Target{Name: "w1"}, h.Login)
	}
}

func TestWantedValues(t *testing.T) {
	h := mustHost(t, withVars("kube_proxy_state: ' Static'\nkube_proxy_mode: '{{ m }}'\nm: IPVS\nkube_proxy_version: 1.34.3-eksbuild.2\n"+
		"kube_override_hostname: '{{ unused }}'\nkube_node_name: '{{ inventory_hostname }}.example.com'\nansible_port: '{{ p | default(omit) }}'\n"+
		"other: \"{% for x in y %}{{ lookup('pipe', 'false') }}\"").mustLoad(t, ansible.Options{}), "w1")
	const file = "group_vars/all.yml"
	assert.Equal(t, Setting{"static", "kube_proxy_state", file}, h.State)
	assert.Equal(t, Setting{"ipvs", "kube_proxy_mode", file}, h.Mode)
	assert.Equal(t, Setting{"v1.34.3-eksbuild.2", "kube_proxy_version", file}, h.Version)
	assert.Equal(t, "w1.example.com", h.NodeName)
	assert.Zero(t, h.Login.Port)
}

func TestCommentsAfterINIValues(t *testing.T) {
	h := mustHost(t, files{"hosts": "w1\n[all:vars]\nkube_proxy_state=static # why\nansible_user='ops' ; who\nansible_become=true # x\n" +
		"ansible_password=a #b"}.mustLoad(t, ansible.Options{}), "w1")
	assert.Equal(t, "static", h.State.Value)
	assert.Equal(t, remote.Target{Name: "w1", Address: "w1", User: "ops", Password: "a #b", Become: remote.Become{Enabled: true}}, h.Login)
}

// INI reads None as null. For a state, that must not pass for "unset".
func TestStateNoneWithACapital(t *testing.T) {
	inv := files{"hosts": "a kube_proxy_state=None\nb\n[all:vars]\nkube_proxy_state=static", "host_vars/b": "kube_proxy_state: ~"}.mustLoad(t, ansible.Options{})
	_, err := inv.Host("a")
	assert.EqualError(t, err, `hosts:1: kube_proxy_state of host a: in an INI file, None means no value; write none to remove kube-proxy, or "" to leave it as it is`)
	assert.Zero(t, mustHost(t, inv, "b").State)
}

func TestConfigIsMergedAndPatchesAreRead(t *testing.T) {
	inv := files{
		"hosts": "[pool]\nw1 kube_proxy_config=\"{'ipvs': {'scheduler': 'lc'}}\"\nw2 kube_proxy_patches=one.json\n" +
			"[all:vars]\nkube_proxy_config={\"ipvs\": {\"strictARP\": true, \"excludeCIDRs\": [\"a\"]}}",
		"one.json":             `[{"op": "remove", "path": "/x"}]`,
		"group_vars/p/two.yml": "metadata: {annotations: {a: '{{ literal }}'}}",
		"group_vars/pool.yml": "count: 5\nkube_proxy_config: {conntrack: {min: '{{ count }}'}, ipvs: {scheduler: rr, excludeCIDRs: [b]}}\n" +
			"kube_proxy_patches:\n- {spec: {hostPID: yes}}\n- [{op: add, path: /a, value: '{{ inventory_hostname }}'}]\n- p/two.yml",
	}.mustLoad(t, ansible.Options{})
	h := mustHost(t, inv, "w1")
	assert.JSONEq(t, `{"conntrack": {"min": 5}, "ipvs": {"scheduler": "lc", "strictARP": true, "excludeCIDRs": ["b"]}}`, string(h.Config))
	assert.Equal(t, "hosts, group_vars/pool.yml", h.ConfigSource)
	assert.Equal(t, []Patch{
		{[]byte(`{"spec":{"hostPID":true}}`), "group_vars/pool.yml"},
		{[]byte(`[{"op":"add","path":"/a","value":"w1"}]`), "group_vars/pool.yml"},
		{[]byte(`{"metadata":{"annotations":{"a":"{{ literal }}"}}}`), "group_vars/p/two.yml"},
	}, h.Patches)
	other := mustHost(t, inv, "w2")
	assert.Contains(t, string(other.Config), `"scheduler":"rr"`)
	assert.Equal(t, []Patch{{[]byte(`[{"op":"remove","path":"/x"}]`), "one.json"}}, other.Patches)
}

func TestBadValuesNameTheVariableAndTheFile(t *testing.T) {
	doubling := "kube_proxy_config: {a: '{{ v0 }}'}\nv40: x\n"
	for i := range 40 {
		doubling += fmt.Sprintf("v%d: ['{{ v%d }}', '{{ v%[2]d }}']\n", i, i+1)
	}
	for vars, want := range map[string]string{
		"kube_proxy_state: deamonset":                        `found "deamonset"; did you mean "daemonset"?`,
		"kube_proxy_state: off":                              "expected one of daemonset, static, none, found a boolean",
		"kube_proxy_mode: [ipvs]":                            "expected text, found a list",
		"kube_proxy_version: 1.30":                           "a full version such as v1.34.3",
		"kube_proxy_remove: maybe":                           `expected true or false, found "maybe"`,
		"kube_proxy_config: [a]":                             "expected a mapping",
		"kube_proxy_patches: [missing.yml]":                  "group_vars/missing.yml: no such file",
		"kube_proxy_patches: [{op: add}, 1]":                 "patch 1 in group_vars/all.yml must be a mapping",
		"ansible_password: caf\xe9":                          "save the file as UTF-8",
		"ansible_port: 70000":                                "from 1 to 65535",
		"ansible_host: -oProxyCommand=x":                     "expected an address or a name",
		"ansible_host: !unsafe '{{ ip }}'":                   "expected an address or a name",
		"ansible_ssh_args: -o 'open":                         "Unterminated",
		"ansible_host: '{{ ip }}'":                           `"ip" is not defined`,
		"ansible_host: '{{ ansible_default_ipv4.address }}'": "facts are not gathered",
		"ansible_host: '{{ ip }}'\nip: '{{ x | ipaddr }}'":   `through ip (group_vars/all.yml:2): the filter "ipaddr" is not supported`,
		"ansible_user: '{% include a %}'":                    "only if, for, set and raw",
		"ansible_user: '{{ a }}'\na: '{{ ansible_user }}'":   "loop: ansible_user > a > ansible_user",
		doubling: "more than 500000 values",
	} {
		_, err := withVars(vars).mustLoad(t, ansible.Options{}).Host("w1")
		name, _, _ := strings.Cut(vars, ":")
		assert.ErrorContains(t, err, "group_vars/all.yml:1: "+name+" of host w1: ")
		assert.ErrorContains(t, err, want)
	}
}

func TestKubesprayLayout(t *testing.T) {
	inv := files{
		"hosts": "[kube-master]\ncp\n[kube-node]\nw1 kube_proxy_mode=iptables\nw2 ansible_ssh_common_args=-Jother\n[etcd]\ncp\ne1\n[rack]\ne1\n" +
			"[calico-rr]\nrr\n[bastion]\nbastion ansible_host=192.0.2.9 ansible_user=jump",
		"group_vars/all.yml":             "kube_proxy_mode: nftables\nansible_become: true\nansible_ssh_private_key_file: key",
		"group_vars/k8s_cluster/k8s.yml": "kube_proxy_mode: ipvs\nkube_network_plugin: calico\nkube_override_hostname: '{{ groups.k8s_cluster | length }}'",
	}.mustLoad(t, ansible.Options{})
	cp := mustHost(t, inv, "cp")
	assert.Equal(t, Setting{"ipvs", "kube_proxy_mode", "group_vars/k8s_cluster/k8s.yml"}, cp.Mode)
	assert.Equal(t, "4", cp.NodeName)
	assert.True(t, cp.ControlPlaneHint && cp.Kubespray)
	assert.Equal(t, &remote.Target{Name: "bastion", Address: "192.0.2.9", User: "jump", KeyFile: "key"}, cp.Login.Jump)
	assert.Equal(t, "iptables", mustHost(t, inv, "w1").Mode.Value)
	assert.Equal(t, "nftables", mustHost(t, inv, "e1").Mode.Value)
	assert.Nil(t, mustHost(t, inv, "w2").Login.Jump, "its own arguments name a jump host")
	assert.Nil(t, mustHost(t, inv, "bastion").Login.Jump)
	assert.NotContains(t, mustList(t, inv), "ipvs")
	for name, want := range map[string]bool{"cp": false, "w1": false, "e1": true, "rr": true, "bastion": true} {
		assert.Equal(t, want, mustHost(t, inv, name).Auxiliary, name)
	}
}

func TestOtherInstallersAreNotKubespray(t *testing.T) {
	inv := files{"hosts": "[etcd]\na\nb\n[brains]\na\n[bastion]\nc\n[all:vars]\nkube_proxy_mode=ipvs\nkube_version=1.30.1"}.mustLoad(t, ansible.Options{})
	a := mustHost(t, inv, "a")
	assert.False(t, a.Auxiliary || a.Kubespray)
	assert.Nil(t, a.Login.Jump)
	assert.True(t, mustHost(t, inv, "b").Auxiliary)
}

func TestImpliedRemoval(t *testing.T) {
	const cilium = "kube_network_plugin: cilium\ncilium_kube_proxy_replacement: "
	for _, c := range []struct {
		vars, variable string
		skips          bool
	}{
		{"kube_proxy_remove: true", "kube_proxy_remove", true},
		{"kube_proxy_remove: 'false'", "", false},
		{"calico_bpf_enabled: 'true'", "calico_bpf_enabled", true},
		{"kube_network_plugin: flannel\ncalico_bpf_enabled: true", "", false},
		{cilium + "strict", "cilium_kube_proxy_replacement", true},
		{cilium + "true", "cilium_kube_proxy_replacement", true},
		{cilium + "partial", "", false},
		{"cilium_kube_proxy_replacement: true", "", false},
		{"kube_network_plugin: kube-router\nkube_router_run_service_proxy: yes", "kube_router_run_service_proxy", true},
		{"kubeadm_init_phases_skip: [addon/kube-proxy]", "", true},
		{"kubeadm_init_phases_skip_default: [addon/coredns, addon/kube-proxy]", "", true},
		{"kube_proxy_remove: true\nkubeadm_init_phases_skip: []", "kube_proxy_remove", false},
	} {
		h, want := mustHost(t, withVars(c.vars).mustLoad(t, ansible.Options{}), "w1"), Setting{}
		if c.variable != "" {
			want = Setting{"none", c.variable, "group_vars/all.yml"}
		}
		assert.Equal(t, want, h.ImpliedRemoval, c.vars)
		assert.Equal(t, c.skips, h.KubespraySkipsProxy, c.vars)
	}
}

func TestVault(t *testing.T) {
	program := ansibletest.Program(t, "ansible-vault")
	dir := files{"one": "first\n", "two": "sëcond"}.write(t)
	inline := ansibletest.Run(t, "hunter2", program, "encrypt_string", "--vault-id", "prod@"+filepath.Join(dir, "one"), "--stdin-name", "secret")
	whole := ansibletest.Run(t, "user: ops\nstate: hunter3\n", program, "encrypt", "--vault-password-file", filepath.Join(dir, "two"), "--output", "-")
	tree := files{
		"hosts":       "needs ansible_password='{{ secret }}'\nfree\nwrong kube_proxy_state='{{ secret }}'",
		"host_vars/x": "unused", "group_vars/all.yml": inline,
		"one": "first\r\n", "script": "#!/bin/sh\necho sëcond", "bad": "nope",
	}

	inv := tree.mustLoad(t, ansible.Options{})
	mustHost(t, inv, "free")
	assert.Contains(t, mustList(t, inv), `"__ansible_vault": "$ANSIBLE_VAULT;1.2;AES256;prod\n`)
	_, err := inv.Host("needs")
	assert.ErrorContains(t, err, "through secret (group_vars/all.yml:1): it is encrypted; pass --vault-password-file")
	_, err = tree.mustLoad(t, ansible.Options{VaultPasswordFiles: []string{"bad"}}).Host("needs")
	assert.ErrorContains(t, err, "the vault password is wrong")

	tree["host_vars/needs.yml"] = strings.ReplaceAll(whole, "\n", "\r\n")
	tree["hosts"] += "\nneeds ansible_user='{{ user }}'\nleak kube_proxy_state='{{ hostvars.needs.state }}'"
	_, err = tree.load(t, ansible.Options{})
	assert.ErrorContains(t, err, "host_vars/needs.yml: it is encrypted")
	for _, o := range []ansible.Options{
		{VaultPasswordFiles: []string{"bad", "one", "script"}},
		{VaultIDs: []string{"prod@one", "prompt"}, AskVaultPassword: func() (string, error) { return "sëcond", nil }},
		{AskVault: true, AskVaultPassword: func() (string, error) { return "sëcond", nil }, Getenv: environment(map[string]string{"ANSIBLE_VAULT_PASSWORD_FILE": "one"})},
		{Getenv: environment(map[string]string{"ANSIBLE_VAULT_IDENTITY_LIST": "prod@one, script"})},
	} {
		inv := tree.mustLoad(t, o)
		assert.Equal(t, remote.Target{Name: "needs", Address: "needs", User: "ops", Password: "hunter2"}, mustHost(t, inv, "needs").Login)
		for _, name := range []string{"wrong", "leak"} {
			_, err := inv.Host(name)
			require.ErrorContains(t, err, "expected one of")
			assert.NotContains(t, err.Error(), "hunter")
		}
	}
}

func TestHostIsSafeForConcurrentUse(t *testing.T) {
	inv := fleet(100, "ini").mustLoad(t, ansible.Options{})
	names, err := inv.Select("kube_node")
	require.NoError(t, err)
	var group errgroup.Group
	for _, name := range names {
		group.Go(func() error {
			h, err := inv.Host(name)
			assert.Equal(t, name+".example.com", h.NodeName)
			assert.Empty(t, inv.Warnings())
			return err
		})
	}
	assert.NoError(t, group.Wait())
}

func TestRenderReadsBack(t *testing.T) {
	entries := []Entry{{"cp", "192.0.2.1", true}, {"no", "1:2:3:4:5:6:7:8", false}, {"010", "fd00::", false}, {"1.10", "", false}}
	rendered, err := Render(entries)
	require.NoError(t, err)
	inv := files{"hosts": string(rendered)}.mustLoad(t, ansible.Options{})
	for _, e := range entries {
		h := mustHost(t, inv, e.Name)
		assert.Equal(t, e.ControlPlane, h.ControlPlaneHint)
		if e.Address != "" {
			assert.Equal(t, e.Address, h.Login.Address)
		}
	}
}

func TestWarnings(t *testing.T) {
	inv := files{
		"hosts": "[web]\nw[1:3] ansible_user=me kube_proxy_status=none\n[web:vars]\nansible_ssh_user=you\nKUBE-PROXY-MODE=ipvs",
		"group_vars/all.yml": "kube_proxy_scheduler: rr\nkube_proxy_config_sync_period: 1m\nkube_proxy_strict_arp: no\nkube_proxy_image: x\n" +
			"ansible_host: a\nansible_ssh_host: '{{ ansible_host }}'",
		"group_vars/all.yaml": "",
	}.mustLoad(t, ansible.Options{})
	_, err := inv.Select("w1,wev")
	require.NoError(t, err)
	assert.Equal(t, []string{
		`--limit: no host or group matches "wev"; did you mean "web"?`,
		"group_vars/all.yaml is ignored, as Ansible ignores it, because group_vars/all.yml exists",
		"hosts:2: ansible_user of host w1 has no effect, because ansible_ssh_user (hosts:4) wins in Ansible; use one name for both",
		`hosts:2: the variable "kube_proxy_status" has no effect; did you mean "kube_proxy_state"?`,
		`hosts:5: the variable "KUBE-PROXY-MODE" has no effect; did you mean "kube_proxy_mode"?`,
	}, inv.Warnings())
	assert.Equal(t, "you", mustHost(t, inv, "w1").Login.User)
}
