package migrations

import (
	"path"
	"reflect"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/testenv/sketch"
)

func TestWhichRunbookANodeGets(t *testing.T) {
	const daemon, static, none = layout.DaemonSet, layout.Static, layout.None
	for _, c := range []struct {
		from, to       layout.State
		swaps, apiOnly bool
		want           string
	}{
		{daemon, static, true, false, "handover"},
		{static, daemon, true, false, "handover"},
		{daemon, daemon, true, false, "handover"},
		{static, static, true, false, "handover"},
		{daemon, daemon, true, true, "reconfigureWithoutShell"},
		{daemon, none, true, false, "remove"},
		{layout.Both, none, true, false, "remove"},
		{none, static, true, false, "restore"},
		{layout.Broken, daemon, true, false, "handover"},
		{static, layout.Both, true, false, "handover"},
		{static, static, false, false, "maintain"},
		{none, none, false, false, "maintain"},
		{layout.External, layout.External, false, false, "leaveAlone"},
	} {
		change := goal.Change{Node: sketch.Kubeadm().A()}
		change.Node.State, change.From.State, change.To.State, change.Swaps = c.from, c.from, c.to, c.swaps
		if c.apiOnly {
			change.Node.Access = facts.APIOnly
		}
		name := runtime.FuncForPC(reflect.ValueOf(choose(change)).Pointer()).Name()
		assert.Equal(t, "."+c.want, path.Ext(name), "%+v", c)
	}
}
