package preflight

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
)

// filesWereEdited notices changes by hand to a static proxy's files, which its stored spec does not have.
func filesWereEdited(c goal.Change) (found finding.List) {
	if !slices.Contains(c.From.OwnSpecs(), c.From.Spec) {
		return nil
	}
	r := c.Render(c.From.Spec)
	for i, file := range r.Files {
		digest := c.Node.Seen.Digests[file.Path]
		name := path.Base(file.Path)
		switch {
		case digest == "" || digest == r.Digests[i]:
		case digest == hostscript.File{Data: proxy.WithCertificate(file.Data)}.Digest(): // as the first release wrote it
		case name == layout.SpecFile || name == layout.ManifestCopy:
		case c.Starts() && !c.Request.Force:
			found = append(found, finding.Refusef("edited-by-hand", c.Node.DisplayName(),
				"%s was edited by hand, and the edit would be lost: put it in kube_proxy_config and pass --force", file.Path)...)
		default:
			found = append(found, finding.Warnf("edited-by-hand", c.Node.DisplayName(),
				"%s was edited by hand; kube_proxy_config would make the edit last", file.Path)...)
		}
	}
	return found
}

// flagSetsAnotherModesField leaves an inventory alone, which may well hold a section for each mode.
func flagSetsAnotherModesField(c goal.Change) (found finding.List) {
	mode := c.New().Mode
	if mode == "" || c.Rollback {
		return nil
	}
	for _, assignment := range c.Request.Set {
		field, _, _ := strings.Cut(assignment, "=")
		instead, ignored := proxy.Ignores(mode, field)
		if !ignored {
			continue
		}
		text := fmt.Sprintf("--set %s has no effect in %s mode", field, mode)
		if instead != "" {
			text += ": set " + instead
		}
		found = append(found, finding.Warnf("setting-of-another-mode", c.Node.DisplayName(), "%s", text)...)
	}
	return found
}

func versionIsSkewed(c goal.Change) finding.List {
	version := c.New().Version
	if !c.Swaps {
		version = cmp.Or(version, c.Node.Seen.Proxies.Version)
	}
	if version == "" || c.To.State == layout.None {
		return nil
	}
	changes := c.Swaps && version != c.Old().Version
	// A server that cannot be asked must not stand in the way back.
	if changes && c.World.APIServersErr != nil && !c.Rollback {
		return trap(c.Request, request.TrapSkew, finding.Cluster, "a change of version needs every API server's: %v", c.World.APIServersErr)
	}
	err := skew.Check(version, c.Node.KubeletVersion(), c.World.ServerVersions())
	switch {
	case err == nil:
		return nil
	case c.Rollback && c.Undoes[0].Outcome.Unfinished():
		// The upgrade of a proxy that was out of skew has failed. That proxy served, and --on-failure cannot ask for consent.
		return finding.Warnf(request.TrapSkew, c.Node.DisplayName(), "%v", err)
	case changes || c.Swaps && !c.Safe.State.Runs():
		return trap(c.Request, request.TrapSkew, c.Node.DisplayName(), "%v", err)
	}
	return finding.Warnf(request.TrapSkew, c.Node.DisplayName(), "%v; kube_proxy_version: auto would mend that", err)
}

func isADowngrade(c goal.Change) finding.List {
	if !skew.Before(c.New().Version, c.Old().Version) {
		return nil
	}
	return finding.Warnf("downgrade", c.Node.DisplayName(), "this is a downgrade, from %s to %s", c.Old().Version, c.New().Version)
}

func servesNoMetrics(c goal.Change) finding.List {
	settings := c.New()
	switch {
	case settings.Image == "" || settings.MetricsAddress != "":
		return nil
	case c.Rollback:
		return finding.Warnf("no-metrics", c.Node.DisplayName(), "goes back to a proxy that serves no metrics, so we cannot see it sync")
	}
	return finding.Refusef("no-metrics", c.Node.DisplayName(), "its proxy serves no metrics, so we could not see it sync: set metricsBindAddress in kube_proxy_config")
}

func staticPodCannotBeMade(c goal.Change) finding.List {
	for _, manifest := range c.StaticProxies() {
		if err := c.Render(manifest.Spec).Err; err != nil {
			return finding.Refusef("form-impossible", c.Node.DisplayName(), "cannot make a static pod: %v", err)
		}
	}
	return nil
}

// staticPodLosesPullSecrets finds those that admission copies from the ServiceAccount, which the template does not show.
func staticPodLosesPullSecrets(c goal.Change) finding.List {
	if len(c.To.OwnSpecs()) == 0 || c.Rollback {
		return nil
	}
	for _, pod := range c.Node.Pods {
		if len(pod.PullSecrets) > 0 {
			return finding.Refusef("pull-secret-lost", c.Node.DisplayName(), "its proxy pulls with the Secret %s, which a static pod cannot use: "+
				"give the container runtime those credentials, take the Secret off the ServiceAccount and restart the pods; or keep the DaemonSet",
				pod.PullSecrets[0].Name)
		}
	}
	return nil
}

func wipesForeignIPVS(c goal.Change) finding.List {
	settings := c.New()
	scope := c.Scope(settings.Mode)
	scope.ExcludeCIDRs = settings.ExcludeCIDRs
	servers := c.Node.Seen.Netfilter.ForeignVirtualServers(scope)
	if settings.Mode == "" || len(servers) == 0 {
		return nil
	}
	return trap(c.Request, request.TrapForeignIPVS, c.Node.DisplayName(),
		"a start in %s mode deletes IPVS servers that are not kube-proxy's (%s): move them, or in IPVS mode list them in ipvs.excludeCIDRs",
		settings.Mode, strings.Join(servers, ", "))
}
