package record_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

func TestTheStateThatAllNodesShareIsTheDefault(t *testing.T) {
	type states = map[string]layout.State
	removed := record.Wanted{Default: layout.None, Removals: []string{"removal"}}
	for name, c := range map[string]struct {
		before       record.Wanted
		states       states
		joiner       layout.State
		keepsRemoval bool
	}{
		"all agree":             {record.Wanted{}, states{"a": layout.Static, "b": layout.Static}, layout.Static, false},
		"a canary":              {record.Wanted{}, states{"a": layout.Static, "b": ""}, "", false},
		"one node is restored":  {removed, states{"a": layout.Static, "b": layout.None}, layout.None, true},
		"the last one is":       {removed, states{"a": layout.Static, "b": layout.DaemonSet}, "", false},
		"all in the same shape": {removed, states{"a": layout.Static, "b": layout.Static}, layout.Static, false},
	} {
		wanted := c.before.WithStates(c.states)
		assert.Equal(t, c.states, wanted.States([]string{"a", "b"}), name)
		assert.Equal(t, c.joiner, wanted.States([]string{"new"})["new"], name)
		assert.Equal(t, c.keepsRemoval, len(wanted.Removals) > 0, name)
	}
}

// play adds a run that ends with the outcome.
func play(r record.Record, run record.Run, outcome record.Outcome) record.Record {
	r = r.Begin(run, record.Attempt{By: "ops", Summary: run.ID}, nil, r.Wanted)
	r.End(record.Ending{Outcome: outcome, Wanted: r.Wanted})
	return r
}

func TestWhichRunsAreOneChange(t *testing.T) {
	canary := record.Run{ID: "canary", Limited: true, Aims: []string{"nftables"}}
	for name, c := range map[string]struct {
		next     record.Run
		began    string
		canaries []string
	}{
		"the rest":           {record.Run{ID: "next", Aims: []string{"nftables"}}, "canary", nil},
		"a second stage":     {record.Run{ID: "next", Limited: true, Aims: []string{"nftables"}}, "canary", []string{"next", "canary"}},
		"something else":     {record.Run{ID: "next", Aims: []string{"static"}}, "next", []string{"canary"}},
		"the shared objects": {record.Run{ID: "next"}, "canary", []string{"canary"}},
		"its rollback":       {record.Run{ID: "next", Undoes: "canary"}, "next", nil},
	} {
		r := play(play(record.Record{}, canary, record.Succeeded), c.next, record.Succeeded)
		assert.Equal(t, c.began, r.ChangeOf(r.Find("next")).ID, name)
		var canaries []string
		for _, run := range r.Canaries() {
			canaries = append(canaries, run.ID)
		}
		assert.Equal(t, c.canaries, canaries, name)
	}
}

func TestARetryContinuesItsRun(t *testing.T) {
	for outcome, open := range map[record.Outcome]bool{record.Failed: true, record.Stopped: true, record.Partial: true, record.Succeeded: false} {
		r := play(record.Record{}, record.Run{ID: "one", Marks: []string{"a"}}, outcome)
		require.Equal(t, open, r.Unfinished() != nil, outcome)
		if open {
			r = play(r, record.Run{ID: "one", Marks: []string{"b"}}, record.Succeeded)
			require.Len(t, r.Runs, 1)
			assert.Len(t, r.Runs[0].Attempts, 2)
			assert.Equal(t, []string{"a", "b"}, r.Runs[0].Marks)
			assert.Nil(t, r.Unfinished())
		}
	}
}

func TestAChangeCountsAsUndoneUntilItIsMadeAgain(t *testing.T) {
	r := play(record.Record{}, record.Run{ID: "first", Marks: []string{"a"}}, record.Succeeded)
	assert.Nil(t, r.UndoneBefore([]string{"a"}))
	r = play(r, record.Run{ID: "back", Undoes: "first"}, record.Succeeded)
	assert.Equal(t, "first", r.UndoneBefore([]string{"b", "a"}).ID)
	assert.Nil(t, r.UndoneBefore([]string{"b"}))
	r = play(r, record.Run{ID: "again", Marks: []string{"a"}}, record.Succeeded)
	assert.Nil(t, r.UndoneBefore([]string{"a"}))
}

func TestJoinedJournalsKeepTheFirstStartState(t *testing.T) {
	made := kube.ConfigMaps.In(kube.System, "made")
	first := record.NewJournal(record.Wanted{})
	first.Start.Nodes["a"] = layout.Node{State: layout.DaemonSet}
	first.Objects[made] = []kube.Object{kube.Object(`{"n":1}`)}
	retry := record.NewJournal(record.Wanted{Default: layout.Static})
	retry.Start.Nodes["a"] = layout.Node{State: layout.Broken}
	retry.Start.Nodes["b"] = layout.Node{State: layout.DaemonSet}
	retry.Start.Objects[made] = kube.Object(`{"n":1}`)
	retry.Objects[made] = []kube.Object{kube.Object(`{"n":2}`)}

	joined := first.Then(retry)
	assert.Equal(t, map[types.UID]layout.Node{"a": {State: layout.DaemonSet}, "b": {State: layout.DaemonSet}}, joined.Start.Nodes)
	assert.Empty(t, joined.Start.Objects, "what the first attempt made was not there at the start")
	assert.Len(t, joined.Objects[made], 2)
	assert.Empty(t, joined.Wanted.Default)
}

func TestWhatADocumentMustBeToOpen(t *testing.T) {
	for document, want := range map[string]string{
		`{"version": 1, "later": true}`: "",
		`{"version": 2}`:                "use a newer kpmigrate",
		`{"runs": []}`:                  "is damaged (it has no format version)",
		`{"version": 1, "runs": 7}`:     "is damaged",
		`{"version": 1`:                 "is damaged",
	} {
		err := record.Decode([]byte(document), 1, &record.Record{})
		if want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, want, document)
		}
	}
}
