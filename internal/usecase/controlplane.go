package usecase

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/skew"
	"github.com/kpmigrate/kpmigrate/internal/observe/apiservers"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// apiServers keeps the answers that ended a wait: a server that restarts just after it must not refuse the run.
func (s *Session) apiServers(ctx context.Context) (map[string]string, error) {
	if s.awaitedServers != nil {
		return s.awaitedServers, nil
	}
	return apiservers.Versions(ctx, s.API.Reader, apiservers.NewRoutes(s.Config, s.dialFromNode, s.Log))
}

// awaitControlPlane waits until every API server answers, and allows the versions that the inventory names. For auto
// it waits until they agree, which is when an upgrade of the control plane has ended.
func (s *Session) awaitControlPlane(ctx context.Context, timeout time.Duration) error {
	var wanted []string
	for _, host := range s.Hosts {
		if version := host.Version.Value; version != "" && !slices.Contains(wanted, version) {
			wanted = append(wanted, version)
		}
	}
	defer s.Waiting("wait for the control plane")()
	var said string
	return wait.Until(ctx, timeout, 2*time.Second, func(ctx context.Context) error {
		servers, err := s.apiServers(ctx)
		for _, version := range wanted {
			if err == nil {
				err = allows(servers, version)
			}
		}
		if err == nil {
			s.awaitedServers = servers
			return nil
		}
		if said != err.Error() {
			said = err.Error()
			s.Errs.Say("Waiting for the control plane: %s", said)
		}
		return wait.Pending(err)
	})
}

func allows(servers map[string]string, proxyVersion string) error {
	if proxyVersion == "auto" {
		return agree(servers)
	}
	return skew.Check(proxyVersion, "", servers)
}

func agree(servers map[string]string) error {
	var lines, versions []string
	for name, version := range servers {
		lines = append(lines, name+" is at "+version)
		versions = append(versions, version)
	}
	slices.Sort(versions)
	if len(slices.Compact(versions)) == 1 {
		return nil
	}
	slices.Sort(lines)
	return errors.New(strings.Join(lines, ", "))
}
