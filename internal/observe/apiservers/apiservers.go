// Package apiservers finds every API server and asks each for its own version. A balancer would answer for whichever
// server it picked, and hide an old one.
package apiservers

import (
	"context"
	"errors"
	"fmt"
	"sync"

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

// Versions maps a readable name of each API server to its version. The error names every server that is missing or
// cannot be asked; the map then holds the others.
func Versions(ctx context.Context, api kube.Reader, ask func(ctx context.Context, address string) (string, error)) (map[string]string, error) {
	seen, err := observe(ctx, api)
	if err != nil {
		return nil, err
	}
	servers, missing := seen.census()
	answers, failures := make([]string, len(servers)), make([]error, len(servers))
	var asking sync.WaitGroup
	for i, s := range servers {
		asking.Go(func() { answers[i], failures[i] = ask(ctx, s.address) })
	}
	asking.Wait()

	versions := map[string]string{}
	for i, s := range servers {
		switch {
		case failures[i] != nil:
			missing = append(missing, fmt.Errorf("API server %s cannot be asked for its version: %w", s, failures[i]))
		case answers[i] == "":
			missing = append(missing, fmt.Errorf("API server %s answered without a version", s))
		default:
			versions[s.String()] = answers[i]
		}
	}
	return versions, errors.Join(missing...)
}
