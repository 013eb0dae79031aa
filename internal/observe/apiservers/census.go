package apiservers

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	// A running server renews its Lease every 10 s.
	silentAfter = 40 * time.Second
	// Where API servers are not Nodes, nothing tells a stopped one from a replaced one, except time.
	replacedAfter = 10 * time.Minute
)

var errBehindBalancer = errors.New("not every API server can be asked")

type server struct {
	host, address string
	// imageVersion is the tag of the image that its static pod runs, if that is ready and the tag is a version.
	imageVersion string
}

func (s server) String() string {
	if s.host == "" {
		return s.address
	}
	return s.host + " (" + s.address + ")"
}

// census returns the servers to ask, and an error for each that should be among them and is not.
func (e *evidence) census() (servers []server, missing []error) {
	unclaimed := slices.Clone(e.live)
	add := func(host, address string) {
		servers = append(servers, server{host: host, address: net.JoinHostPort(address, e.port), imageVersion: e.imageVersion(host)})
	}
	claim := func(address string) {
		unclaimed = slices.DeleteFunc(unclaimed, func(other string) bool { return other == address })
	}

	advertisers := map[string][]*corev1.Pod{}
	for _, pod := range e.pods {
		address := e.listed(addresses(pod))
		if address == "" {
			missing = append(missing, fmt.Errorf("API server %s has a static pod but is not in EndpointSlice default/kubernetes: "+
				"start it, or delete its Node if it is gone for good", pod.Spec.NodeName))
			continue
		}
		advertisers[address] = append(advertisers[address], pod)
	}
	for _, address := range e.live {
		for _, pod := range advertisers[address] {
			claim(address)
			switch {
			case len(advertisers[address]) == 1:
				add(pod.Spec.NodeName, address)
			case pod.Status.PodIP != "": // an address that several advertise is a balancer's
				add(pod.Spec.NodeName, pod.Status.PodIP)
			default:
				missing = append(missing, fmt.Errorf("API server %s shares the address %s, and its pod has none of its own yet", pod.Spec.NodeName, address))
			}
		}
	}

	var unplaced []string
	for _, host := range slices.Sorted(maps.Keys(e.leases)) {
		address, silence := e.listed(e.nodes[host]), e.silence(host)
		switch {
		case e.hasPod(host):
		case address != "":
			claim(address)
			add(host, address)
		case silence < silentAfter:
			unplaced = append(unplaced, host)
		case !e.retired(host):
			missing = append(missing, fmt.Errorf("API server %s has been silent for %s: start it, or if it is gone for good, run "+
				"`kubectl -n %s delete lease %s`", host, silence.Round(time.Second), kube.System, e.leases[host].Name))
		}
	}
	// A running server whose address we cannot tell is covered only if there are enough addresses to go round.
	if len(unplaced) > len(unclaimed)+e.podsWithoutLease() {
		missing = append(missing, fmt.Errorf("%w: EndpointSlice default/kubernetes has %d addresses for %s",
			errBehindBalancer, len(unclaimed), strings.Join(unplaced, ", ")))
	}
	for _, address := range unclaimed {
		host := ""
		if len(unplaced) == 1 && len(unclaimed) == 1 {
			host = unplaced[0]
		}
		add(host, address)
	}
	return servers, missing
}

// podsWithoutLease counts the static pods whose Lease may go by a host name that is unlike their Node's.
func (e *evidence) podsWithoutLease() (count int) {
	hosts := slices.Collect(maps.Keys(e.leases))
	for _, pod := range e.pods {
		if !slices.ContainsFunc(hosts, func(host string) bool { return e.runsOn(pod, host) }) {
			count++
		}
	}
	return count
}

// listed returns the first of the addresses that is live.
func (e *evidence) listed(addresses []string) string {
	for _, address := range addresses {
		if slices.Contains(e.live, address) {
			return address
		}
	}
	return ""
}

// silence is measured against the latest renewal of any server, since our own clock may be wrong.
func (e *evidence) silence(host string) (longest time.Duration) {
	for _, other := range e.leases {
		longest = max(longest, other.Spec.RenewTime.Sub(e.leases[host].Spec.RenewTime.Time))
	}
	return longest
}

// retired reports whether a silent server is gone for good. Its Lease lingers for an hour or more.
func (e *evidence) retired(host string) bool {
	if lifetime := e.leases[host].Spec.LeaseDurationSeconds; lifetime != nil && e.silence(host) > time.Duration(*lifetime)*time.Second {
		return true
	}
	if e.nodes[host] != nil {
		return false
	}
	return !e.hosted() || e.silence(host) > replacedAfter
}
