// Package apiservers finds every API server and asks each for its own version. A balancer would answer for whichever
// server it picked, and hide an old one, so its answer counts only where the control plane is hosted and out of reach.
package apiservers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/base/parallel"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Reads lists the kinds that this package gets or lists.
func Reads() []kube.Kind { return []kube.Kind{kube.EndpointSlices, kube.Leases, kube.Pods, kube.Nodes} }

// Single reports whether the cluster is known to have only one API server.
func Single(ctx context.Context, api kube.Reader) bool {
	seen, err := observe(ctx, api)
	if err != nil {
		return false
	}
	servers, missing := seen.census()
	return len(servers) == 1 && len(missing) == 0
}

// Ask asks the API server at host:port for its version.
type Ask func(ctx context.Context, address string) (string, error)

// Routes are the ways to an API server. Its own address is often out of the operator's reach.
type Routes struct {
	Direct   Ask
	FromNode Ask // nil if the client has a transport of its own, which cannot be sent through a node
	// Endpoint asks the kubeconfig's address, on a new connection each time.
	Endpoint func(context.Context) (string, error)
}

const (
	// briefly is how long to wait for an address that may be unreachable, when there is another source.
	briefly = 3 * time.Second
	// endpointSamples makes it unlikely that a balancer hides one of two versions: once in 65,536 times.
	endpointSamples = 16
)

// Versions maps a readable name of each API server to its version. The error names every server that is missing or
// cannot be asked; the map then holds the others.
func Versions(ctx context.Context, api kube.Reader, routes Routes) (map[string]string, error) {
	seen, err := observe(ctx, api)
	if err != nil {
		return nil, err
	}
	servers, missing := seen.census()
	if !seen.hosted() {
		versions, err := askEach(ctx, servers, routes.firstAnswer)
		return versions, errors.Join(append(missing, err)...)
	}
	versions, err := askEach(ctx, servers, routes.askBriefly)
	hidden := func(err error) bool { return errors.Is(err, errBehindBalancer) }
	if err != nil || slices.ContainsFunc(missing, hidden) {
		missing = slices.DeleteFunc(missing, hidden)
		err = routes.sampleEndpoint(ctx, versions)
	}
	return versions, errors.Join(append(missing, err)...)
}

func askEach(ctx context.Context, servers []server, ask func(context.Context, server) (string, error)) (map[string]string, error) {
	answers, failures := make([]string, len(servers)), make([]error, len(servers))
	var asking sync.WaitGroup
	for i, s := range servers {
		asking.Go(func() { answers[i], failures[i] = ask(ctx, s) })
	}
	asking.Wait()

	versions := map[string]string{}
	for i, s := range servers {
		switch {
		case failures[i] != nil:
			failures[i] = fmt.Errorf("API server %s cannot be asked for its version: %w", s, failures[i])
		case answers[i] == "":
			failures[i] = fmt.Errorf("API server %s answered without a version", s)
		default:
			versions[s.String()] = answers[i]
		}
	}
	return versions, errors.Join(failures...)
}

func (r Routes) askBriefly(ctx context.Context, s server) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, briefly)
	defer cancel()
	return r.Direct(ctx, s.address)
}

// firstAnswer asks the server from here. Failing that, it takes the word of the server's kubelet, or asks from a node.
func (r Routes) firstAnswer(ctx context.Context, s server) (string, error) {
	if s.imageVersion == "" {
		version, err := r.Direct(ctx, s.address)
		return r.orFromNode(ctx, s, version, err)
	}
	version, err := r.askBriefly(ctx, s)
	// A server that refuses is down, whatever its kubelet said last.
	if err != nil && !errors.Is(err, syscall.ECONNREFUSED) {
		return s.imageVersion, nil
	}
	return r.orFromNode(ctx, s, version, err)
}

// orFromNode passes a direct answer on, and after a failure asks from a node.
func (r Routes) orFromNode(ctx context.Context, s server, version string, err error) (string, error) {
	if err != nil && r.FromNode != nil {
		return r.FromNode(ctx, s.address)
	}
	return version, err
}

// sampleEndpoint adds every version that a hosted control plane's balancer leads to. In mid-upgrade there are two.
func (r Routes) sampleEndpoint(ctx context.Context, versions map[string]string) error {
	samples := make([]struct{}, endpointSamples)
	answers, err := parallel.Map(len(samples), samples, func(struct{}) (string, error) { return r.Endpoint(ctx) })
	if err != nil {
		return fmt.Errorf("the cluster's endpoint cannot be asked for its version: %w", err)
	}
	slices.Sort(answers)
	for i, version := range slices.Compact(answers) {
		versions[fmt.Sprintf("%d behind the endpoint", i+1)] = version
	}
	return nil
}
