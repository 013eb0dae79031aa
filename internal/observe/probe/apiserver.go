package probe

import (
	"context"
	"net/netip"
	"strconv"

	"github.com/kpmigrate/kpmigrate/internal/base/parallel"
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
	return parallel.Map(mostAtOnce, tries, func(try Try) (Answer, error) {
		if try.Protocol != HTTP || try.To.Addr() != c.Address {
			return Untried, nil
		}
		status, err := c.API.HealthStatus(ctx, c.Pod, try.To.Port())
		if status == 0 {
			return Silent, err
		}
		return Answer(strconv.Itoa(status)), err
	})
}
