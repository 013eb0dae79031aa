// Package ansibletest writes inventories for tests, and runs the real ansible-core on them.
package ansibletest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Files maps relative paths to contents. A file that starts with #! is made executable.
type Files map[string]string

// Write puts the files in a new directory, and returns it.
func (f Files) Write(t testing.TB) string {
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o700))
	for name, content := range f {
		path, mode := filepath.Join(dir, name), os.FileMode(0o600)
		if strings.HasPrefix(content, "#!") {
			mode = 0o700
		}
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), mode))
	}
	return dir
}

// Program finds one of ansible-core's commands, or skips the test.
func Program(t *testing.T, name string) string {
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("SKIPPED: %s is not installed; install ansible-core", name)
	}
	require.NoError(t, err)
	return path
}

// Run runs a command away from the user's own Ansible settings.
func Run(t *testing.T, stdin string, command ...string) string {
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "LC_ALL=C.UTF-8",
		"ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED=1", "FROM_ENV=outside",
	}
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String()[max(0, stderr.Len()-3000):])
	return string(out)
}
