package inventory

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/inventory/ansible"
	"github.com/kpmigrate/kpmigrate/testenv/ansibletest"
)

type files ansibletest.Files

func (f files) write(t testing.TB) string { return ansibletest.Files(f).Write(t) }

// load works in a new directory with the files, an empty environment and, by default, -i hosts.
func (f files) load(t testing.TB, o ansible.Options) (*Inventory, error) {
	t.Chdir(f.write(t))
	if _, found := f["hosts"]; found && o.Sources == nil {
		o.Sources = []string{"hosts"}
	}
	if o.Getenv == nil {
		o.Getenv = environment(nil)
	}
	return Load(t.Context(), o)
}

func (f files) mustLoad(t testing.TB, o ansible.Options) *Inventory {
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
