package health

import (
	"context"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// GlanceAtServices tries the ClusterIPs of a few Services from the host, and their NodePorts where its proxy is set to serve them.
func GlanceAtServices(ctx context.Context, api kube.Reader, host remote.Runner, e Evidence, few ways.List) (probe.Glance, error) {
	ranges := e.NodePortRanges()
	expected := func(way ways.Way) bool {
		return way.Kind.IsClusterIP() || way.Kind == ways.NodePort && ranges.Serve(way.To.Addr())
	}
	return probe.TakeGlance(ctx, api, probe.Vantage{Name: e.Node, Node: host, Addresses: e.Addresses}, few, expected)
}
