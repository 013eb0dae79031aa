package sim_test

import (
	"context"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// The real host has a private /var/lib, and shares /etc with the machine.
const manifests = "/var/lib/manifests"

type testHost interface {
	remote.Runner
	tree() []string
	startProxy(mode string)
	stopProxy()
	freezeKubelet()
	stopKubelet()
	fillDisk()
}

type modelHost struct {
	remote.Runner
	world *sim.World
}

func newModelHost(t *testing.T) modelHost {
	w := sim.New(sim.Options{Installer: sim.Bare, Workers: 1})
	w.On("w1", func(m *machine.Machine) { m.ManifestDir = manifests })
	h := modelHost{w.Client(nil).Host("w1"), w}
	_, err := hostscript.MakeDir(t.Context(), h, manifests)
	require.NoError(t, err)
	return h
}

func (h modelHost) tree() (lines []string) {
	h.world.On("w1", func(m *machine.Machine) {
		for dir, mode := range m.Dirs() {
			if strings.HasPrefix(dir, "/var/lib") {
				lines = append(lines, dir+" "+mode)
			}
		}
		for _, f := range m.Files("/var/lib") {
			lines = append(lines, strings.Join([]string{f.Path, f.Mode, f.Owner, f.Digest()}, " "))
		}
	})
	slices.Sort(lines)
	return lines
}

func (h modelHost) startProxy(mode string) {
	h.world.On("w1", func(m *machine.Machine) { m.RunExternal(machine.Systemd, "v1.33.4", mode) })
}
func (h modelHost) stopProxy()     { h.world.On("w1", (*machine.Machine).StopExternal) }
func (h modelHost) freezeKubelet() { h.world.SetKubelet("w1", machine.Frozen) }
func (h modelHost) stopKubelet()   { h.world.SetKubelet("w1", machine.Stopped) }
func (h modelHost) fillDisk()      { h.world.SetDiskFull("w1", true) }

func onBothHosts(t *testing.T, test func(*testing.T, testHost)) {
	t.Parallel()
	t.Run("model", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, newModelHost(t)) }) })
	t.Run("real", func(t *testing.T) { test(t, newRealHost(t)) })
}

func write(t *testing.T, h remote.Runner, files ...hostscript.File) {
	for _, f := range files {
		_, err := hostscript.Write(t.Context(), h, hostscript.Change{Before: hostscript.Any, After: f})
		require.NoError(t, err)
	}
}

func TestFileScriptsAgreeOnRandomOperations(t *testing.T) {
	t.Parallel()
	real, model := newRealHost(t), newModelHost(t)
	random := rand.New(rand.NewPCG(1, 2))
	paths := []string{
		manifests + "/a.yaml", manifests + "/it's b.yaml", "/var/lib/new/dir/c",
		hostscript.Home + "/proxy/one/spec.json", hostscript.Home + "/proxy/two/files/config", hostscript.Home + "/credential/ca.crt",
	}
	contents := [][]byte{nil, nil, {}, []byte("kube-proxy\n"), []byte("\x00'$(x)")}
	file := func() hostscript.File {
		f := hostscript.Private(paths[random.IntN(len(paths))], contents[random.IntN(len(contents))])
		if random.IntN(2) == 0 {
			f.Mode = "644"
		}
		return f
	}
	change := func() hostscript.Change {
		return hostscript.Change{Before: []string{hostscript.Any, hostscript.Any, file().Digest()}[random.IntN(3)], After: file(), Backup: random.IntN(2) == 0}
	}
	for step := range 50 {
		changes, keep := []hostscript.Change{change(), change()}, [][]string{nil, {"one"}, {"one", "two"}}[random.IntN(3)]
		operation := func(h testHost) string { return fmt.Sprint(hostscript.Write(t.Context(), h, changes...)) }
		switch random.IntN(8) {
		case 0:
			operation = func(h testHost) string {
				return fmt.Sprint(hostscript.Tidy(t.Context(), h, keep, changes[0].After.Digest()))
			}
		case 1:
			operation = func(h testHost) string { return fmt.Sprint(hostscript.MakeDir(t.Context(), h, "/var/lib/new/dir")) }
		case 2:
			operation = func(h testHost) string { return fmt.Sprint(hostscript.Read(t.Context(), h, paths...)) }
		}
		require.Equal(t, operation(real), operation(model), "step %d", step)
		require.Equal(t, real.tree(), model.tree(), "step %d", step)
	}
}

func TestFactsScript(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h testHost) {
		certificate := rootCA(sim.New(sim.Options{}))
		manifest := hostscript.File{Path: manifests + "/proxy.bak", Mode: "644", Owner: "0:0", Data: []byte("# kube-proxy\n")}
		spec := hostscript.Private(hostscript.Home+"/proxy/one/spec.json", []byte("{}"))
		credential := hostscript.Private(hostscript.Home+"/credential/client.pem", append(certificate, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY"})...))
		write(t, h, manifest, spec, credential,
			hostscript.Private(manifests+"/.hidden", manifest.Data), hostscript.Private(manifests+"/sub/dir", manifest.Data), hostscript.Private(manifests+"/etcd", []byte("etcd")))
		h.startProxy("ipvs")

		facts, err := hostscript.Observe(t.Context(), h, hostscript.RulesAlways)
		require.NoError(t, err)
		assert.True(t, facts.Kubelet.Running && facts.Kubelet.ManifestDirExists && facts.HasCredential)
		assert.Equal(t, manifests, facts.Kubelet.ManifestDir)
		assert.Equal(t, []hostscript.File{manifest}, facts.Manifests)
		assert.Equal(t, map[string][]byte{"one": spec.Data}, facts.Specs)
		assert.Equal(t, map[string]string{spec.Path: spec.Digest(), credential.Path: credential.Digest()}, facts.Digests)
		assert.WithinRange(t, time.Now(), facts.Certificate.NotBefore, facts.Certificate.NotAfter)
		require.Len(t, facts.Proxies.Processes, 1)
		assert.Equal(t, hostscript.Proxies{
			Processes: []hostscript.Process{{PID: facts.Proxies.Processes[0].PID}}, Mode: "ipvs", Version: "v1.33.4",
			Synced: true, Families: []corev1.IPFamily{corev1.IPv4Protocol},
		}, facts.Proxies)

		assert.False(t, facts.RulesUnread)

		h.stopProxy()
		beat, err := hostscript.Pulse(t.Context(), h, false)
		require.NoError(t, err)
		assert.Zero(t, beat)
	})
}

func TestFactsLeaveTheRulesUnreadBesideAnIPTablesProxy(t *testing.T) {
	unread, err := netfilter.ParseSurvey(nil)
	require.NoError(t, err)
	onBothHosts(t, func(t *testing.T, h testHost) {
		read := func(rules hostscript.Rules) bool {
			facts, err := hostscript.Observe(t.Context(), h, rules)
			require.NoError(t, err)
			require.Equal(t, facts.RulesUnread, reflect.DeepEqual(facts.Netfilter, unread))
			return !facts.RulesUnread
		}
		assert.True(t, read(hostscript.RulesIfAtRisk), "no proxy runs")
		h.startProxy("iptables")
		assert.False(t, read(hostscript.RulesIfAtRisk))
		assert.True(t, read(hostscript.RulesAlways))
	})
}

func fenced(h testHost, lock string, epoch int) remote.Runner {
	return hostscript.Fenced(h, hostscript.Fence{Lock: lock, Epoch: epoch}, func(context.Context) error { return nil })
}

func TestFenceScript(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h testHost) {
		write(t, fenced(h, "a", 1), hostscript.Private("/var/lib/one", []byte("1")))
		require.NoError(t, hostscript.Claim(t.Context(), fenced(h, "a", 2)))
		before := h.tree()
		_, err := hostscript.MakeDir(t.Context(), fenced(h, "a", 1), "/var/lib/late")
		assert.ErrorIs(t, err, hostscript.ErrFenced)
		assert.Equal(t, before, h.tree())
		assert.NoError(t, hostscript.Claim(t.Context(), fenced(h, "another", 1)))
	})
}

func TestKubeletScript(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h testHost) {
		check := func(dir string) string {
			kubelet, err := hostscript.CheckKubelet(t.Context(), h, dir)
			trouble, watching := kubelet.Trouble, !kubelet.Unwatched
			require.NoError(t, err)
			return fmt.Sprint(trouble, watching)
		}
		assert.Equal(t, "true", check(manifests))
		assert.Equal(t, "true", check("/var/lib/missing"))
		assert.Equal(t, "false", check("/var/lib"))
		h.freezeKubelet()
		assert.Contains(t, check(manifests), "is frozen")
		h.stopKubelet()
		assert.Contains(t, check(manifests), "not running")
	})
}

func TestWriteScriptOnAFullDisk(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h testHost) {
		path := manifests + "/a"
		write(t, h, hostscript.Private(path, []byte("old")))
		h.fillDisk()
		before := h.tree()
		_, err := hostscript.Write(t.Context(), h, hostscript.Change{Before: hostscript.Any, After: hostscript.Private(path, []byte("new"))})
		assert.ErrorContains(t, err, "cannot write "+path)
		assert.Equal(t, before, h.tree())
		write(t, h, hostscript.File{Path: path})
		assert.Len(t, h.tree(), len(before)-1)
	})
}
