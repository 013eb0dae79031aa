package sim_test

import (
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/apiservers"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

func proxyObject(kind kube.Kind) kube.Ref { return kind.In(kube.System, "kube-proxy") }

func rootCA(w *sim.World) []byte {
	return []byte(kube.MustAs[corev1.ConfigMap](w.Object(kube.ConfigMaps.In(kube.System, "kube-root-ca.crt"))).Data["ca.crt"])
}

func proxies(w *sim.World, host string) string {
	var found []string
	for _, p := range w.Processes(host) {
		found = append(found, fmt.Sprint(p.Form, " ", p.Version, " ", p.Mode, " ", p.Synced && !p.Stale))
	}
	return strings.Join(found, ", ")
}

func put(w *sim.World, host string, files ...hostscript.File) {
	w.On(host, func(m *machine.Machine) {
		for _, f := range files {
			m.Put(f)
		}
	})
}

// staticProxy is a manifest and a credential that work in any world of the default name.
func staticProxy() []hostscript.File {
	kops := sim.New(sim.Options{Installer: sim.Kops, Workers: 1})
	return []hostscript.File{kops.File("w1", "/var/lib/kube-proxy/kubeconfig"), kops.File("w1", sim.KopsManifest)}
}

func TestUpgradeBringsTheProxyBackAsKubeadmDoes(t *testing.T) {
	for _, c := range []struct {
		from, to            string
		disabled, configMap bool
		want                string
	}{
		{"v1.30.1", "v1.31.1", false, true, "daemonset v1.31.1 ipvs true"},
		{"v1.30.1", "v1.31.1", false, false, ""},
		{"v1.31.0", "v1.31.1", true, true, "daemonset v1.31.1 ipvs true"},
		{"v1.31.1", "v1.32.0", true, false, "daemonset v1.32.0 iptables true"},
		{"v1.31.1", "v1.32.1", true, true, ""},
		{"v1.33.4", "v1.34.0", false, false, "daemonset v1.34.0 iptables true"},
	} {
		w := sim.New(sim.Options{Version: c.from, Mode: "ipvs"})
		w.Delete(proxyObject(kube.DaemonSets))
		if !c.configMap {
			w.Delete(proxyObject(kube.ConfigMaps))
		}
		if ref := kube.ConfigMaps.In(kube.System, "kubeadm-config"); c.disabled {
			w.Apply(strings.Replace(string(w.Object(ref)), "proxy: {}", "proxy: {disabled: true}", 1))
		}
		w.Upgrade(c.to)
		assert.Equal(t, c.want, proxies(w, "cp1"), c)
		w.Delete(kube.Node("cp1"))
		w.KubesprayUpgrade("")
		w.Join(sim.Newcomer{Name: "new"})
		assert.Equal(t, "daemonset "+c.to+" ipvs true", proxies(w, "new"), c)
	}
}

func TestPolicyKeepsAnUpgradeFromStartingPods(t *testing.T) {
	w := sim.New(sim.Options{})
	installPolicy(connect(t, w.Client(nil).Config()), "kube-proxy")
	w.Delete(proxyObject(kube.DaemonSets))
	w.Upgrade("v1.34.0")
	assert.NotNil(t, w.Object(proxyObject(kube.DaemonSets)))
	assert.Zero(t, w.Stats("cp1").Starts)

	old := connect(t, sim.New(sim.Options{Version: "v1.29.9"}).Client(nil).Config())
	_, err := kube.List[kube.Object](t.Context(), old.Reader, kube.Query{Kind: kube.Policies})
	assert.True(t, apierrors.IsNotFound(err), err)
}

func TestLagShowsGapsAndOverlaps(t *testing.T) {
	base := sim.New(sim.Options{Workers: 1, Lagging: true})
	synctest.Test(t, func(t *testing.T) {
		w := base.Clone()
		w.Upgrade("v1.34.0")
		time.Sleep(time.Second)
		assert.Equal(t, "daemonset v1.34.0 iptables false", proxies(w, "cp1"))
		time.Sleep(time.Minute)
		assert.Equal(t, machine.Stats{Starts: 1, MostAtOnce: 1, Unserved: 700 * time.Millisecond, LongestGap: 700 * time.Millisecond}, w.Stats("w1"))

		// A handover that does not wait for the exit overlaps.
		w = base.Clone()
		w.Patch(kube.Node("w1"), "metadata: {labels: {kubernetes.io/os: other}}")
		put(w, "w1", staticProxy()...)
		time.Sleep(time.Minute)
		assert.Equal(t, "static v1.33.4 iptables true", proxies(w, "w1"))
		assert.Equal(t, 2, w.Stats("w1").MostAtOnce)
	})
	assert.Equal(t, "daemonset v1.33.4 iptables true", proxies(base, "w1"))
}

func TestFullNode(t *testing.T) {
	base := sim.New(sim.Options{Workers: 1})
	base.FillNode("w1", true)
	leave := func(w *sim.World) { w.Delete(proxyObject(kube.DaemonSets)) }
	for name, c := range map[string]struct {
		before    func(*sim.World)
		evictions int
	}{
		"an overlap evicts":            {func(*sim.World) {}, 1},
		"a pending pod takes the slot": {leave, 1},
		"a cordon keeps it":            {func(w *sim.World) { w.Patch(kube.Node("w1"), "spec: {unschedulable: true}"); leave(w) }, 0},
	} {
		w := base.Clone()
		c.before(w)
		put(w, "w1", staticProxy()...)
		assert.Equal(t, c.evictions, w.Stats("w1").Evictions, name)
	}
}

func TestStaticPods(t *testing.T) {
	const healthy = "static v1.33.4 iptables true"
	w, mirror := sim.New(sim.Options{Installer: sim.Kops, Workers: 1}), kube.Pods.In(kube.System, "kube-proxy-w1")
	start := w.Snapshot()
	w.Delete(mirror)
	assert.NotNil(t, w.Object(mirror))
	assert.Zero(t, w.Stats("w1").Starts)

	// The later file wins, is rejected, and so keeps the installer's from running.
	blocker := hostscript.Private("/etc/kubernetes/manifests/z.yaml", append(w.File("w1", sim.KopsManifest).Data, "  nodeSelector: {never: here}\n"...))
	put(w, "w1", blocker)
	w.Reboot("w1")
	assert.Empty(t, proxies(w, "w1"))
	assert.Nil(t, w.Object(mirror))
	assert.Contains(t, sim.Diff(start, w.Snapshot()), "+w1: file "+blocker.Path)

	w.SetKubelet("w1", machine.Frozen)
	put(w, "w1", hostscript.File{Path: blocker.Path})
	assert.Empty(t, proxies(w, "w1"))
	w.SetKubelet("w1", machine.Running)
	assert.Equal(t, healthy, proxies(w, "w1"))
	assert.Empty(t, sim.Diff(start, w.Snapshot()))

	w.SetBootWriter(false)
	w.Join(sim.Newcomer{Name: "bare"})
	assert.Empty(t, proxies(w, "bare"))
}

func TestAProxyNeedsItsConfigurationAndCredential(t *testing.T) {
	const unsynced = "daemonset v1.33.4 iptables false"
	for name, c := range map[string]struct {
		spoil func(*sim.World)
		want  string
	}{
		"no ConfigMap": {func(w *sim.World) { w.Delete(proxyObject(kube.ConfigMaps)) }, ""},
		"no binding":   {func(w *sim.World) { w.Delete(kube.ClusterRoleBindings.In("", "kubeadm:node-proxier")) }, unsynced},
		"no account":   {func(w *sim.World) { w.Delete(proxyObject(kube.ServiceAccounts)) }, unsynced},
		"crash":        {func(w *sim.World) { w.BreakProxies("cp1", machine.Crash, nil) }, ""},
		"never syncs":  {func(w *sim.World) { w.BreakProxies("cp1", machine.NeverSync, nil) }, unsynced},
		"another cluster's credential": {func(w *sim.World) {
			w.Delete(proxyObject(kube.DaemonSets))
			other := sim.New(sim.Options{Installer: sim.Kops, Name: "other"})
			put(w, "cp1", other.File("cp1", "/var/lib/kube-proxy/kubeconfig"), other.File("cp1", sim.KopsManifest))
		}, "static v1.33.4 iptables false"},
	} {
		w := sim.New(sim.Options{})
		c.spoil(w)
		w.Reboot("cp1")
		assert.Equal(t, c.want, proxies(w, "cp1"), name)
	}
}

func TestHooks(t *testing.T) {
	ctx, ref, file := t.Context(), kube.ConfigMaps.In("default", "a"), hostscript.Private("/a", []byte("a"))
	for _, after := range []bool{false, true} {
		w := sim.New(sim.Options{})
		client := w.Client(sim.KillAt(2, after))
		api := connect(t, client.Config())
		api.create(ref, "{}")
		_, err := hostscript.Write(ctx, client.Host("cp1"), hostscript.Change{Before: hostscript.Absent, After: file})
		assert.ErrorIs(t, err, sim.ErrKilled)
		assert.Equal(t, after, w.File("cp1", "/a").Data != nil)
		_, err = api.Fetch(ctx, ref)
		assert.ErrorContains(t, err, sim.ErrKilled.Error())
		assert.Equal(t, map[bool]string{false: "[create configmap default/a]", true: "[create configmap default/a cp1: write /a]"}[after], fmt.Sprint(w.Writes()))
	}

	w := sim.New(sim.Options{})
	api := connect(t, w.Client(func(sim.Write) error { return apierrors.NewBadRequest("injected") }).Config())
	assert.True(t, apierrors.IsBadRequest(api.Patch(ctx, kube.Node("cp1"), parse("{}"))))
	w.Deny("get", "nodes")
	allowed, err := api.Allowed(ctx, authorizationv1.ResourceAttributes{Verb: "get", Resource: "nodes"})
	require.NoError(t, err)
	assert.False(t, allowed)
	_, err = api.Fetch(ctx, kube.Node("cp1"))
	assert.True(t, apierrors.IsForbidden(err), err)
}

func TestServesTheToolsOtherPackages(t *testing.T) {
	ctx, w := t.Context(), sim.New(sim.Options{ControlPlanes: 2, Workers: 1, Mode: "ipvs"})
	api := connect(t, w.Client(nil).Config())
	versions, err := apiservers.Versions(ctx, api.Reader, apiservers.NewRoutes(w.Client(nil).Config(), nil, slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	assert.Len(t, versions, 2)

	services, err := ways.Read(ctx, api.Reader)
	require.NoError(t, err)
	worked := func(w *sim.World) int {
		client := w.Client(nil)
		sweep, err := probe.Take(ctx, probe.Vantage{
			Node: client.Host("w1"), Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.13")}, Pods: []probe.Pod{{UID: "1"}},
			Outsiders: []probe.Outsider{{Client: probe.Host{Runner: client.Host("cp1")}, Name: "cp1"}},
		}, services)
		require.NoError(t, err)
		proved := 0
		for finding := range sweep.Findings() {
			if finding.Proved() {
				proved++
			}
		}
		return proved
	}
	w.Delete(proxyObject(kube.DaemonSets))
	uncleaned := w.Clone()
	removed, err := netfilter.Clean(ctx, w.Client(nil).Host("w1"), netfilter.Scope{KubeletMinor: 33})
	require.NoError(t, err)
	assert.NotZero(t, removed.Total())
	assert.Equal(t, 7, worked(uncleaned))
	assert.Zero(t, worked(w))
	assert.Empty(t, sim.Diff(w.Snapshot(), w.Clone().Snapshot()))
	w.InstallCilium()
	assert.Equal(t, 7, worked(w))
}

func TestOtherKindsOfHost(t *testing.T) {
	w := sim.New(sim.Options{Installer: sim.Bare})
	w.Join(sim.Newcomer{Name: "unit", External: machine.Systemd})
	w.Join(sim.Newcomer{Name: "k3s", External: machine.K3s})
	w.Join(sim.Newcomer{Name: "windows", Windows: true})
	observe := func(name string) (*hostscript.Facts, error) {
		return hostscript.Observe(t.Context(), w.Client(nil).Host(name), hostscript.RulesAlways)
	}
	unit, err := observe("unit")
	require.NoError(t, err)
	assert.Equal(t, []hostscript.Process{{PID: 1001}}, unit.Proxies.Processes)
	k3s, err := observe("k3s")
	require.NoError(t, err)
	assert.True(t, k3s.K3s && len(k3s.Proxies.Processes) == 0)
	_, err = observe("windows")
	assert.Error(t, err)
	w.SetUnreachable("unit", true)
	_, err = observe("unit")
	assert.ErrorContains(t, err, "no route to host")

	assert.JSONEq(t, string(parse(`all: {vars: {ansible_user: root, a: 1}, children: {
  kube_control_plane: {hosts: {cp1: {ansible_host: 10.0.0.11}}}, kube_node: {hosts: {unit: {ansible_host: 10.0.0.12, b: 2}}}}}`)),
		string(parse(w.Inventory("a: 1", "unit b: 2", "-k3s", "-windows"))))
}

func BenchmarkWorld(b *testing.B) {
	options := sim.Options{Workers: 2}
	w := sim.New(options)
	for name, operation := range map[string]func(){
		"New": func() { sim.New(options) }, "Clone": func() { w.Clone() }, "Snapshot": func() { w.Snapshot() },
		"Write": func() { w.Clone().Patch(kube.Node("w1"), `{"metadata":{"labels":{"kubernetes.io/os":"other"}}}`) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				operation()
			}
		})
	}
}
