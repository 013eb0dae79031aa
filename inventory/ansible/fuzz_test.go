package ansible

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// fuzzSource checks that a source is refused with its name, or gives a valid listing with every host under all.
func fuzzSource(f *testing.F, seed func(generator) string, read func(*Inventory, string, place) error) {
	for i := range 3 {
		f.Add(seed(newGenerator(i)))
	}
	f.Fuzz(func(t *testing.T, text string) {
		inv := &Inventory{graph: newGraph(), warnings: &warnings{}, constructed: map[string]bool{}, config: &config{getenv: environment(nil)}}
		inv.assignments = maxAssignments - 5000 // keeps a large range cheap
		err := read(inv, text, place{file: "hosts"})
		if err == nil {
			err = inv.finish()
		}
		if err != nil {
			require.Regexp(t, `^hosts(:\d+)?: `, err.Error())
			return
		}
		require.True(t, json.Valid([]byte(mustList(t, inv))))
		require.Len(t, hostsUnder(inv.all), len(inv.hosts))
	})
}

func FuzzINI(f *testing.F) { fuzzSource(f, generator.ini, (*Inventory).readINI) }
func FuzzYAML(f *testing.F) {
	fuzzSource(f, generator.yaml, func(inv *Inventory, text string, at place) error { return inv.readYAML(context.Background(), text, at) })
}

func FuzzPattern(f *testing.F) {
	g := newGenerator(0)
	inv, err := Load(f.Context(), Options{Sources: []string{files{"hosts": g.ini()}.write(f)}, Getenv: environment(nil)}, Play{})
	require.NoError(f, err)
	all := hostNames(inv.hostOrder)
	for range 20 {
		f.Add(g.limit())
	}
	f.Fuzz(func(t *testing.T, pattern string) {
		if strings.Contains(pattern, "@") {
			t.Skip("it would read a file")
		}
		inv.warnings = &warnings{}
		picked, err := inv.Select(pattern)
		require.Equal(t, err != nil, len(picked) == 0)
		require.Subset(t, all, picked)
	})
}
