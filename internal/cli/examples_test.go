package cli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLastPlayAfterKubespray(t *testing.T) {
	if _, err := exec.LookPath("ansible-playbook"); err != nil && os.Getenv("CI") == "" {
		t.Skip("this machine has no ansible-playbook: install ansible-core")
	}
	t.Parallel()
	l := newLab(t, "cilium")
	require.NoError(t, l.write("group_vars/all.yml", "kube_network_plugin: cilium\ncilium_kube_proxy_replacement: true\n"))
	play := func(flags, recap string) {
		t.Helper()
		command := l.shell("ansible-playbook -i hosts.yaml " + flags + " " + filepath.Join(absolute(t, "../../examples"), "after-upgrade.yml"))
		command.Env = append(command.Env, "LC_ALL=C.UTF-8")
		output, _ := command.CombinedOutput() // the recap says how it ended
		require.Regexp(t, `1 +: `+recap, string(output))
	}
	const changed, unchanged, failed = `ok=1 +changed=1 +unreachable=0 +failed=0`, `ok=1 +changed=0 +unreachable=0 +failed=0`, `ok=0 +changed=0 +unreachable=0 +failed=1`

	play("--check", changed)
	require.Equal(t, "cp1=daemonset w1=daemonset w2=daemonset", l.running())
	play("", failed) // nobody has asked for the first removal
	require.Equal(t, "cp1=daemonset w1=daemonset w2=daemonset", l.running())
	play(`--limit w1 -e '{"kpmigrate_args": ["--to=none"]}'`, changed)
	require.Equal(t, "cp1=daemonset w1= w2=daemonset", l.running())
	require.NoError(t, l.shell("kpmigrate run -i hosts.yaml --to none --yes").Run())
	require.NoError(t, l.arrange("kubespray-upgrade", "v1.34.3"))
	play("-b", changed)
	require.Equal(t, "cp1= w1= w2=", l.running())
	play("", unchanged)
	require.NoError(t, l.arrange("unreachable", "w1"))
	play("", failed)
}
