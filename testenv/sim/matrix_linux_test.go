package sim_test

import (
	"context"
	"io"
	"net/netip"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// as returns a runner with nothing but the shell and the programs of a kind of host.
func (h *realHost) as(kind cluster.Host) remote.Runner {
	root, err := cluster.HostRoot(h.t.Context(), io.Discard, kind)
	if err != nil {
		unavailable(h.t, "needs the packages of host %s: %v", kind, err)
	}
	h.sh("set -e; for dir in proc dev run var/lib; do mount --rbind /$dir " + remote.Quote(root) + "/$dir; done")
	return remote.RunnerFunc(func(ctx context.Context, script string) ([]byte, error) {
		return h.Run(ctx, "exec chroot "+remote.Quote(root)+" /bin/sh <<'SCRIPT'\n{\n"+script+"\n} </dev/null\nSCRIPT\n")
	})
}

func TestFactsOnEveryKindOfHost(t *testing.T) {
	interpreters := map[cluster.Host]string{cluster.Debian11: "perl", cluster.Debian12: "perl", cluster.Debian13: "perl", cluster.RHEL: "python3"}
	for _, kind := range cluster.Matrix() {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			h := newRealHost(t)
			manifest := hostscript.Private(manifests+"/proxy.yaml", []byte("# kube-proxy\n"))
			h.sh(`ip link add eth0 type veth peer name wire; ip addr add fd00::2/64 dev eth0
				iptables-nft -t nat -N KUBE-SERVICES; iptables-nft -t nat -A OUTPUT -j KUBE-SERVICES
				LIVEZ=503 API=403 /run/kube-proxy iptables --kubeconfig=/run/kubeconfig 2>/dev/null &`)
			host := h.as(kind)
			write(t, host, manifest)

			host, err := scripting.Prefetch(t.Context(), host, hostscript.FactScript(hostscript.RulesAlways))
			require.NoError(t, err)
			h.sh("rm " + manifest.Path) // so that only the batch can have seen it
			facts, err := hostscript.Observe(t.Context(), host, hostscript.RulesAlways)
			require.NoError(t, err)
			assert.Equal(t, scripting.Abilities{Interpreter: interpreters[kind]}, facts.Abilities)
			assert.Equal(t, []hostscript.File{manifest}, facts.Manifests)
			assert.Contains(t, facts.Addresses, hostscript.Address{Interface: "eth0", Prefix: netip.MustParsePrefix("fd00::2/64")})
			assert.True(t, facts.Proxies.Synced)
			assert.Equal(t, "iptables", facts.Proxies.Mode)
			assert.True(t, facts.Exam.Stuck)
			assert.Equal(t, 1, facts.Exam.Links.Families["IPv4"].Present)
			assert.Len(t, facts.Exam.Links.Families["IPv4"].Lost, 3)
			if kind == cluster.BusyBox {
				assert.Equal(t, hostscript.Login{Unchecked: "the host has neither curl nor python3"}, facts.Exam.Login)
			} else {
				assert.Equal(t, 403, facts.Exam.Login.Status)
			}
		})
	}
}

// without returns a runner that has this machine's programs, but for one.
func (h *realHost) without(program string) remote.Runner {
	h.sh("mkdir /run/bin; ln -s /usr/bin/* /run/bin; rm /run/bin/" + program)
	return remote.RunnerFunc(func(ctx context.Context, script string) ([]byte, error) {
		return h.Run(ctx, "PATH=/run/bin\n"+script)
	})
}

func TestAHostThatLacksABasicProgramIsNotRead(t *testing.T) {
	t.Parallel()
	_, err := hostscript.Observe(t.Context(), newRealHost(t).without("grep"), hostscript.RulesAlways)
	assert.ErrorContains(t, err, "the host lacks programs that kpmigrate needs: grep")
}

func TestTheTokenIsTriedOrSaidNotToBe(t *testing.T) {
	t.Parallel()
	h := newRealHost(t)
	clients := map[string]remote.Runner{"curl": h, "python3": h.without("curl")}
	for status, problem := range map[string]string{"200": "", "401": "HTTP status 401"} {
		h.proxy = h.sh("LIVEZ=200 API=" + status + " /run/kube-proxy iptables --kubeconfig=/run/kubeconfig 2>/dev/null &")
		server := h.sh("sed -n 's/^server: //p' /run/kubeconfig")
		h.sh(`mkdir -p /var/lib/kpmigrate/credential; cd /var/lib/kpmigrate/credential; echo t >token
			sed -n 's/^certificate-authority-data: //p' /run/kubeconfig | base64 -d >ca.crt`)
		for name, client := range clients {
			err := hostscript.Reach(t.Context(), client, server)
			if problem == "" {
				assert.NoError(t, err, name)
			} else {
				assert.ErrorContains(t, err, problem, name)
			}
			assert.Error(t, hostscript.Reach(t.Context(), client, "https://127.0.0.1:1"), name)

			facts, err := hostscript.Look(t.Context(), client)
			require.NoError(t, err)
			assert.Equal(t, server, facts.Exam.Login.Server, name)
			assert.Equal(t, status, strconv.Itoa(facts.Exam.Login.Status), name)
		}
		// Without its CA, the server's certificate is checked against the system's.
		h.sh("sed -i /certificate-authority/d /run/kubeconfig")
		for name, client := range clients {
			facts, err := hostscript.Look(t.Context(), client)
			require.NoError(t, err)
			assert.True(t, facts.Exam.Login.Untrusted, name)
		}
		h.stopProxy()
	}
	h.sh("rm /run/bin/python3")
	assert.ErrorIs(t, hostscript.Reach(t.Context(), clients["python3"], "https://127.0.0.1:1"), hostscript.ErrNoTLSClient)
}

func TestAProxyIsAskedAtTheAddressesThatItIsGiven(t *testing.T) {
	t.Parallel()
	h := newRealHost(t)
	for _, c := range []struct {
		listens, flags string
		silent         bool
	}{
		{"METRICS=[::1]:10249 HEALTH=[::]:10256", "", false}, // the defaults on an IPv6 node
		{"METRICS=[::1]:9000 HEALTH=[::1]:9001", "--metrics-bind-address=[::1]:9000 --healthz-bind-address [::1]:9001", false},
		{"METRICS=127.0.0.2:10249 HEALTH=:9001", "--metrics-bind-address=127.0.0.2 --healthz-bind-address=0.0.0.0:9001", false},
		{"HEALTH=127.0.0.1:9001", "", true},
	} {
		h.proxy = h.sh("set -f; LIVEZ=503 API=200 " + c.listens + " /run/kube-proxy iptables " + c.flags + " 2>/dev/null &")
		facts, err := hostscript.Look(t.Context(), h)
		require.NoError(t, err)
		assert.True(t, facts.Proxies.Synced, c)
		assert.Equal(t, !c.silent, facts.Exam.Stuck, c)
		assert.Equal(t, c.silent, facts.Exam.HealthPortSilent, c)
		h.stopProxy()
	}
}
