package probe

import (
	"context"
	"net/netip"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// APIServer is the Client that has the API server ask a node's health ports, through a pod on the node's network. It
// tries no Service, because the application would see its connections.
type APIServer struct {
	API     kube.Reader
	Pod     kube.Ref
	Address netip.Addr // the pod's, and so the only one that can be asked
}

// Connect implements Client.
func (c APIServer) Connect(ctx context.Context, tries []Try, _ Pace) ([]Answer, error) {
	const mostAtOnce = 8
	answers := untried(len(tries))
	var group errgroup.Group
	group.SetLimit(mostAtOnce)
	for i, try := range tries {
		if try.Protocol != HTTP || try.To.Addr() != c.Address {
			continue
		}
		group.Go(func() error {
			status, err := c.API.HealthStatus(ctx, c.Pod, try.To.Port())
			answers[i] = Silent
			if status != 0 {
				answers[i] = Answer(strconv.Itoa(status))
			}
			return err
		})
	}
	return answers, group.Wait()
}
