package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Replacement stands in for the likes of Cilium. From this process it keeps an nftables table on each node that
// translates every address of every Service, ahead of kube-proxy's rules and without needing them. Where no kube-proxy
// runs, it also answers on the health ports.
type Replacement struct {
	cluster *Cluster
	stop    func() error

	mu        sync.Mutex
	broken    map[string]bool
	omitted   Traffic
	written   map[string]writtenRules
	listeners map[healthAnswer]net.Listener
	services  []corev1.Service // as they were last read
}

// writtenRules are gone once the node has rebooted, which a new init shows.
type writtenRules struct {
	init  int
	rules string
}

// StartReplacement starts the stand-in on every node, including those that join or reboot later. ctx bounds only the start.
func (c *Cluster) StartReplacement(ctx context.Context) (*Replacement, error) {
	r := &Replacement{cluster: c, broken: map[string]bool{}, written: map[string]writtenRules{}, listeners: map[healthAnswer]net.Listener{}}
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	r.stop = sync.OnceValue(func() error {
		cancel()
		running.Wait()
		r.answerHealth(nil)
		var errs []error
		for _, node := range c.Nodes() {
			for _, stack := range c.Stacks() {
				errs = append(errs, r.write(context.WithoutCancel(ctx), node, dropReplacement(stack.Version)))
			}
		}
		return errors.Join(errs...)
	})
	if err := r.sync(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("starting the replacement: %w", err), r.Stop())
	}
	running.Go(func() {
		for sleep(life, 250*time.Millisecond) {
			_ = r.sync(life) // a node that is booting, or an API that is down, is tried again at the next turn
		}
	})
	return r, nil
}

// Break makes the replacement serve nothing on one node, until Repair. A kube-proxy there still works.
func (r *Replacement) Break(ctx context.Context, node string) error {
	return r.setBroken(ctx, node, true)
}

// Repair undoes Break.
func (r *Replacement) Repair(ctx context.Context, node string) error {
	return r.setBroken(ctx, node, false)
}

// Omit makes the replacement carry all but one part of the traffic, on every node. A kube-proxy still carries that.
func (r *Replacement) Omit(ctx context.Context, traffic Traffic) error {
	r.mu.Lock()
	r.omitted = traffic
	r.mu.Unlock()
	return r.sync(ctx)
}

// Stop ends the replacement and removes its tables. It may be repeated.
func (r *Replacement) Stop() error { return r.stop() }

func (r *Replacement) setBroken(ctx context.Context, node string, broken bool) error {
	if err := r.cluster.checkNode(node); err != nil {
		return err
	}
	r.mu.Lock()
	r.broken[node] = broken
	r.mu.Unlock()
	return r.sync(ctx)
}

func (r *Replacement) sync(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	services, servicesErr := r.cluster.Client.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	endpoints, slicesErr := r.cluster.Client.DiscoveryV1().EndpointSlices("").List(ctx, metav1.ListOptions{})
	if err := errors.Join(servicesErr, slicesErr); err != nil {
		return err
	}
	if r.omitted != Changes {
		r.services = services.Items
	}
	var errs []error
	var answers []healthAnswer
	for _, node := range r.cluster.Nodes() {
		served := r.services
		if r.broken[node] {
			served = nil
		}
		omitted := r.omitted
		if omitted == SourceRanges && r.hasProxy(node) {
			omitted = Nothing // the rules come before kube-proxy's, and would open at once what it keeps closed
		}
		var rules strings.Builder
		for _, stack := range r.cluster.Stacks() {
			plane := dataPlane{node: node, address: stack.Address(node), omitted: omitted}
			rules.WriteString(plane.rules(served, endpoints.Items))
			passOver := map[Traffic]string{FromPods: "==", FromOutside: "!="}
			if passOver[r.omitted] != "" {
				fmt.Fprintf(&rules, "insert rule %[1]s %[2]s prerouting %[1]s saddr %[3]s %[4]s return\n", plane.family(), ReplacementTable, passOver[r.omitted], stack.Pods)
			}
		}
		errs = append(errs, r.write(ctx, node, rules.String()))
		answers = append(answers, r.healthAnswers(node, served, endpoints.Items)...)
	}
	r.answerHealth(answers)
	return errors.Join(errs...)
}

func (r *Replacement) write(ctx context.Context, node, rules string) error {
	init, err := r.cluster.initPID(node)
	wanted := writtenRules{init, rules}
	if off := err != nil && node != guestNode; off || r.written[node] == wanted {
		return nil
	}
	cmd := r.cluster.NodeCommand(ctx, node, "nft", "-f", "-")
	cmd.Stdin = strings.NewReader(rules)
	if err := run(cmd); err != nil {
		return err
	}
	r.written[node] = wanted
	return nil
}
