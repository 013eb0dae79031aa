package preflight_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/decide/planner"
	"github.com/kpmigrate/kpmigrate/internal/decide/preflight"
	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/inventory"
	"github.com/kpmigrate/kpmigrate/testenv/sketch"
)

type world = sketch.World

func findings(arrange func(world), options request.Request) string {
	w := sketch.Kubeadm()
	arrange(w)
	var text strings.Builder
	planned := planner.ForRun(w.World, options, "run").Review(preflight.Moment{DryRun: true}, nil, func(...string) string { return "" })
	for _, f := range planned.Findings {
		fmt.Fprintln(&text, f.Level, f.Hosts, f.Text)
	}
	return text.String()
}

func inMode(from, to string) func(world) {
	return func(w world) {
		w.Install(from)
		w.Declare(func(host *inventory.Host) { host.Mode.Value = to })
	}
}

func replacedBy(r replacement.Replacement, mode string) func(world) {
	return func(w world) {
		w.Install(mode)
		r.Name, w.Replacement = "Plugin", &r
		w.Ways.Services = []*ways.Service{{Name: "shop/web", Type: corev1.ServiceTypeLoadBalancer}}
	}
}

// TestEachCheck also runs each case's options on a sound cluster, where its finding must be absent.
func TestEachCheck(t *testing.T) {
	var plain request.Request
	toStatic, changeMode := request.Request{To: layout.Static}, request.Request{ChangeMode: true}
	remove := request.Request{To: layout.None, NodeHook: "switch-on"}
	for want, c := range map[string]struct {
		arrange func(world)
		options request.Request
	}{
		`refusal \[x\] is elsewhere`:                 {func(w world) { w.Strays = []facts.Stray{{Host: "x", Reason: "is elsewhere", Refuses: true}} }, plain},
		`note \[a\] runs Windows`:                    {func(w world) { w.A().Windows = true }, plain},
		`warning \[a\] is a Node that the invent`:    {func(w world) { w.A().Host, w.A().Access = nil, facts.Unread }, plain},
		`refusal \[a\] cannot be read: silent`:       {func(w world) { w.A().Access, w.A().Reason = facts.Unread, "silent" }, plain},
		`note \[a\] is left alone`:                   {func(w world) { w.A().State = layout.External }, plain},
		`refusal \[a\] its kubelet is not running`:   {func(w world) { w.A().Seen.Kubelet.Running = false }, toStatic},
		`refusal \[a\] has nothing that can ask`:     {func(w world) { w.A().Seen.Proxies.Unverifiable = true }, toStatic},
		`warning \[a\] is full`:                      {func(w world) { w.A().Room = facts.NoRoom }, toStatic},
		`refusal \[a\] .*newer than API server`:      {func(w world) { w.A().Host.Version.Value = "v1.34.0" }, plain},
		`warning \[a\] .*newer`:                      {func(w world) { w.A().Host.Version.Value = "v1.34.0" }, request.Request{Allow: []string{request.TrapSkew}}},
		`refusal \[\] .*every API server's: down`:    {func(w world) { w.A().Host.Version.Value, w.APIServersErr = "v1.33.1", errors.New("down") }, plain},
		`warning \[a\] this is a downgrade`:          {func(w world) { w.A().Host.Version.Value = "v1.33.1" }, plain},
		`note \[\] .*takes the proxy over`:           {func(w world) { w.A().Host.State.Value = "static" }, plain},
		`note \[a\] .*has no fallback`:               {func(w world) { w.A().Host.Version.Value, w.Address = "v1.33.1", "" }, plain},
		`refusal \[a\] .*can change without a shell`: {func(w world) { inMode("iptables", "ipvs")(w); w.A().Access = facts.APIOnly }, changeMode},
		`refusal \[a\] its proxy serves no metrics`: {func(w world) {
			w.A().Host.Patches = []inventory.Patch{{JSON: []byte(`[{"op": "replace", "path": "/spec/containers/0/command/1", "value": "--metrics-bind-address="}]`)}}
		}, plain},
		`refusal \[a\] .*from iptables to ipvs.*--change-mode`: {func(w world) {
			was := w.A().Spec
			w.Install("ipvs")
			w.Static(w.A())
			w.A().Spec = was
		}, request.Request{To: layout.DaemonSet}},
		`refusal \[a\] .*needs Linux 5.13`: {func(w world) {
			inMode("iptables", "nftables")(w)
			w.A().Seen.Netfilter, _ = netfilter.ParseSurvey([]string{"kernel 4.18.0"})
		}, changeMode},
		`warning \[\] IPVS mode is deprecated`:                                   {inMode("iptables", "ipvs"), changeMode},
		`warning \[\] .*IPVS.*5m0s`:                                              {inMode("ipvs", "iptables"), changeMode},
		`refusal \[a b\] Plugin cannot take over: Plugin has no pod on the node`: {replacedBy(replacement.Replacement{}, "iptables"), request.Request{To: layout.None}},
		`refusal .*--allow=ipvs-to-calico`:                                       {replacedBy(replacement.Replacement{RefusesIPVS: true, On: true}, "ipvs"), remove},
		`refusal .*shop/web.*no-health-port`:                                     {replacedBy(replacement.Replacement{}, "iptables"), remove},
		`note \[a\] kube-proxy has come back`: {func(w world) {
			w.Remove(w.A())
			replacedBy(replacement.Replacement{}, "iptables")(w)
		}, remove},
		`warning \[\] .*stays in charge until`:  {func(w world) { w.LeaveOut(w.B()) }, toStatic},
		`refusal \[b\] is outside this run`:     {func(w world) { w.LeaveOut(w.B()); w.B().Labels.Slot = "none" }, toStatic},
		`warning \[\] kops still writes`:        {func(w world) { w.A().Writer = installer.Named("kops") }, toStatic},
		`warning \[\] kubespray re-creates`:     {func(w world) { w.Installers = append(w.Installers, *installer.Named("kubespray")) }, toStatic},
		`note \[\] .*proxy.disabled is not set`: {func(w world) { clear(w.Switches) }, toStatic},
		`refusal \[\] .*is managed by Flux`:     {func(w world) { w.Installer().Reconciler = installer.Named("Flux") }, toStatic},
		`warning \[\] .*a rolling update`:       {func(w world) { w.Installer().Rolling = true }, toStatic},
	} {
		assert.Regexp(t, want, findings(c.arrange, c.options))
		assert.NotRegexp(t, want, findings(func(world) {}, c.options))
	}
}

func TestARemovalNeedsAWordOnWhatReplacesTheProxy(t *testing.T) {
	for choice, want := range map[string]string{
		"": "refusal .*found nothing to replace", request.ReplacementNone: "warning .*Services stop working", request.ReplacementOther: "note .*may break",
	} {
		assert.Regexp(t, want, findings(func(world) {}, request.Request{To: layout.None, Replacement: choice}))
	}
}
