package goal

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
)

// stale says why a static proxy of ours must start anew although its settings stay. It reads its kubeconfig and its CA
// only once, and its container keeps mounting directories that were deleted.
func (g *Goal) stale(n *facts.Node) string {
	running := n.WithRole(layout.Running)
	if len(running) == 0 || running[0].Foreign() {
		return ""
	}
	missing := func(file hostscript.File) bool { return n.Seen.Digests[file.Path] == "" }
	switch r := g.Render(running[0].Spec); {
	case n.Spec == "" && n.SpecErr == nil, slices.ContainsFunc(r.Files, missing):
		return "some of its files are gone"
	case !bytes.Contains(running[0].Data, []byte(trustAnnotation)):
		return "its certificate will expire, and gives way to a token that does not"
	case n.Token() == "":
		return "its token was revoked or is missing"
	case !bytes.Contains(running[0].Data, []byte(g.trust)) || n.Seen.Digests[proxy.CAFile] != g.trust:
		return "the cluster's CA bundle has changed"
	}
	return ""
}

// TokenSecret names the Secret with the token that the node's static proxy is to have. A new one has a new name, since
// a token is a function of its Secret's name, and the old name would bring a revoked token back to life.
func (c Change) TokenSecret() string {
	if current := c.Node.Token(); current != "" && c.From.State != layout.Broken {
		return current
	}
	return fmt.Sprintf("%s-%.8x", proxy.ServiceAccount, sha256.Sum256(fmt.Append(nil, c.Node.UID, c.World.Now.UnixNano())))
}
