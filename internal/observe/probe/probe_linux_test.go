package probe

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

const (
	toCart  = " dnat ip to 10.9.0.1:8080"
	toCart6 = " dnat ip6 to [fd09::1]:8080"
	toAPI   = "ip daddr 10.96.0.1 tcp dport 443 dnat ip to 10.9.0.1:6443"
)

// withCart declares a Service that has many kinds of way, and returns the rule of each address.
func withCart(n *network) []string {
	cart := clusterIP(80, "10.96.0.7", "fd96::7")
	cart.Spec.Type = corev1.ServiceTypeLoadBalancer
	cart.Spec.Ports[0].NodePort = 30080
	cart.Spec.ExternalIPs = []string{"192.0.2.8"}
	cart.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.7"}}
	n.declare("shop/cart", cart, "10.9.0.1:8080", "[fd09::1]:8080")
	rules := []string{
		"ip daddr 10.96.0.7 tcp dport 80" + toCart,
		"ip6 daddr fd96::7 tcp dport 80" + toCart6,
		"ip daddr 10.0.0.1 tcp dport 30080" + toCart,
		"ip daddr 10.0.0.100 tcp dport 30080" + toCart,
		"ip6 daddr fd00::1 tcp dport 30080" + toCart6,
		"ip daddr 192.0.2.7 tcp dport 80" + toCart,
		"ip daddr 192.0.2.8 tcp dport 80" + toCart,
	}
	n.program(rules...)
	return rules
}

const waysIntoCart = 19

// withAPI declares the API's Service, and returns how many connections it has accepted.
func withAPI(n *network) *atomic.Int64 {
	n.declare(ways.APIService, clusterIP(443, "10.96.0.1"), "10.9.0.1:6443")
	n.node.do("nft add rule inet proxy services " + toAPI)
	return n.backends.serve(apiPort)
}

func without(rules []string, address string) []string {
	return slices.DeleteFunc(slices.Clone(rules), func(rule string) bool { return strings.Contains(rule, " "+address+" ") })
}

func TestEveryWayIsProvedUnseenAndItsLossNamed(t *testing.T) {
	for _, interpreter := range []string{"perl", "python3"} {
		t.Run(interpreter, func(t *testing.T) {
			t.Parallel()
			n := newNetwork(t)
			rules := withCart(n)
			v := n.vantage(interpreter)
			before := n.take(v)
			require.Equal(t, map[State]int{Open: waysIntoCart, Skipped: 1}, count(before), "all but localhost")
			require.Empty(t, n.lost(before, v))

			n.program(without(without(without(rules, "192.0.2.7"), "10.0.0.100"), "fd96::7")...)
			assert.ElementsMatch(t, []string{
				"shop/cart (load-balancer 192.0.2.7:80) from the node does not answer",
				"shop/cart (load-balancer 192.0.2.7:80) from a pod does not answer",
				"shop/cart (secondary-node-port 10.0.0.100:30080) from the node does not answer: the connection is refused",
				"shop/cart (secondary-node-port 10.0.0.100:30080) from a pod does not answer: the connection is refused",
				"shop/cart (secondary-node-port 10.0.0.100:30080) from outside does not answer: the connection is refused",
				"shop/cart (cluster-ip [fd96::7]:80) from the node does not answer",
				"shop/cart (cluster-ip [fd96::7]:80) from a pod does not answer",
			}, n.lost(before, v))

			n.program(append([]string{"iifname eth0 ip daddr 192.0.2.7 return"}, rules...)...)
			assert.Equal(t, []string{"shop/cart (load-balancer 192.0.2.7:80) from outside does not answer"}, n.lost(before, v))
			n.requireUnseen()

			n.node.do("bash -c ': </dev/tcp/10.96.0.7/80'")
			assert.Eventually(t, func() bool { return n.accepted.Load() == 1 }, 5*time.Second, time.Millisecond, "a plain connection is counted")
		})
	}
}

func TestALossThatIsAcceptedHidesNoOther(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	rules := withCart(n)
	v := n.vantage("perl")
	before := n.take(v)
	n.program(without(without(rules, "192.0.2.7"), "fd00::1")...)
	comparison, err := before.Compare(t.Context(), n.api, v, ways.Losses{Named: []string{"load-balancer"}}, func(Finding) {})
	require.NoError(t, err)
	assert.Len(t, comparison.Accepted, 3)
	require.Len(t, comparison.Lost, 3)
	assert.Equal(t, ways.NodePort, comparison.Lost[0].Kind)
}

func TestIPVSCarriesTriesUnseen(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	n.declare("shop/cart", clusterIP(80, "10.96.0.7"), "10.9.0.1:8080")
	_, err := n.node.run(`set -e; ip addr add 10.96.0.7/32 dev lo
		ipvsadm -A -t 10.96.0.7:80 -s rr; ipvsadm -a -t 10.96.0.7:80 -r 10.9.0.1:8080 -m`)
	if err != nil {
		t.Skipf("SKIPPED: this kernel has no IPVS: %v", err)
	}
	n.node.do(`echo 1 >/proc/sys/net/ipv4/vs/conntrack
		nft 'add chain inet proxy sent { type nat hook postrouting priority 100; }; add rule inet proxy sent oifname eth1 masquerade'`)
	assert.Equal(t, map[State]int{Open: 2}, count(n.take(n.vantage("perl"))))
	n.requireUnseen()
}

func TestWithoutAnInterpreterOnlyTheAPIIsTried(t *testing.T) {
	for _, client := range []string{"bash", "curl", "nc", "socat"} {
		t.Run(client, func(t *testing.T) {
			t.Parallel()
			n := newNetwork(t)
			n.declare("shop/cart", clusterIP(80, "10.96.0.7"), "10.9.0.1:8080")
			n.program("ip daddr 10.96.0.7 tcp dport 80" + toCart)
			withAPI(n)
			v := n.vantage(client)
			v.Pods = nil
			before := n.take(v)
			require.Equal(t, map[State]int{Open: 1, NoClient: 1, NoPod: 2}, count(before))
			n.program("ip daddr 10.96.0.1 tcp dport 443 dnat ip to 10.9.0.1:1")
			assert.Equal(t, []string{"default/kubernetes (cluster-ip 10.96.0.1:443) from the node does not answer"}, n.lost(before, v))
			n.requireUnseen()
		})
	}
}

func TestHalfOfAllConnectionsAndUDPAloneAreSeen(t *testing.T) {
	for _, interpreter := range []string{"perl", "python3"} {
		t.Run(interpreter, func(t *testing.T) {
			t.Parallel()
			n := newNetwork(t)
			dns := clusterIP(53, "10.96.0.10")
			dns.Spec.Ports[0].Protocol = corev1.ProtocolUDP
			n.declare("kube-system/dns", dns, "10.1.0.2:5353")
			n.backends.do(`perl -MSocket -e 'socket S, AF_INET, SOCK_DGRAM, 0; bind S, pack_sockaddr_in 5353, INADDR_ANY; fork and exit;
				while ($from = recv S, $question, 512, 0) { send S, $question, 0, $from }' >/dev/null 2>&1`)
			n.program("ip daddr 10.96.0.10 udp dport 53 dnat ip to 10.1.0.2:5353")
			accepted := withAPI(n)
			v := n.vantage(interpreter)
			before := n.take(v)
			require.Equal(t, map[State]int{Open: 4}, count(before))

			n.node.do("nft add rule inet proxy firewall ip daddr 10.96.0.1 numgen inc mod 1000 == 3 drop")
			assert.Empty(t, n.lost(before, v), "one packet")
			n.node.do(`nft add rule inet proxy firewall ip daddr 10.96.0.10 drop
				nft add rule inet proxy firewall ip daddr 10.96.0.1 tcp flags syn numgen inc mod 2 == 1 drop`)
			assert.Equal(t, []string{
				"default/kubernetes (cluster-ip 10.96.0.1:443) from a pod answers only some connections",
				"kube-system/dns (cluster-ip 10.96.0.10:53/UDP) from a pod does not answer",
			}, n.lost(before, v))
			assert.Zero(t, accepted.Load())
		})
	}
}

func TestASecondSYNHidesNoLoss(t *testing.T) {
	for _, interpreter := range []string{"perl", "python3"} {
		t.Run(interpreter, func(t *testing.T) {
			t.Parallel()
			n := newNetwork(t)
			withAPI(n)
			v := n.vantage(interpreter)
			before := n.take(v)
			n.node.do(`nft 'add set inet proxy seen { type inet_service; flags dynamic; }
				add rule inet proxy firewall ip daddr 10.96.0.1 tcp sport != @seen add @seen { tcp sport } drop'`)
			assert.Equal(t, []string{"default/kubernetes (cluster-ip 10.96.0.1:443) from a pod does not answer"}, n.lost(before, v))
		})
	}
}

func TestTroubledBackEndsAreNoAlarm(t *testing.T) {
	const balanced = "ip daddr 10.96.0.0/16 tcp dport 80 dnat ip to numgen random mod 8 map { 0: 10.9.0.1, 1: 10.9.0.2, " +
		"2: 10.9.0.3, 3: 10.9.0.4, 4: 10.9.0.5, 5: 10.9.0.6, 6: 10.9.0.7, 7: 10.9.0.8 } : 8080"
	for name, rule := range map[string]string{
		"one endpoint in eight refuses":  "ip daddr 10.9.0.3 reject with tcp reset",
		"half of them are silent":        "ip daddr 10.9.0.1-10.9.0.4 drop",
		"all of them die":                "drop",
		"a limit of five SYNs a second":  "tcp flags syn limit rate over 5/second drop",
		"a limit for each source":        "tcp flags syn add @sources { ip saddr limit rate over 1/second burst 3 packets } drop",
		"a long ban for each new source": "tcp flags syn add @sources { ip saddr limit rate over 1/hour burst 5 packets } drop",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNetwork(t)
			var endpoints []string
			for i := range 8 {
				endpoints = append(endpoints, fmt.Sprintf("10.9.0.%d:8080", i+1))
			}
			for i := range 40 {
				n.declare(fmt.Sprint("shop/cart", i), clusterIP(80, fmt.Sprint("10.96.1.", i)), endpoints...)
			}
			n.program(balanced)
			v := n.vantage("perl")
			before := n.take(v)
			require.Equal(t, map[State]int{Open: 80}, count(before), "behind a backlog of 9")

			n.backends.do(`nft 'add table ip app; add set ip app sources { type ipv4_addr; flags dynamic; }
				add chain ip app in { type filter hook input priority 0; }; add rule ip app in tcp dport 8080 ` + rule + `'`)
			assert.Empty(t, n.lost(before, v))
			assert.Empty(t, n.faults(v))
			n.requireUnseen()
		})
	}
}

func TestANodeThatServesNothingIsBlamedAfterOneMoreLook(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	withCart(n)
	withAPI(n)
	v := n.vantage("perl")
	before := n.take(v)
	shell, trips := v.Node, 0
	v.Node = remote.RunnerFunc(func(ctx context.Context, script string) ([]byte, error) {
		trips++
		return shell.Run(ctx, script)
	})
	n.program()
	lost := n.lost(before, v)
	assert.Contains(t, lost, "default/kubernetes (cluster-ip 10.96.0.1:443) from the node does not answer")
	assert.Contains(t, lost, "shop/cart (cluster-ip 10.96.0.7:80) from a pod does not answer")
	assert.Equal(t, 2, trips)
}

func TestADeadEndpointHidesNoLoss(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	n.declare("shop/cart", clusterIP(80, "10.96.0.7"), "10.9.0.1:8080", "10.9.0.1:1")
	n.program("ip daddr 10.96.0.7 tcp dport 80" + toCart)
	v := n.vantage("perl")
	before := n.take(v)
	n.program("ip daddr 10.96.0.7 tcp dport 80 dnat ip to 10.9.0.1:2")
	assert.Len(t, n.lost(before, v), 2)
}

func TestAServiceThatChangedMeanwhileIsJudgedAsItIsNow(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	n.declare("shop/deleted", clusterIP(80, "10.96.0.7"), "10.9.0.1:8080")
	n.declare("shop/emptied", clusterIP(80, "10.96.0.8"), "10.9.0.1:8080")
	n.declare("shop/rolled", clusterIP(80, "10.96.0.9"), "10.9.0.2:1")
	n.program("ip daddr 10.96.0.0/24 tcp dport 80" + toCart)
	v := n.vantage("perl")
	v.Pods = nil
	before := n.take(v)

	n.services, n.endpoints = nil, nil
	n.declare("shop/emptied", clusterIP(80, "10.96.0.8"))
	n.declare("shop/rolled", clusterIP(80, "10.96.0.9"), "10.9.0.3:8080")
	n.program("ip daddr 10.96.0.0/24 tcp dport 80 dnat ip to 10.9.0.2:1")
	lost := n.lost(before, v)
	require.Len(t, lost, 1, "only the rules that still lead to the old endpoint are at fault")
	assert.Contains(t, lost[0], "shop/rolled")
}

func TestWhatIsShutOutMustStayOut(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	admin := clusterIP(80, "10.96.0.7")
	admin.Spec.Type = corev1.ServiceTypeLoadBalancer
	admin.Spec.LoadBalancerSourceRanges = []string{"10.0.0.0/24"}
	admin.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.7"}}
	n.declare("shop/admin", admin, "10.9.0.1:8080")
	n.program("ip daddr { 10.96.0.7, 192.0.2.7 } tcp dport 80" + toCart)
	n.node.do("nft add rule inet proxy firewall ip daddr 192.0.2.7 ip saddr != 10.0.0.0/24 reject")
	v := n.vantage("perl")
	before := n.take(v)
	require.Equal(t, map[State]int{Open: 4, Shut: 1}, count(before))

	n.node.do("nft flush chain inet proxy firewall")
	assert.Equal(t, []string{"shop/admin (source-ranges 192.0.2.7:80) from a pod answers, although loadBalancerSourceRanges shuts that source out"}, n.lost(before, v))
	assert.Len(t, n.faults(v), 1, "a check needs no past to see it")
}

func TestHealthPortsAreJudgedByTheirStatus(t *testing.T) {
	for _, client := range []string{"perl", "python3", "this machine"} {
		t.Run(client, func(t *testing.T) {
			t.Parallel()
			n := newNetwork(t)
			for name, port := range map[string]int32{"shop/ingress": 31000, "shop/web": 0} {
				service := clusterIP(80, "10.96.0.7")
				service.Spec.Type, service.Spec.HealthCheckNodePort = corev1.ServiceTypeLoadBalancer, port
				n.declare(name, service)
			}
			var status atomic.Int64
			status.Store(http.StatusOK)
			local := n.node.listen(31000)
			go func() {
				_ = http.Serve(local, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }))
			}()
			own := n.node.listen(10256)
			go func() {
				_ = http.Serve(own, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) }))
			}()
			v := n.vantage()
			v.HealthPort = 10256
			if client != "this machine" {
				v.Outsiders = []Outsider{{Client: Host{n.outside.shell(client)}, Name: "w2"}}
			}
			before := n.take(v)
			require.Equal(t, 2, count(before)[Open], "503 is right for a node without an endpoint")

			local.Close()
			status.Store(http.StatusServiceUnavailable)
			assert.Equal(t, []string{
				"shop/ingress (health-check-node-port 10.0.0.1:31000) from outside does not answer: the connection is refused",
				"shop/web (health-port 10.0.0.1:10256) from outside gives the wrong HTTP status",
			}, n.lost(before, v))
		})
	}
}

// answering is a Client that says the same to every try.
type answering Answer

func (a answering) Connect(_ context.Context, tries []Try, _ Pace) ([]Answer, error) {
	if a == "" {
		return nil, errors.New("the pod was deleted")
	}
	return slices.Repeat([]Answer{Answer(a)}, len(tries)), nil
}

func TestOutsideMeansReallyOutside(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	withCart(n)
	withAPI(n)
	v := n.vantage("perl")
	honest := v.Outsiders[0]
	fromOutside := func(outsiders ...Outsider) map[State]int {
		v.Outsiders = outsiders
		counts := map[State]int{}
		for finding := range n.take(v).Findings() {
			if finding.From == ways.FromOutside {
				counts[finding.State]++
			}
		}
		return counts
	}
	balancing := Outsider{Client: answering(Diverted), Name: "w2", Role: Peer}
	assert.Equal(t, map[State]int{NoOutsider: 5}, fromOutside(balancing), "a peer that balances in connect")
	assert.Equal(t, map[State]int{NoOutsider: 5}, fromOutside(Outsider{Client: answering(Connected), Name: "VPN", Role: Stranger}), "a machine to which everything answers")
	assert.Equal(t, map[State]int{NoOutsider: 5}, fromOutside(Outsider{Client: answering(Own), Name: "w2", Role: Peer}), "a peer that has the address too")
	assert.Equal(t, map[State]int{NoOutsider: 5}, fromOutside(Outsider{Client: n.node, Name: "this machine", Role: Stranger}), "the node itself")
	assert.Equal(t, map[State]int{Open: 5}, fromOutside(balancing, honest))

	v.Outsiders = []Outsider{{Client: Host{n.outside.shell("perl")}, Name: "w2", Role: Peer}}
	before := n.take(v)
	require.Equal(t, 2, count(before)[NoOutsider], "a peer proves no load balancer's address")
	v.Outsiders[0].Client = answering("")
	lost := n.lost(before, v)
	require.Len(t, lost, 3, "evidence that cannot be had any more")
	assert.Contains(t, lost[0], "no machine outside the node reaches it")
	v.Outsiders = append(v.Outsiders, honest)
	assert.Empty(t, n.lost(before, v), "another outsider takes the peer's place")
}

func TestAListenerOnTheNodeProvesNothing(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	withCart(n)
	v := n.vantage("perl")
	n.node.listen(80)
	require.Equal(t, waysIntoCart, count(n.take(v))[Open], "a listener does not matter while the address is not the node's own")

	n.node.listen(30080)
	n.node.do("ip addr add 10.96.0.7/32 dev lo; ip addr add fd96::7/128 dev lo; ip addr add 192.0.2.7/32 dev lo; ip addr add 192.0.2.8/32 dev lo")
	n.program()
	assert.Equal(t, map[State]int{Held: waysIntoCart, Skipped: 1}, count(n.take(v)))
}

func TestPodsAreAVantageOfTheirOwn(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	n.declare("shop/cart", clusterIP(80, "10.96.0.7"), "10.9.0.1:8080")
	n.program("ip daddr 10.96.0.7 tcp dport 80" + toCart)
	v := n.vantage("perl")
	v.Pods = append([]Pod{{UID: "ended"}}, v.Pods...)
	before := n.take(v)
	require.Equal(t, map[State]int{Open: 2}, count(before))

	lacksNsenter := v
	lacksNsenter.Node = n.node.shell("perl")
	assert.Equal(t, []string{"shop/cart (cluster-ip 10.96.0.7:80) from a pod cannot be tried: nsenter cannot enter the pod's network"}, n.lost(before, lacksNsenter))

	n.node.do("nsenter -t " + n.podPID + ` -n socat TCP-LISTEN:15001,fork /dev/null >/dev/null 2>&1 &
		for _ in $(seq 500); do ! grep -q :3A99 /proc/` + n.podPID + `/net/tcp || break; sleep 0.01; done`)
	assert.Equal(t, map[State]int{Open: 1, NoPod: 1}, count(n.take(v)), "a mesh's proxy would answer everything")

	n.node.do("kill " + n.podPID + "; while [ -e /proc/" + n.podPID + "/ns/net ]; do sleep 0.01; done")
	assert.Equal(t, Comparison{PodEnded: true}, n.compare(before, v), "a pod that ended is no loss")
}

func withManyServices(n *network, services int) {
	for i := range services {
		address := netip.AddrFrom4([4]byte{10, 96, byte(1 + i/250), byte(1 + i%250)})
		n.declare(fmt.Sprintf("shop/cart%05d", i), clusterIP(80, address.String()), "10.9.0.1:8080")
	}
	n.program("ip daddr 10.96.0.0/16 tcp dport 80" + toCart)
}

func TestOneServiceOfThousandsIsNamed(t *testing.T) {
	n := newNetwork(t)
	withManyServices(n, 3000)
	v := n.vantage("perl")
	before := n.take(v)
	require.Equal(t, map[State]int{Open: 6000}, count(before))
	n.node.do("nft insert rule inet proxy services ip daddr 10.96.12.200 return")
	assert.Equal(t, []string{
		"shop/cart02949 (cluster-ip 10.96.12.200:80) from the node does not answer",
		"shop/cart02949 (cluster-ip 10.96.12.200:80) from a pod does not answer",
	}, n.lost(before, v))
	n.requireUnseen()
}

// BenchmarkSweep holds a sweep from one node against a bare loop of the same connects. It fails beyond 20 times that.
func BenchmarkSweep(b *testing.B) {
	const bareLoop = `perl -e 'for $i (0 .. %d - 1) {
		socket S, 2, 1, 0; setsockopt S, 6, 12, pack "i", 0; setsockopt S, 1, 13, pack "i i", 1, 0;
		connect S, pack "S n C4 x8", 2, 80, 10, 96, 1 + $i / 250, 1 + $i %% 250 or die $!; close S }'`
	for _, interpreter := range []string{"perl", "python3"} {
		for _, services := range []int{1000, 10000} {
			b.Run(fmt.Sprint(interpreter, "/", services), func(b *testing.B) {
				n := newNetwork(b)
				withManyServices(n, services)
				v, list := n.vantage(interpreter), n.list()
				v.Pods = nil
				start := time.Now()
				n.node.do(fmt.Sprintf(bareLoop, services))
				bare := time.Since(start)

				b.ReportAllocs()
				var sweep Sweep
				var err error
				for b.Loop() {
					sweep, err = Take(b.Context(), v, list)
					require.NoError(b, err)
				}
				ratio := b.Elapsed().Seconds() / float64(b.N) / bare.Seconds()
				b.ReportMetric(ratio, "x-bare-loop")
				require.Equal(b, services, count(sweep)[Open])
				require.LessOrEqual(b, ratio, 20.0)
				n.requireUnseen()
			})
		}
	}
}
