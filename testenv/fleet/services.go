//go:build linux

package fleet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"io"
	"net"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const backendPort = 8080

// service has one port and two endpoints.
type service struct {
	name           string
	protocol       corev1.Protocol
	port, nodePort int32
	host           string // the last two bytes of its addresses
}

func (s service) clusterIP() string   { return "10.96." + s.host }
func (s service) endpoints() []string { return []string{"10.128." + s.host, "10.129." + s.host} }

// services ends with those that every look at a node tries, so that their packets pass all the other rules.
func (f *Fleet) services() (all []service) {
	for i := range f.options.Services {
		all = append(all, service{fmt.Sprint("web", i), corev1.ProtocolTCP, 80, 0, fmt.Sprintf("%d.%d", 1+i/250, 1+i%250)})
	}
	return append(all,
		service{"api", corev1.ProtocolTCP, 443, 30443, "0.2"},
		service{"dns-tcp", corev1.ProtocolTCP, 53, 0, "0.9"},
		service{"dns", corev1.ProtocolUDP, 53, 0, "0.10"})
}

func (f *Fleet) addServices(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for _, s := range f.services() {
		meta := metav1.ObjectMeta{Name: s.name, Labels: map[string]string{discoveryv1.LabelServiceName: s.name}}
		spec := corev1.ServiceSpec{ClusterIP: s.clusterIP(), Ports: []corev1.ServicePort{{Protocol: s.protocol, Port: s.port, NodePort: s.nodePort}}}
		if s.nodePort != 0 {
			spec.Type = corev1.ServiceTypeNodePort
		}
		slice := &discoveryv1.EndpointSlice{
			ObjectMeta: meta, AddressType: discoveryv1.AddressTypeIPv4,
			Ports: []discoveryv1.EndpointPort{{Protocol: &s.protocol, Port: new(int32(backendPort))}},
		}
		for _, address := range s.endpoints() {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{address}})
		}
		group.Go(func() error {
			_, err := f.client.CoreV1().Services(metav1.NamespaceSystem).Create(ctx, &corev1.Service{ObjectMeta: meta, Spec: spec}, metav1.CreateOptions{})
			_, sliceErr := f.client.DiscoveryV1().EndpointSlices(metav1.NamespaceSystem).Create(ctx, slice, metav1.CreateOptions{})
			return cmp.Or(err, sliceErr)
		})
	}
	return group.Wait()
}

// rules has the shape of iptables mode's.
func (f *Fleet) rules() string {
	var chains, rules strings.Builder
	chain := func(prefix, of string) string {
		sum := sha256.Sum256([]byte(of))
		name := prefix + base32.StdEncoding.EncodeToString(sum[:10])
		fmt.Fprintf(&chains, ":%s -\n", name)
		return name
	}
	for _, s := range f.services() {
		balancer, match := chain("KUBE-SVC-", s.name), fmt.Sprintf("-p %s -m comment --comment kube-system/%s", strings.ToLower(string(s.protocol)), s.name)
		fmt.Fprintf(&rules, "-A KUBE-SERVICES -d %s %s --dport %d -j %s\n", s.clusterIP(), match, s.port, balancer)
		if s.nodePort != 0 {
			fmt.Fprintf(&rules, "-A KUBE-SERVICES %s --dport %d -j %s\n", match, s.nodePort, balancer)
		}
		for _, address := range s.endpoints() {
			endpoint := chain("KUBE-SEP-", address)
			fmt.Fprintf(&rules, "-A %s %s -j %s\n", balancer, match, endpoint)
			fmt.Fprintf(&rules, "-A %s -s %s %s -j KUBE-MARK-MASQ\n", endpoint, address, match)
			fmt.Fprintf(&rules, "-A %s %s -j DNAT --to-destination %s:%d\n", endpoint, match, address, backendPort)
		}
	}
	return "*nat\n:KUBE-SERVICES -\n:KUBE-MARK-MASQ -\n:KUBE-POSTROUTING -\n" + chains.String() +
		"-A PREROUTING -j KUBE-SERVICES\n-A OUTPUT -j KUBE-SERVICES\n-A POSTROUTING -j KUBE-POSTROUTING\n" +
		"-A KUBE-MARK-MASQ -j MARK --or-mark 0x4000\n" + rules.String() + "COMMIT\n"
}

// serveBackends opens, in this thread's network, every endpoint and a way to the API.
func (f *Fleet) serveBackends() error {
	for address, serve := range map[string]func(net.Conn){
		fmt.Sprint(":", backendPort): func(conn net.Conn) { _ = conn.Close() },
		f.apiAddress():               f.relayToAPI,
	} {
		listener, err := net.Listen("tcp4", address)
		if err != nil {
			return err
		}
		f.accept(listener, serve)
	}
	all := f.services()
	dns, err := net.ListenPacket("udp4", fmt.Sprint(all[len(all)-1].endpoints()[0], ":", backendPort))
	if err != nil {
		return err
	}
	context.AfterFunc(f.life, func() { _ = dns.Close() })
	f.running.Go(func() {
		question := make([]byte, 512)
		for n, from, err := dns.ReadFrom(question); err == nil; n, from, err = dns.ReadFrom(question) {
			f.questions.Add(1)
			_, _ = dns.WriteTo(question[:n], from) // the probe counts what is lost
		}
	})
	return nil
}

func (f *Fleet) apiAddress() string { return strings.TrimPrefix(f.plane.Config.Host, "https://") }

func (f *Fleet) relayToAPI(client net.Conn) {
	defer client.Close()
	api, err := net.Dial("tcp", f.apiAddress())
	if f.failed(err) {
		return
	}
	f.running.Go(func() { _, _ = io.Copy(api, client); _ = api.Close() }) // either end may hang up
	_, _ = io.Copy(client, api)
}
