package finding_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/finding"
)

func TestHostsShareAFinding(t *testing.T) {
	merged := slices.Concat(
		finding.Refusef("down", "a", "is down"),
		finding.Warnf("down", "b", "is down"),
		finding.Refusef("down", "c", "is down"),
		finding.Refusef("down", "a", "is down"),
		finding.Notef("old", finding.Cluster, "is old"),
		finding.Notef("old", finding.Cluster, "is old"),
	).Merged()
	assert.Equal(t, finding.List{
		{Code: "down", Level: finding.Refusal, Hosts: []string{"a", "c"}, Text: "is down"},
		{Code: "down", Level: finding.Warning, Hosts: []string{"b"}, Text: "is down"},
		{Code: "old", Level: finding.Note, Text: "is old"},
	}, merged)
	assert.Equal(t, map[string]bool{"a": true, "c": true}, merged.RefusedHosts())
	assert.False(t, merged.Without("down").Refused())
}

func TestAFixIsACommandLineInJSON(t *testing.T) {
	found := finding.Warnf("mode", "a", "differs").FixedBy("finish", "--change-mode").WithFix(finding.Fix{Command: "kpmigrate rollback"})
	text, err := json.Marshal(found.Spelled(func(flags ...string) string { return "kpmigrate run " + strings.Join(flags, " ") }))
	require.NoError(t, err)
	assert.JSONEq(t, `[{"code": "mode", "level": "warning", "hosts": ["a"], "text": "differs",
		"commands": ["kpmigrate run --change-mode", "kpmigrate rollback"]}]`, string(text))
	assert.Empty(t, found[0].Fix[0].Command, "spelling must not edit the list that it was given")
}
