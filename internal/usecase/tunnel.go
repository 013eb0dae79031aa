package usecase

import (
	"context"
	"errors"
	"net"

	"github.com/kpmigrate/kpmigrate/internal/connect"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// tunnelHosts is how many hosts are tried, since each costs a login and may be down.
const tunnelHosts = 3

// dialFromNode opens a connection through the SSH of one of the hosts in scope.
func (s *Session) dialFromNode(ctx context.Context, network, address string) (net.Conn, error) {
	failures := []error{errors.New("neither this machine nor a node with SSH can reach it")}
	for _, host := range s.Hosts {
		if host.Auxiliary || len(failures) > tunnelHosts {
			continue
		}
		var conn net.Conn
		s.Visit(host, func(runner remote.Runner) {
			tunnel, forwards := runner.(connect.Forwarder)
			if !forwards {
				return
			}
			var err error
			conn, err = tunnel.DialContext(ctx, network, address)
			failures = append(failures, err)
		})
		if conn != nil {
			return conn, nil
		}
	}
	return nil, errors.Join(failures...)
}
