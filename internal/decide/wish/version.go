package wish

import (
	"cmp"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// Pins reports whether the inventory asks for a version other than the cluster's.
func Pins(host *inventory.Host, clusterVersion string) bool {
	return !slices.Contains([]string{"", "auto", clusterVersion}, host.Version.Value)
}

// weKeepItUpToDate reports whether the version of a node's proxy is our job once the run has ended. It is the
// installer's while the proxy is the installer's own manifest or DaemonSet.
func (d *decider) weKeepItUpToDate(n *facts.Node, w Wish) bool {
	running := n.WithRole(layout.Running)
	ours := func(ref kube.Ref) bool { return d.World.Daemons[ref].Ours() }
	switch {
	case declaresSettings(n.Host):
		return true
	case w.State == layout.Static:
		return len(running) == 0 || !running[0].Foreign()
	case n.Daemon && !slices.ContainsFunc(n.ServedBy, ours):
		return d.installerGoes()
	}
	return true
}

func (d *decider) asksTooMuchOfInstaller() bool {
	if d.World.Record.Wanted.Origin != "" {
		return true
	}
	return d.World.Accounted() && slices.ContainsFunc(d.World.Nodes, func(n *facts.Node) bool {
		if !n.Managed() {
			return false
		}
		w := d.formOf(n)
		return declaresSettings(n.Host) || w.Explicit && w.State != layout.DaemonSet
	})
}

// newTag is the image tag that a proxy gets. It is empty where the image stays as it is.
func (d *decider) newTag(running proxy.Settings, host *inventory.Host, kubelet string, keepUpToDate bool) (string, error) {
	declared := host.Version.Value
	switch {
	case declared == "" && keepUpToDate:
		return d.catchUp(running, host, kubelet), nil
	case declared == "":
		return "", nil
	case declared != "auto":
		return proxy.TagFor(running.Image, declared, d.World.Images)
	}
	servers := d.World.ServerVersions()
	version, err := skew.Auto(kubelet, servers)
	if err != nil {
		return "", err
	}
	// Between the control plane's upgrade and the kubelet's, a proxy may be ahead of its kubelet. That is no reason to
	// take it back.
	if skew.Before(version, running.Version) && skew.Check(running.Version, kubelet, servers) == nil {
		return "", nil
	}
	return proxy.TagFor(running.Image, version, d.World.Images)
}

// catchUp brings a proxy that lags to the version that its installer would have given it. Nobody asked for that, so
// what stands in the way is only a warning.
func (d *decider) catchUp(running proxy.Settings, host *inventory.Host, kubelet string) string {
	recorded := d.World.Record.Wanted
	servers := d.World.ServerVersions()
	version := d.clusterVersion
	// An installer that writes static pods, such as kops, gives each node the version of its kubelet.
	if recorded.Writer != "" || skew.Check(version, kubelet, servers) != nil {
		version, _ = skew.Auto(kubelet, servers)
	}
	sameMinor := facts.Minor(running.Version) == facts.Minor(version)
	pinned := sameMinor && slices.Contains(recorded.Pins, running.Version)
	if !skew.Before(running.Version, version) || pinned {
		return ""
	}
	tag, err := proxy.TagFor(running.Image, version, d.World.Images)
	err = cmp.Or(err, d.World.APIServersErr)
	if err == nil {
		return tag
	}
	if !sameMinor { // vendors do not publish every patch release
		d.report(finding.Warnf("version-lags", host.Name,
			"kube-proxy %s lags the cluster's %s, and a run cannot bring it up without kube_proxy_version: %v", running.Version, version, err))
	}
	return ""
}
