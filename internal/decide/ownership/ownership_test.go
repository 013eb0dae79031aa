package ownership_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/ownership"
	"github.com/kpmigrate/kpmigrate/internal/decide/wish"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
	"github.com/kpmigrate/kpmigrate/testenv/sketch"
)

type world = sketch.World

func decide(arrange func(world), r request.Request) ownership.Decision {
	w := sketch.Kubeadm()
	arrange(w)
	b := basis.ForRun(w.World, r, "run")
	wishes := wish.Decide(b)
	fit := ownership.FitOf(b, wishes)
	placed, _ := goal.Place(b, wishes, fit)
	return ownership.Decide(b, wishes, fit, placed)
}

func asItIs(world) {}

func configure(host *inventory.Host) { host.Config = []byte(`{"iptables": {"syncPeriod": "7s"}}`) }

func configured(w world) { w.Declare(configure) }

// retired has an earlier run delete the installer's DaemonSet, and leave both nodes without a proxy.
func retired(w world) {
	w.Begin()
	w.Record.Runs[0].Outcome = record.Succeeded
	w.Record.Wanted.Origin = "earlier"
	w.Record.Wanted.Removals = []string{"earlier"}
	w.Remove(w.A())
	w.Remove(w.B())
	clear(w.Objects)
	clear(w.Daemons)
}

func kops(w world) {
	clear(w.Objects)
	clear(w.Daemons)
	w.Installers = nil
	w.A().Writer = installer.Named("kops")
	w.Static(w.A())
	w.Static(w.B())
}

// canary has a run under --limit make node a static.
func canary(w world) {
	w.Begin()
	w.Record.Runs[0] = record.Run{ID: "earlier", Outcome: record.Succeeded, Limited: true, Aims: []string{"static"}}
	w.Record.Wanted.Nodes = map[layout.State][]string{layout.Static: {"a"}}
	w.Static(w.A())
	w.A().Labels.Slot = string(layout.Static)
}

func both(first, second func(world)) func(world) {
	return func(w world) {
		first(w)
		second(w)
	}
}

func TestWhoOwnsTheProxyAfterARun(t *testing.T) {
	var plain request.Request
	toStatic := request.Request{To: layout.Static}
	limited := func(w world) { w.LeaveOut(w.B()) }
	for name, c := range map[string]struct {
		arrange  func(world)
		request  request.Request
		want     string
		obstacle string
	}{
		"nothing is asked":              {asItIs, plain, "installer keep installer", ""},
		"kubeadm holds a setting":       {configured, plain, "installer transit installer", ""},
		"but not under a limit":         {both(configured, limited), plain, "installer gate gated", "not read"},
		"nor for one node":              {func(w world) { configure(w.A().Host) }, plain, "installer retire retired", "proxies differ"},
		"nor a pinned version":          {func(w world) { w.A().Host.Version.Value = "v1.33.1" }, plain, "installer retire retired", "kube_proxy_version"},
		"nor static pods":               {asItIs, toStatic, "installer retire retired", "not every node"},
		"kubespray drops a setting":     {both(configured, func(w world) { w.Installers = append(w.Installers, *installer.Named("kubespray")) }), plain, "installer retire retired", "kube_proxy_config"},
		"Flux would undo a retirement":  {func(w world) { w.Installer().Reconciler = installer.Named("Flux") }, toStatic, "installer gate gated", "not every node"},
		"kops is left as it is":         {kops, plain, "installer leave installer", "not every node"},
		"kops has no DaemonSet to lose": {kops, request.Request{To: layout.DaemonSet}, "installer hide gated", "no DaemonSet"},
		"a canary is waited for":        {canary, plain, "gated gate gated", "not every node"},
		"until it is finished":          {canary, toStatic, "gated retire retired", "not every node"},
		"or declared":                   {both(canary, func(w world) { w.A().Host.State.Value = "static" }), plain, "gated retire retired", "not every node"},
		"a removal lasts":               {retired, plain, "retired retire retired", "not every node"},
		"a restore hands back":          {retired, request.Request{RestoreProxy: true}, "retired keep installer", ""},
	} {
		d := decide(c.arrange, c.request)
		assert.Equal(t, c.want, fmt.Sprint(d.From, " ", d.Move, " ", d.To), name)
		assert.Equal(t, c.obstacle == "", d.Obstacle == "", "%s: %s", name, d.Obstacle)
		assert.Contains(t, d.Obstacle, c.obstacle, name)
		assert.Equal(t, d.To == ownership.Retired, d.Record.AtEnd.Origin != "", "%s: the record follows the table", name)
		assert.Equal(t, (d.From == ownership.Retired) != (d.To == ownership.Retired), d.Effect != "", "%s: a change of owner is said", name)
	}
}

func TestDecidingEditsNoFact(t *testing.T) {
	var w world
	var before layout.Layout
	d := decide(func(drawn world) {
		w = drawn
		before = basis.Copy(w.Layout())
	}, request.Request{To: layout.Static})
	assert.NotEqual(t, before.Objects, d.Layout.Objects)
	assert.Equal(t, before, w.Layout())
}
