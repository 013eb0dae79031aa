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
		{daemon, static, true, false, "daemonSetToStatic"},
		{static, daemon, true, false, "staticToDaemonSet"},
		{daemon, daemon, true, false, "reconfigureDaemonSet"},
		{static, static, true, false, "reconfigureStatic"},
		{daemon, daemon, true, true, "reconfigureWithoutSSH"},
		{daemon, none, true, false, "remove"},
		{layout.Both, none, true, false, "remove"},
		{none, static, true, false, "restore"},
		{layout.Broken, daemon, true, false, "repair"},
		{static, layout.Both, true, false, "repair"},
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
