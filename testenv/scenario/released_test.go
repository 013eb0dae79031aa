package scenario

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/act/savedplan"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
)

// fixtures returns a reader of the files in a folder of testdata.
func fixtures(t *testing.T, folder string) func(name string) kube.Object {
	return func(name string) kube.Object {
		data, err := os.ReadFile(filepath.Join("testdata", folder, name))
		require.NoError(t, err)
		return data
	}
}

// requireWholeRecord fails if any field of a stored record is lost on the way through our types.
func requireWholeRecord(t *testing.T, data kube.Object) record.Record {
	var stored record.Record
	require.NoError(t, record.Decode(data, 1, &stored))
	require.True(t, kube.Encode(stored).Covers(data), "the record")
	return stored
}

// The first release's binary wrote testdata/released on a real cluster, in TestARunOfTheReleaseIsRolledBack of
// testenv/e2e. Nothing in it may be lost on the way through our types.
func TestWhatTheReleasedBinaryWroteOpensWhole(t *testing.T) {
	read := fixtures(t, "released")
	stored := requireWholeRecord(t, read("record.json"))

	journal := record.NewJournal(record.Wanted{})
	require.NoError(t, record.Decode(read("journal.json"), 1, journal))
	require.True(t, kube.Encode(journal).Covers(read("journal.json")), "the journal")
	for id, spec := range journal.Start.Specs {
		require.Equal(t, id, spec.ID())
	}

	var spec proxy.Spec
	require.NoError(t, json.Unmarshal(read("spec.json"), &spec))
	pod, err := proxy.ParseManifest(read("manifest.yaml"))
	require.NoError(t, err)
	require.Equal(t, pod.Annotations[proxy.SpecAnnotation], spec.ID(), "a node's files")

	saved, err := savedplan.Read("testdata/released/plan.json")
	require.NoError(t, err)
	require.Equal(t, *kube.MustAs[[]string](read("plan.json").Field("inventory")), saved.Inventory)
	require.Equal(t, "w1", saved.Limit)
	require.Equal(t, strings.Fields("--to static --serial 1,20% --cordon --allow version-skew"), saved.Flags.Args())

	within(t, sim.Options{}, func(l *lab) {
		l.Apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: kpmigrate, namespace: kube-system}}")
		l.store(read("record.json"), read("journal.json"), kube.Secrets.In(kube.System, stored.Runs[0].Chunks[0]))
		require.Contains(l.t, l.must("history "+stored.Runs[0].ID).String(), "w1, w2: started as daemonset iptables v1.33.4")
	})
}

// The second release's binary wrote testdata/second-release on a real cluster, in TestAnInterruptedRunOfTheSecondRelease
// of testenv/e2e.
func TestTheSecondReleasesRequestOpensWhole(t *testing.T) {
	read := fixtures(t, "second-release")
	requireWholeRecord(t, read("record.json"))

	// That release wrote the same options into a journal as into a saved plan.
	asked, err := kube.As[record.Asked](kube.Object(`{"nodeHook": true}`).With(read("plan.json").Field("options"), "options"))
	require.NoError(t, err)
	require.Equal(t, strings.Fields("--to static --soak 1s --node-hook *** --cordon --allow version-skew"), asked.AllFlags().Args())

	saved, err := savedplan.Read("testdata/second-release/plan.json")
	require.NoError(t, err)
	require.True(t, saved.Comparable())
	require.Equal(t, strings.Fields("--to static --serial 1 --soak 1s --cordon --allow version-skew"), saved.Flags.Args())
	require.Equal(t, []string{`{"kube_proxy_config":{"iptables":{"syncPeriod":"41s"}}}`}, saved.Variables)
	require.Len(t, saved.Nodes, 3)
}
