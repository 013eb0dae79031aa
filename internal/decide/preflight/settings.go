package preflight

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
)

// filesWereEdited notices changes by hand to a static proxy's files, which its stored spec does not have.
func filesWereEdited(c goal.Change) (all findings) {
	if !slices.Contains(c.From.OwnSpecs(), c.From.Spec) {
		return nil
	}
	r := c.Render(c.From.Spec)
	for i, file := range r.Files {
		switch digest, name := c.Node.Seen.Digests[file.Path], path.Base(file.Path); {
		case digest == "" || digest == r.Digests[i]:
		case digest == hostscript.File{Data: proxy.WithCertificate(file.Data)}.Digest():
		case name == layout.SpecFile || name == layout.ManifestCopy:
		case c.Starts() && !c.Options.Force:
			all = append(all, refuse(c.Node.DisplayName(), "%s was edited by hand, and the edit would be lost: put it in kube_proxy_config and pass --force", file.Path)...)
		default:
			all = append(all, warn(c.Node.DisplayName(), "%s was edited by hand; kube_proxy_config would make the edit last", file.Path)...)
		}
	}
	return all
}

func versionIsSkewed(c goal.Change) findings {
	version := c.New().Version
	if !c.Swaps {
		version = cmp.Or(version, c.Node.Seen.Proxies.Version)
	}
	if version == "" || c.To.State == layout.None {
		return nil
	}
	changes := c.Swaps && version != c.Old().Version
	switch err := skew.Check(version, c.Node.KubeletVersion(), goal.APIServers(c.World)); {
	case changes && c.World.APIServersErr != nil:
		return trap(c, request.TrapSkew, cluster, "a change of version needs every API server's: %v", c.World.APIServersErr)
	case err == nil:
		return nil
	case changes || c.Swaps && !c.Safe.State.Runs():
		return trap(c, request.TrapSkew, c.Node.DisplayName(), "%v", err)
	default:
		return warn(c.Node.DisplayName(), "%v; kube_proxy_version: auto would mend that", err)
	}
}

func servesNoMetrics(c goal.Change) findings {
	if settings := c.New(); settings.Image == "" || settings.MetricsAddress != "" {
		return nil
	}
	return refuse(c.Node.DisplayName(), "its proxy serves no metrics, so we could not see it sync: set metricsBindAddress in kube_proxy_config")
}

func staticPodCannotBeMade(c goal.Change) findings {
	for _, manifest := range c.StaticProxies() {
		if err := c.Render(manifest.Spec).Err; err != nil {
			return refuse(c.Node.DisplayName(), "cannot make a static pod: %v", err)
		}
	}
	return nil
}

func wipesForeignIPVS(c goal.Change) findings {
	settings := c.New()
	scope := c.Scope(settings.Mode)
	scope.ExcludeCIDRs = settings.ExcludeCIDRs
	servers := c.Node.Seen.Netfilter.ForeignVirtualServers(scope)
	if settings.Mode == "" || len(servers) == 0 {
		return nil
	}
	return trap(c, request.TrapForeignIPVS, c.Node.DisplayName(), "a start in %s mode deletes IPVS servers that are not kube-proxy's (%s): move them, or in IPVS mode list them in ipvs.excludeCIDRs",
		settings.Mode, strings.Join(servers, ", "))
}
