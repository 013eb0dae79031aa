//go:build e2e || calico

package e2e

import (
	"fmt"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

const (
	shop            = "shop" // the namespace of this file's Services
	shopPort        = 9100   // of their back ends, on each node
	floatingAddress = "10.77.0.121"
)

// shopLab is a cluster with a Service of every kind. Their back ends count the connections that they accept.
type shopLab struct {
	*lab
	accepted *atomic.Int64
}

// openShop makes the Services, which last until the test ends.
func openShop(base *lab) shopLab {
	l := shopLab{base, new(atomic.Int64)}
	l.create("{apiVersion: v1, kind: Namespace, metadata: {name: " + shop + "}}")
	l.t.Cleanup(func() { l.kubectl("delete", "--raw", "/api/v1/namespaces/"+shop+"/services") })
	for _, node := range l.Nodes() {
		l.serve(node, shopPort)
	}
	l.sh("w1", "ip addr add "+floatingAddress+"/32 dev eth0")
	l.t.Cleanup(func() { l.sh("w1", "ip addr del "+floatingAddress+"/32 dev eth0") })

	all := l.onEachNode()
	l.must(l.addService("plain", "", all))
	l.must(l.addService("cache", "internalTrafficPolicy: Local", all))
	l.must(l.addService("ssh", "type: NodePort", all))
	l.must(l.addService("legacy", "externalIPs: [192.0.2.8]", all))
	l.addBalancer("cart", "192.0.2.7", "allocateLoadBalancerNodePorts: false")
	l.addBalancer("ingress", "192.0.2.9", "externalTrafficPolicy: Local")
	l.addBalancer("admin", "192.0.2.10", "allocateLoadBalancerNodePorts: false, loadBalancerSourceRanges: [198.51.100.0/24]")
	web := l.webPodOnW1()
	self := discoveryv1.Endpoint{Addresses: []string{web.Status.PodIP}, NodeName: new("w1"), TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: web.Name}}
	l.must(l.addServiceTo("single", "", 8080, []discoveryv1.Endpoint{self}))
	l.awaitCheck()
	return l
}

func (l *lab) webPodOnW1() corev1.Pod {
	const node = "w1"
	l.t.Helper()
	list := func() []corev1.Pod {
		pods, err := l.Client.CoreV1().Pods(metav1.NamespaceDefault).List(l.ctx, metav1.ListOptions{LabelSelector: "app=web", FieldSelector: "spec.nodeName=" + node})
		l.must(err)
		return pods.Items
	}
	if len(list()) == 0 { // an earlier test has drained the node
		l.kubectl("delete", "pods", "--selector", "app=web")
		l.kubectl("rollout", "status", "deployment/web")
	}
	pods := list()
	require.NotEmpty(l.t, pods, "%s has no pod of the Deployment web", node)
	return pods[0]
}

// awaitCheck waits until every data plane has caught up.
func (l shopLab) awaitCheck() {
	l.t.Helper()
	l.eventually(func() error {
		if r := l.start("check").wait(); r.code != 0 {
			return fmt.Errorf("check says %s", r.stdout)
		}
		return nil
	})
}

func (l shopLab) serve(node string, port int) {
	listener, err := l.Listen(node, fmt.Sprint(":", port))
	l.must(err)
	l.t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			l.accepted.Add(1)
			conn.Close()
		}
	}()
}

func (l shopLab) onEachNode() (endpoints []discoveryv1.Endpoint) {
	for _, node := range l.Nodes() {
		endpoints = append(endpoints, discoveryv1.Endpoint{Addresses: []string{l.Address(node)}, NodeName: &node})
	}
	return endpoints
}

// addService makes a Service with port 80. spec has its other fields, in YAML's flow style.
func (l shopLab) addService(name, spec string, endpoints []discoveryv1.Endpoint) error {
	return l.addServiceTo(name, spec, shopPort, endpoints)
}

func (l shopLab) addServiceTo(name, spec string, port int32, endpoints []discoveryv1.Endpoint) error {
	service := corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if err := yaml.UnmarshalStrict([]byte("{ports: [{port: 80}], "+spec+"}"), &service.Spec); err != nil {
		return err
	}
	if _, err := l.Client.CoreV1().Services(shop).Create(l.ctx, &service, metav1.CreateOptions{}); err != nil {
		return err
	}
	_, err := l.Client.DiscoveryV1().EndpointSlices(shop).Create(l.ctx, shopSlice(name, port, endpoints), metav1.CreateOptions{})
	return err
}

func shopSlice(service string, port int32, endpoints []discoveryv1.Endpoint) *discoveryv1.EndpointSlice {
	return &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: service, Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Port: &port}}, Endpoints: endpoints,
	}
}

func (l shopLab) addBalancer(name, address, spec string) {
	l.t.Helper()
	l.must(l.addService(name, "type: LoadBalancer, "+spec, l.onEachNode()))
	l.kubectl("-n", shop, "patch", "service", name, "--subresource=status", "-p", `{"status": {"loadBalancer": {"ingress": [{"ip": "`+address+`"}]}}}`)
}

// passiveOpens is how many connections the kernel has completed for a pod's listeners.
func (l shopLab) passiveOpens(pod corev1.Pod) string {
	l.t.Helper()
	return l.kubectl("exec", pod.Name, "--", "awk", `/^Tcp: [0-9]/ { print $7 }`, "/proc/net/snmp")
}
