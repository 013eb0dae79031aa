package goal_test

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/planner"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/inventory"
	"github.com/kpmigrate/kpmigrate/testenv/sketch"
)

type world = sketch.World

var (
	toStatic = request.Request{To: layout.Static}
	toDaemon = request.Request{To: layout.DaemonSet}
	toNone   = request.Request{To: layout.None}
	specID   = regexp.MustCompile(`[0-9a-f]{10,}`)
)

func configure(host *inventory.Host) { host.Config = []byte(`{"iptables": {"syncPeriod": "7s"}}`) }

func toMode(to string) func(world) {
	return func(w world) {
		w.Install("iptables")
		w.Declare(func(host *inventory.Host) { host.Mode.Value = to })
	}
}

func decide(arrange func(world), options request.Request) planner.Result {
	w := sketch.Kubeadm()
	if arrange != nil {
		arrange(w)
	}
	return planner.ForRun(w.World, options, "run")
}

// describe gives each node's state and slot, the DaemonSets, and what keeps the installer away.
func describe(r planner.Result) string {
	g := r.Goal
	var words []string
	for _, n := range r.Basis.World.Nodes {
		to := g.Nodes[n.UID]
		words = append(words, strings.TrimSuffix(fmt.Sprintf("%s=%s/%s", n.Name, to.State, to.Labels.Slot), "/"))
	}
	for _, daemon := range layout.Daemons(g.Objects) {
		words = append(words, daemon.Name)
		switch {
		case daemon.Parked():
			words = append(words, "parked")
		case !daemon.Ours() && daemon.Object.Equal(layout.Gate(daemon.Object)):
			words = append(words, "gated")
		}
	}
	if g.Objects[layout.Policy()] != nil {
		words = append(words, "policy", "switch="+g.Switches["kubeadm"])
	}
	return specID.ReplaceAllString(strings.Join(words, " "), "ID")
}

func TestWhereARunEnds(t *testing.T) {
	const untouched, retired = "a=daemonset b=daemonset kube-proxy", " policy switch=on"
	for name, c := range map[string]struct {
		arrange func(world)
		options request.Request
		want    string
	}{
		"nothing is asked":                      {nil, request.Request{}, untouched},
		"static pods keep a default":            {nil, toStatic, "a=static/static b=static/static kube-proxy-default" + retired},
		"a removal leaves joiners none":         {nil, toNone, "a=none/none b=none/none" + retired},
		"a limit only gates":                    {func(w world) { w.LeaveOut(w.B()) }, toStatic, "a=static/static b=daemonset kube-proxy gated"},
		"a lasting mix retires":                 {func(w world) { w.A().Host.State.Value = "static" }, request.Request{}, "a=static/static b=daemonset kube-proxy-default" + retired},
		"the flag wins over the inventory":      {func(w world) { w.A().Host.State.Value = "static" }, toDaemon, untouched},
		"the record holds when nothing asks":    {func(w world) { w.Record.Wanted.Default = layout.None }, request.Request{}, "a=none/none b=none/none" + retired},
		"one node's settings make a pool":       {func(w world) { configure(w.A().Host) }, request.Request{}, "a=daemonset/kube-proxy-ID b=daemonset kube-proxy-ID kube-proxy-default" + retired},
		"the installer holds a setting for all": {func(w world) { w.Declare(configure) }, request.Request{}, untouched},
		"a mode is not applied unasked":         {toMode("ipvs"), request.Request{}, untouched},
		"an intruder's node loses its slot":     {func(w world) { w.A().Labels.Slot = "static" }, toDaemon, untouched},
		"a restore hands back":                  {func(w world) { w.Remove(w.A()) }, request.Request{To: layout.DaemonSet, RestoreProxy: true}, untouched},
		"a killed handover goes back": {func(w world) {
			w.Begin()
			w.Static(w.A())
			w.A().Labels.Slot = layout.SlotOff
		}, request.Request{}, untouched},
		"kubespray's DaemonSet is parked": {
			func(w world) { w.Installers = append(w.Installers, *installer.Named("kubespray")) },
			toNone, "a=none/none b=none/none kube-proxy parked" + retired,
		},
		"a writer's joiners get no default": {func(w world) {
			clear(w.Objects)
			clear(w.Daemons)
			w.Installers, w.A().Writer = nil, installer.Named("kops")
			w.Static(w.A())
			w.Static(w.B())
		}, toDaemon, "a=daemonset/kube-proxy-ID b=daemonset/kube-proxy-ID kube-proxy-ID"},
	} {
		c.options.Replacement = request.ReplacementOther
		g := decide(c.arrange, c.options)
		assert.False(t, g.Plan.Refused(), "%s: %v", name, g.Plan.Findings)
		assert.Equal(t, c.want, describe(g), name)
	}
}

func TestWishesThatCannotBeMet(t *testing.T) {
	for want, c := range map[string]struct {
		arrange func(world)
		options request.Request
	}{
		"refusal.*kube-proxy was removed":        {func(w world) { w.Remove(w.A()) }, toDaemon},
		"refusal.*no staticPodPath":              {func(w world) { w.A().Seen.Kubelet.ManifestDir = "" }, toStatic},
		"refusal.*cannot make a static pod: odd": {func(w world) { w.A().Spec, w.A().SpecErr = "", errors.New("odd") }, toStatic},
		"refusal.*names no API server":           {func(w world) { w.Address = "" }, toStatic},
		"refusal.*cannot apply.*syncPeriode":     {func(w world) { w.A().Host.Config = []byte(`{"iptables": {"syncPeriode": "7s"}}`) }, request.Request{}},
		"refusal.*cannot hand the proxy back":    {nil, request.Request{To: layout.Static, HandBack: true}},
		"warning.*nothing says what it should":   {func(w world) { w.A().State, w.A().Daemon = layout.Broken, false }, request.Request{}},
		"note.*--change-mode would apply":        {toMode("ipvs"), request.Request{}},
		"note.*stays, because cni mounts it":     {func(w world) { w.Borrowed = map[kube.Ref]string{layout.InstallerConfig(): "cni"} }, toNone},
		"note.*set up without a proxy": {func(w world) {
			w.A().Node, w.A().ControlPlane = layout.Node{Name: "a", State: layout.None}, true
		}, toDaemon},
		"refusal.*no kube-proxy to copy": {func(w world) {
			clear(w.Objects)
			clear(w.Daemons)
			w.Remove(w.A())
			w.Remove(w.B())
		}, request.Request{To: layout.DaemonSet, RestoreProxy: true}},
	} {
		assert.Regexp(t, want, fmt.Sprint(decide(c.arrange, c.options).Plan.Findings))
	}
}

func TestSituationsOfANode(t *testing.T) {
	changeMode := request.Request{ChangeMode: true}
	for name, c := range map[string]struct {
		arrange func(world)
		options request.Request
		want    string
	}{
		"at rest":            {nil, request.Request{}, ""},
		"a change of form":   {nil, toStatic, "HandsOver fallback"},
		"a setting":          {func(w world) { w.Declare(configure) }, request.Request{}, "HandsOver Reconfigures fallback"},
		"no static pods":     {func(w world) { w.Declare(configure); w.A().Seen.Kubelet.ManifestDir = "" }, request.Request{}, "HandsOver Reconfigures"},
		"to IPVS":            {toMode("ipvs"), changeMode, "ChangesMode HandsOver OwesCleanUp Reconfigures fallback"},
		"to nftables":        {toMode("nftables"), changeMode, "ChangesMode HandsOver OwesCleanUp Reconfigures WipesRules fallback"},
		"a removal":          {nil, toNone, "OwesCleanUp Removes"},
		"rules are left":     {func(w world) { w.Remove(w.A()); w.A().Clean = false }, toNone, "CameBack OwesCleanUp Removes"},
		"removed and clean":  {func(w world) { w.Remove(w.A()) }, toNone, "CameBack"},
		"two proxies":        {func(w world) { w.A().State = layout.Both }, request.Request{}, "HandsOver OwesCleanUp fallback"},
		"broken from before": {func(w world) { w.A().State, w.A().Daemon = layout.Broken, false }, toDaemon, "HandsOver"},
		"broken by a kill":   {func(w world) { w.Begin(); w.A().State, w.A().Daemon = layout.Broken, false }, request.Request{}, "HandsOver fallback"},
	} {
		change := decide(c.arrange, c.options).Goal.Changes[0]
		situations := map[string]bool{
			"HandsOver": change.HandsOver(), "Reconfigures": change.Reconfigures(), "ChangesMode": change.ChangesMode(),
			"WipesRules": change.ModeChange().Wipes, "OwesCleanUp": change.OwesCleanUp(), "Removes": change.Removes(),
			"CameBack": change.CameBack(), "fallback": len(change.Fallback) > 0,
		}
		maps.DeleteFunc(situations, func(_ string, holds bool) bool { return !holds })
		assert.Equal(t, c.want, strings.Join(slices.Sorted(maps.Keys(situations)), " "), name)
	}
}

func TestWhatARollbackFinds(t *testing.T) {
	for want, arrange := range map[string]func(world){
		`^\[\] true`:                                 func(world) {},
		"out of reach.* false":                       func(w world) { w.LeaveOut(w.A()) },
		"its kubelet is not running.* false":         func(w world) { w.Static(w.A()); w.A().Seen.Kubelet.Running = false },
		"refusal.*kube-proxy.manifest was changed":   func(w world) { w.Static(w.A()) },
		"refusal.*configmap kube-proxy was changed":  func(w world) { w.Journals["earlier"].Objects[layout.InstallerConfig()] = nil; w.Install("ipvs") },
		"restored only with --management-kubeconfig": func(w world) { w.Installers = append(w.Installers, *installer.Named("Cluster API")) },
	} {
		w := sketch.Kubeadm()
		w.Begin()
		arrange(w)
		planned := goal.ForRollback(basis.ForRollback(w.World, request.Request{}, w.Record.Runs))
		assert.Regexp(t, want, fmt.Sprint(planned.Findings, planned.Complete))
	}
}
