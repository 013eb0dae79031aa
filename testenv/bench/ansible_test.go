//go:build bench && linux

package bench

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Debian installs Mitogen's strategies among Ansible's own.
const plain, mitogen = "linear", "mitogen_linear"

type commander func(ctx context.Context, name string, args ...string) *exec.Cmd

// playbook runs one of the playbooks from cold, as the tool always starts: no SSH connection is left from before.
func playbook(b *testing.B, command commander, strategy string, args ...string) outcome {
	_, err := exec.LookPath("ansible-playbook")
	require.NoError(b, err, "install the Debian packages ansible-core and ansible-mitogen")
	sockets, err := os.MkdirTemp("", "ssh") // a socket's path must be short
	require.NoError(b, err)
	defer func() {
		masters, _ := filepath.Glob(sockets + "/*")
		for _, socket := range masters {
			_ = exec.Command("ssh", "-F", "/dev/null", "-S", socket, "-O", "exit", "any").Run() // it may have timed out
		}
		require.NoError(b, os.RemoveAll(sockets))
	}()
	cmd := command(b.Context(), "ansible-playbook", args...)
	cmd.Dir = "ansible"
	cmd.Env = []string{"ANSIBLE_CONFIG=ansible.cfg", "ANSIBLE_STRATEGY=" + strategy, "ANSIBLE_SSH_CONTROL_PATH_DIR=" + sockets}
	return execute(b, cmd)
}
