package usecase

import (
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

// unserved is the advice on nodes whose replacement has failed them since their proxy was removed.
func (s *situation) unserved() []report.Advice {
	var hosts []string
	for _, n := range s.world.Nodes {
		if n.State == layout.None && !n.Verdict.Healthy() && n.Host != nil {
			hosts = append(hosts, n.DisplayName())
		}
	}
	if len(hosts) == 0 {
		return nil
	}
	return []report.Advice{advice("has no proxy, and cannot rely on its replacement", hosts, way{"bring kube-proxy back", s.named("--restore-proxy", hosts)})}
}
