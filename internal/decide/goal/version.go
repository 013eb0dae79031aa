package goal

import (
	"cmp"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// APIServers gives the version of each API server, or of the one that answered if the others were not asked.
func APIServers(w *facts.World) map[string]string {
	if len(w.APIServers) > 0 {
		return w.APIServers
	}
	return map[string]string{"(the one that answered)": w.Version}
}

// clusterVersion is that of the oldest API server, which is what kubeadm gives the proxy.
func clusterVersion(w *facts.World) string {
	version, _ := skew.Auto(w.Version, APIServers(w)) // empty if it cannot be read, which nothing lags
	return version
}

// pins reports whether the inventory asks for a version other than the cluster's.
func (g *Goal) pins(host *inventory.Host) bool {
	return !slices.Contains([]string{"", "auto", g.version}, host.Version.Value)
}

// follows reports whether keeping a node's proxy up to date falls to us once the run has ended.
func (g *Goal) follows(n *facts.Node, w wish) bool {
	running := n.WithRole(layout.Running)
	ours := func(ref kube.Ref) bool { return g.World.Daemons[ref].Ours() }
	switch {
	case declaresSettings(n.Host):
		return true
	case w.state == layout.Static:
		return len(running) == 0 || !running[0].Foreign()
	case n.Daemon && !slices.ContainsFunc(n.ServedBy, ours):
		return g.takesOver()
	}
	return true
}

// asksTooMuchOfInstaller reports whether the installer is retired, or will be for the sake of some node.
func (g *Goal) asksTooMuchOfInstaller() bool {
	return g.World.Record.Wanted.Origin != "" || Accounted(g.World) && slices.ContainsFunc(g.World.Nodes, func(n *facts.Node) bool {
		if !n.Managed() {
			return false
		}
		w := g.wishFor(n)
		return declaresSettings(n.Host) || w.explicit && w.state != layout.DaemonSet
	})
}

// newTag is empty where the image stays as it is.
func (g *Goal) newTag(w wish, host *inventory.Host, kubelet string) (string, error) {
	running, version := g.Settings(w.spec), host.Version.Value
	switch {
	case version == "" && w.follows:
		return g.catchUp(running, host, kubelet), nil
	case version == "":
		return "", nil
	case version == "auto":
		var err error
		if version, err = skew.Auto(kubelet, APIServers(g.World)); err != nil {
			return "", err
		}
		if skew.Before(version, running.Version) && skew.Check(running.Version, kubelet, APIServers(g.World)) == nil {
			return "", nil // between the control plane's upgrade and the kubelet's
		}
	}
	return proxy.TagFor(running.Image, version, g.World.Images)
}

// catchUp brings a proxy that lags to the version that its installer would have given it. Nobody asked for that, so
// what stands in the way is only a warning.
func (g *Goal) catchUp(running proxy.Settings, host *inventory.Host, kubelet string) string {
	version := g.version
	if g.World.Record.Wanted.Writer != "" || skew.Check(version, kubelet, APIServers(g.World)) != nil {
		version, _ = skew.Auto(kubelet, APIServers(g.World)) // a writer goes by the node
	}
	sameMinor := facts.Minor(running.Version) == facts.Minor(version)
	if !skew.Before(running.Version, version) || sameMinor && slices.Contains(g.World.Record.Wanted.Pins, running.Version) {
		return ""
	}
	tag, err := proxy.TagFor(running.Image, version, g.World.Images)
	if err = cmp.Or(err, g.World.APIServersErr); err == nil {
		return tag
	}
	// Vendors do not publish every patch release.
	if !sameMinor {
		g.Plan.Add(plan.Warning, host.Name, "kube-proxy %s lags the cluster's %s, and a run cannot bring it up without kube_proxy_version: %v", running.Version, version, err)
	}
	return ""
}
