package facts

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/kpmigrate/kpmigrate/internal/base/parallel"
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// readNeighbours adds what depends on kube-proxy without being a Service: programs in the cluster, and each host's firewall.
func (w *World) readNeighbours(ctx context.Context, source Source) error {
	var group errgroup.Group
	group.Go(func() (err error) {
		w.Neighbours, err = replacement.FindNeighbours(ctx, source.API, w.Ways)
		return err
	})
	hostsErr := parallel.ForEach(source.Forks, w.Nodes, func(n *Node) error {
		if !n.Managed() || n.APIOnly() {
			return nil
		}
		return n.readFirewall(ctx, source)
	})
	return errors.Join(group.Wait(), hostsErr)
}

func (n *Node) readFirewall(ctx context.Context, source Source) (err error) {
	ips := n.IPs()
	source.Visit(*n.Host, func(host remote.Runner) {
		n.Firewall, err = hostscript.ReadFirewall(ctx, host, len(ips) > 0 && ips[0].Is6())
	})
	if err != nil {
		return fmt.Errorf("%s: read its firewall: %w", n.DisplayName(), err)
	}
	return nil
}
