package ansible

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/testenv/ansibletest"
)

type files ansibletest.Files

func (f files) write(t testing.TB) string { return ansibletest.Files(f).Write(t) }

// load works in a new directory with the files, an empty environment and, by default, -i hosts.
func (f files) load(t testing.TB, o Options) (*Inventory, error) {
	t.Chdir(f.write(t))
	if _, found := f["hosts"]; found && o.Sources == nil {
		o.Sources = []string{"hosts"}
	}
	if o.Getenv == nil {
		o.Getenv = environment(nil)
	}
	return Load(t.Context(), o, Play{})
}

func (f files) mustLoad(t testing.TB, o Options) *Inventory {
	inv, err := f.load(t, o)
	require.NoError(t, err)
	return inv
}

func environment(values map[string]string) func(string) string {
	return func(name string) string { return values[name] }
}

func mustConnection(t testing.TB, inv *Inventory, name string) remote.Target {
	r, err := inv.Reader(name)
	require.NoError(t, err)
	target := r.Connection()
	require.NoError(t, r.Err)
	return target
}

func mustList(t testing.TB, inv *Inventory) string {
	listed, err := inv.List()
	require.NoError(t, err)
	return string(listed)
}
