package sim_test

import (
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
)

var fallback = hostscript.Private(manifests+"/fallback", []byte("x"))

func arm(t *testing.T, h testHost, w hostscript.Watchdog) {
	w.Quiet = hostscript.WatchdogQuiet
	noStandby, err := hostscript.Arm(t.Context(), fenced(h, "a", 1), w)
	require.NoError(t, err)
	require.Empty(t, noStandby)
}

func exists(t *testing.T, h testHost, path string) bool {
	files, err := hostscript.Read(t.Context(), h, path)
	require.NoError(t, err)
	return len(files) == 1
}

func TestWatchdogScripts(t *testing.T) {
	const overdue = hostscript.WatchdogQuiet + 2500*time.Millisecond
	coming := hostscript.Private(manifests+"/new", []byte("z"))
	pulse := func(t *testing.T, h testHost) (fired bool) {
		beat, err := hostscript.Pulse(t.Context(), h, false)
		require.NoError(t, err)
		return beat.Fired
	}
	heartbeats := func(t *testing.T, h testHost, hold bool) {
		for range overdue / time.Second {
			time.Sleep(time.Second)
			_, err := hostscript.Heartbeat(t.Context(), h, hold)
			require.NoError(t, err)
		}
	}
	for name, test := range map[string]func(*testing.T, testHost){
		"silence fires it": func(t *testing.T, h testHost) {
			write(t, h, coming)
			assert.False(t, exists(t, h, fallback.Path))
			assert.Eventually(t, func() bool { return exists(t, h, fallback.Path) }, 4*overdue, time.Second/2)
			assert.False(t, exists(t, h, coming.Path), "it would hide the fallback")
			arm(t, h, hostscript.Watchdog{Fallback: hostscript.Private(manifests+"/later", []byte("y"))})
			assert.True(t, pulse(t, h), "arming again keeps the record")
			require.NoError(t, hostscript.Withdraw(t.Context(), h))
			assert.False(t, pulse(t, h))
		},
		"pulses hold it": func(t *testing.T, h testHost) {
			for range overdue / time.Second {
				time.Sleep(time.Second)
				assert.False(t, pulse(t, h))
			}
		},
		"a heartbeat holds it if it says so": func(t *testing.T, h testHost) {
			heartbeats(t, h, true)
			assert.False(t, exists(t, h, fallback.Path))
			heartbeats(t, h, false)
			assert.True(t, pulse(t, h))
			require.NoError(t, hostscript.Withdraw(t.Context(), h))
		},
		"a proxy holds it": func(_ *testing.T, h testHost) {
			h.startProxy("ipvs")
			time.Sleep(overdue)
		},
		"tidying ends it": func(t *testing.T, h testHost) {
			changed, err := hostscript.Tidy(t.Context(), h, nil)
			require.NoError(t, err)
			assert.True(t, changed)
			time.Sleep(overdue)
			assert.Equal(t, []string{"/var/lib 755", manifests + " 755"}, h.tree())
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBothHosts(t, func(t *testing.T, h testHost) {
				arm(t, h, hostscript.Watchdog{Fallback: fallback, Replaces: coming.Path})
				test(t, h)
				assert.False(t, exists(t, h, fallback.Path))
			})
		})
	}
}

func TestTheStandbyIsHiddenUntilItsMountGoes(t *testing.T) {
	t.Parallel()
	h := newRealHost(t)
	// A new mount namespace without the mount shows what the kubelet would find after a boot.
	afterBoot := func() string {
		return h.sh("unshare -m sh -c 'cd " + manifests + " && umount kpmigrate-standby-* && cat kpmigrate-standby-*'")
	}
	becomes := func(content string) {
		t.Helper()
		assert.Eventually(t, func() bool { return afterBoot() == content }, 20*time.Second, time.Second/4)
	}
	h.startProxy("iptables")
	arm(t, h, hostscript.Watchdog{Fallback: fallback})
	assert.Empty(t, h.sh("for file in "+manifests+"/*; do [ ! -f $file ] || echo $file; done"), "the kubelet reads every regular file")
	assert.Equal(t, "x", afterBoot())

	h.stopProxy()
	h.startProxy("iptables")
	becomes("")
	h.stopProxy()
	becomes("x")

	require.NoError(t, hostscript.Purge(t.Context(), h))
	assert.Empty(t, h.sh("ls -A "+manifests+" | grep -v fallback || :"))
}

func TestAUnitsStandbyLastsUntilANewProxyRuns(t *testing.T) {
	t.Parallel()
	h := newRealHost(t)
	const standby = hostscript.Home + "/standby-unit"
	h.startProxy("iptables")
	// It must not fire, since this host shares /etc with the machine.
	_, err := hostscript.Arm(t.Context(), h, hostscript.Watchdog{Unit: "kpmigrate-test.service", Quiet: time.Hour})
	require.NoError(t, err)
	assert.NotEmpty(t, h.sh("cat "+standby))
	h.stopProxy()
	h.startProxy("iptables")
	assert.Eventually(t, func() bool { return h.sh("cat "+standby) == "" }, 20*time.Second, time.Second/4)
	_, err = hostscript.Tidy(t.Context(), h, nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"/var/lib 755", manifests + " 755"}, h.tree())
}

func TestRulesGoWhenTheRunFallsSilent(t *testing.T) {
	t.Parallel()
	h := newRealHost(t)
	h.startProxy("iptables")
	// The first try fails, as one may when another program holds the lock of iptables.
	arm(t, h, hostscript.Watchdog{Rules: "[ -e /run/tried ] && touch /run/withdrawn || ! touch /run/tried"})
	start := time.Now()
	require.Eventually(t, func() bool { return exists(t, h, "/run/withdrawn") }, 4*hostscript.RulesQuiet, time.Second)
	assert.GreaterOrEqual(t, time.Since(start), hostscript.RulesQuiet-2*time.Second)
	withdrawn, err := hostscript.Heartbeat(t.Context(), h, false)
	require.NoError(t, err)
	assert.True(t, withdrawn)
}

func TestDeadContainersAreRemovedThroughTheRuntimesSocket(t *testing.T) {
	t.Parallel()
	h := newRealHost(t)
	static, daemon := strings.Repeat("a", 64), strings.Repeat("b", 64)
	h.sh(`mount -t tmpfs logs /var/log; mkdir /var/log/containers; cd /var/log/containers
		ln -s /var/log/pods/kube-system_kube-proxy-w1_0123abcd/kube-proxy/1.log kube-proxy-w1_kube-system_kube-proxy-` + static + `.log
		ln -s /var/log/pods/kube-system_kube-proxy-x_0123abcd-01/kube-proxy/0.log kube-proxy-x_kube-system_kube-proxy-` + daemon + `.log`)
	socket := filepath.Join(t.TempDir(), "cri")
	h.stopKubelet()
	h.sh("/run/kubelet --container-runtime-endpoint=unix://" + socket + " 2>/dev/null &")
	backsOff := func() bool {
		readiness, err := hostscript.CheckKubelet(t.Context(), h, manifests)
		require.NoError(t, err)
		return readiness.BackOff
	}
	forgotten, err := hostscript.ForgetDead(t.Context(), h)
	require.NoError(t, err)
	assert.False(t, forgotten, "nothing listens")
	assert.True(t, backsOff())

	requests := make(chan string, 2)
	runtime := http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- r.URL.Path + " " + string(body)
		_, _ = w.Write(make([]byte, 5))
	})}
	runtime.Protocols.SetUnencryptedHTTP2(true)
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	go func() { _ = runtime.Serve(listener) }()
	defer runtime.Close()

	forgotten, err = hostscript.ForgetDead(t.Context(), h)
	require.NoError(t, err)
	require.True(t, forgotten)
	require.Len(t, requests, 1, "a DaemonSet's pod is left to the kubelet")
	assert.Equal(t, "/runtime.v1.RuntimeService/RemoveContainer \x00\x00\x00\x00\x42\x0a\x40"+static, <-requests)
	assert.False(t, backsOff())
}
