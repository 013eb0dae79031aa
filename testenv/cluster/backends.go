package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
)

// The Service in the default namespace that exists while a Probe runs. Stacks has its IPv6 address.
const (
	ProbeService   = "probe"
	ProbeClusterIP = "10.96.0.81"
	ProbeNodePort  = 30081
)

const (
	backendPort  = 8080
	backendCount = 2
	churnEvery   = 2 * time.Second
	lingerFor    = 10 * time.Second
	// A proxy takes about this many times as long to start on the emulated guest.
	guestSlowdown = 12
	// After an API outage a healthy proxy may wait this long before it watches again.
	watchBackoff = 40 * time.Second
)

// backends are echo servers on the operator's side of the lab, replaced continually. They cost far less than pods.
// Each IP version has its own, in an EndpointSlice of its own.
type backends struct {
	client   kubernetes.Interface
	stack    Stack
	slowdown time.Duration // multiplies churnEvery and lingerFor
	running  sync.WaitGroup
	next     uint16
	listed   []net.Listener
	leaving  []leaver
}

type leaver struct {
	net.Listener
	until time.Time
}

func createProbeService(ctx context.Context, client kubernetes.Interface, stacks []Stack) error {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: ProbeService},
		Spec: corev1.ServiceSpec{
			Type:           corev1.ServiceTypeNodePort,
			IPFamilyPolicy: new(corev1.IPFamilyPolicyPreferDualStack),
			Ports:          []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(backendPort), NodePort: ProbeNodePort}},
		},
	}
	for _, stack := range stacks {
		service.Spec.ClusterIPs = append(service.Spec.ClusterIPs, stack.ProbeClusterIP)
	}
	service.Spec.ClusterIP = service.Spec.ClusterIPs[0]
	_, err := client.CoreV1().Services(metav1.NamespaceDefault).Create(ctx, service, metav1.CreateOptions{})
	return err
}

func startBackends(ctx context.Context, client kubernetes.Interface, stack Stack, slowdown time.Duration) (*backends, error) {
	// A random start keeps an earlier probe's stale rules from reaching these.
	b := &backends{client: client, stack: stack, slowdown: slowdown, next: rand.N[uint16](1 << 15)}
	for range backendCount {
		if err := b.replaceOldest(ctx); err != nil {
			b.close()
			return nil, err
		}
	}
	return b, nil
}

// churn replaces back ends until ctx ends.
func (b *backends) churn(ctx context.Context) {
	var calmUntil time.Time
	for sleep(ctx, b.slowdown*churnEvery) {
		if b.replaceOldest(ctx) != nil {
			calmUntil = time.Now().Add(watchBackoff)
		}
		for now := time.Now(); now.After(calmUntil) && len(b.leaving) > 0 && now.After(b.leaving[0].until); b.leaving = b.leaving[1:] {
			b.leaving[0].Close()
		}
	}
}

func (b *backends) replaceOldest(ctx context.Context) error {
	b.next++
	address := fmt.Sprintf(b.stack.backendFormat, b.next/250%250, b.next%250+1)
	listener, err := lan.listen(hostPort(address, backendPort))
	if err != nil {
		return err
	}
	b.running.Go(func() { serveEcho(listener) })
	b.listed = append(b.listed, listener)
	surplus := max(0, len(b.listed)-backendCount)
	// A failed write may have been stored, so nothing leaves until one succeeds.
	if err := b.publish(ctx, b.listed[surplus:]); err != nil {
		return err
	}
	for _, old := range b.listed[:surplus] {
		b.leaving = append(b.leaving, leaver{old, time.Now().Add(b.slowdown * lingerFor)})
	}
	b.listed = b.listed[surplus:]
	return nil
}

func (b *backends) publish(ctx context.Context, listeners []net.Listener) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	name := ProbeService + "-" + strings.ToLower(string(b.stack.Version))
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			discoveryv1.LabelServiceName: ProbeService,
			discoveryv1.LabelManagedBy:   "testenv",
		}},
		AddressType: discoveryv1.AddressType(b.stack.Version),
		Ports:       []discoveryv1.EndpointPort{{Port: new(int32(backendPort))}},
	}
	for _, listener := range listeners {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses:  []string{listener.Addr().(*net.TCPAddr).IP.String()},
			Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
		})
	}
	api := b.client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault)
	_, err := api.Update(ctx, slice, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = api.Create(ctx, slice, metav1.CreateOptions{})
	}
	return err
}

// serveEcho returns when the listener closes. Open connections go on until their clients end them.
func serveEcho(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			continue
		}
		go func() {
			defer conn.Close()
			buffer := make([]byte, 256)
			for err := error(nil); err == nil; {
				// The deadline frees a connection whose client has vanished with its node.
				_ = conn.SetDeadline(time.Now().Add(time.Minute)) // the read fails too
				var n int
				n, err = io.ReadAtLeast(conn, buffer, 1)
				if err == nil {
					_, err = conn.Write(buffer[:n])
				}
			}
		}()
	}
}

func (b *backends) close() {
	for _, listener := range b.listed {
		listener.Close()
	}
	for _, listener := range b.leaving {
		listener.Close()
	}
	b.running.Wait()
}

func deleteProbeService(ctx context.Context, client kubernetes.Interface) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	itsSlices := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + ProbeService}
	return errors.Join(
		client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).DeleteCollection(ctx, metav1.DeleteOptions{}, itsSlices),
		ignoreNotFound(client.CoreV1().Services(metav1.NamespaceDefault).Delete(ctx, ProbeService, metav1.DeleteOptions{})))
}
