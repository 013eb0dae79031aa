package wish

import (
	"bytes"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/basis"
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// restartReason says why a static proxy of ours must start anew although its settings stay. kube-proxy reads its
// kubeconfig and its CA bundle only once, and its container keeps mounting a directory that was deleted.
func (d *decider) restartReason(n *facts.Node) string {
	running := n.WithRole(layout.Running)
	if len(running) == 0 || running[0].Foreign() {
		return ""
	}
	manifest := running[0]
	specIsGone := n.Spec == "" && n.SpecErr == nil
	missing := func(file hostscript.File) bool { return n.Seen.Digests[file.Path] == "" }
	isStandby := func(m layout.Manifest) bool { return hostscript.IsStandby(m.File) }
	switch {
	case slices.ContainsFunc(n.Manifests, isStandby):
		return "a reboot in mid-handover has left the watchdog's manifest"
	case specIsGone || slices.ContainsFunc(d.Render(manifest.Spec).Files, missing):
		return "some of its files are gone"
	case !bytes.Contains(manifest.Data, []byte(basis.TrustAnnotation)):
		return "its certificate will expire, and gives way to a token that does not"
	case n.Token() == "":
		return "its token was revoked or is missing"
	case !bytes.Contains(manifest.Data, []byte(d.Trust())) || n.Seen.Digests[proxy.CAFile] != d.Trust():
		return "the cluster's CA bundle has changed"
	}
	return ""
}
