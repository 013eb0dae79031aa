//go:build linux

package fleet

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
	"github.com/kpmigrate/kpmigrate/testenv/daemonset"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

const version = "v" + cluster.DefaultVersion

// host is one machine, and what its kubelet knows of the cluster.
type host struct {
	fleet   *Fleet
	name    string
	address *net.TCPAddr
	key     ssh.Signer
	keyPEM  []byte
	wake    chan struct{}

	// These are set by UseOpenSSH.
	init, residents int // process 1, and how many run while nobody is logged in
	openSSH         atomic.Pointer[chan *net.TCPConn]

	// known is apart from work, so that the watches never wait for a host's own request.
	known sync.Mutex
	node  *corev1.Node
	pods  map[string]*corev1.Pod // by name
	gone  map[types.UID]bool

	work               sync.Mutex
	machine            *machine.Machine
	behind             bool // a request failed, and is to be made again
	logins, roundTrips int
}

func (f *Fleet) newHost(name string) *host {
	h := &host{
		fleet: f, name: name, wake: make(chan struct{}, 1), machine: machine.New(name, f.plane.CA.PEM),
		pods: map[string]*corev1.Pod{}, gone: map[types.UID]bool{},
	}
	h.machine.Lag, h.machine.Replacement = f.options.Lag, machine.WorkingReplacement
	return h
}

// register creates a Node of the usual size, since reading Nodes is much of what a plan costs.
func (h *host) register(ctx context.Context) (err error) {
	room := corev1.ResourceList{
		corev1.ResourcePods: resource.MustParse("110"), corev1.ResourceCPU: resource.MustParse("16"), corev1.ResourceMemory: resource.MustParse("64Gi"),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: h.name,
			Labels: map[string]string{
				corev1.LabelHostname: h.name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
				corev1.LabelTopologyRegion: "region-1", corev1.LabelTopologyZone: "region-1a", corev1.LabelInstanceTypeStable: "standard-16",
			},
			Annotations: map[string]string{"node.alpha.kubernetes.io/ttl": "0", "volumes.kubernetes.io/controller-managed-attach-detach": "true"},
		},
		Status: corev1.NodeStatus{
			Capacity: room, Allocatable: room,
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: h.address.IP.String()}, {Type: corev1.NodeHostName, Address: h.name}},
			NodeInfo: corev1.NodeSystemInfo{
				MachineID: h.machine.MachineID(), BootID: h.machine.BootID(), KubeletVersion: version, KernelVersion: "6.1.0",
				OperatingSystem: "linux", Architecture: "amd64", ContainerRuntimeVersion: "containerd://1.7.24",
			},
		},
	}
	for _, kind := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeReady} {
		condition := corev1.NodeCondition{Type: kind, Status: corev1.ConditionFalse, Reason: "AsExpected", LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()}
		if kind == corev1.NodeReady {
			condition.Status = corev1.ConditionTrue
		}
		node.Status.Conditions = append(node.Status.Conditions, condition)
	}
	for i := range 25 {
		image := fmt.Sprint("registry.example/team/application-", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{fmt.Sprintf("%s@sha256:%x", image, sha256.Sum256([]byte(image))), image + ":v1.0.0"}, SizeBytes: 50 << 20,
		})
	}
	h.node, err = h.fleet.client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	return err
}

// live reacts to the cluster and to the clock until the fleet ends.
func (h *host) live() {
	var due <-chan time.Time
	for {
		select {
		case <-h.fleet.life.Done():
			return
		case <-h.wake:
		case <-due:
		}
		h.fleet.turns <- struct{}{}
		h.work.Lock()
		h.behind, due = false, nil
		h.placeDaemonPods()
		h.sync()
		if at, found := h.machine.Next(); h.behind {
			due = time.After(tick)
		} else if found {
			due = time.After(at - time.Since(h.fleet.born))
		}
		h.work.Unlock()
		<-h.fleet.turns
	}
}

func (h *host) sync() { h.machine.Sync(kubelet{h}, time.Since(h.fleet.born)) }

func (h *host) run(script string) ([]byte, error) {
	h.work.Lock()
	defer h.work.Unlock()
	defer signal(h.wake)
	h.sync()
	return h.machine.Run(h.fleet.life, kubelet{h}, machine.Parse(script))
}

func (h *host) settled() bool {
	h.work.Lock()
	defer h.work.Unlock()
	processes, pods := h.machine.Processes(), kubelet{h}.Pods(h.name)
	return len(processes) == 1 && processes[0].Synced && len(pods) == 1 && daemonset.Ready(pods[0])
}

func (h *host) count(c *Census) {
	h.work.Lock()
	defer h.work.Unlock()
	for _, process := range h.machine.Processes() {
		if process.Form == machine.Static {
			c.Static++
		} else {
			c.DaemonSet++
		}
	}
	if h.machine.Stats.MostAtOnce > 1 {
		c.Overlaps++
	}
	c.Starts += h.machine.Stats.Starts
	c.Logins += h.logins
	c.Fallbacks += h.machine.Stats.Fallbacks
	c.RoundTrips = max(c.RoundTrips, h.roundTrips)
}

func newSSHKey() (signer ssh.Signer, private []byte, err error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, nil, err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return nil, nil, err
	}
	signer, err = ssh.NewSignerFromKey(key)
	return signer, pem.EncodeToMemory(block), err
}
