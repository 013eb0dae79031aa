package inventory

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// files maps relative paths to contents. A file that starts with #! is made executable.
type files map[string]string

func (f files) write(t testing.TB) string {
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

// load works in a new directory with the files, an empty environment and, by default, -i hosts.
func (f files) load(t testing.TB, o Options) (*Inventory, error) {
	t.Chdir(f.write(t))
	if _, found := f["hosts"]; found && o.Sources == nil {
		o.Sources = []string{"hosts"}
	}
	if o.Getenv == nil {
		o.Getenv = environment(nil)
	}
	return Load(t.Context(), o)
}

func (f files) mustLoad(t testing.TB, o Options) *Inventory {
	inv, err := f.load(t, o)
	require.NoError(t, err)
	return inv
}

func environment(values map[string]string) func(string) string {
	return func(name string) string { return values[name] }
}

func mustHost(t testing.TB, inv *Inventory, name string) Host {
	h, err := inv.Host(name)
	require.NoError(t, err)
	return h
}

func mustList(t testing.TB, inv *Inventory) string {
	listed, err := inv.List()
	require.NoError(t, err)
	return string(listed)
}

// ansibleProgram finds one of ansible-core's commands, or skips the test.
func ansibleProgram(t *testing.T, name string) string {
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("SKIPPED: %s is not installed; install ansible-core", name)
	}
	require.NoError(t, err)
	return path
}

// runAnsible runs a command away from the user's own Ansible settings.
func runAnsible(t *testing.T, stdin string, command ...string) string {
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
