package migrations

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// giveCredential comes before the files, which a proxy that restarts meanwhile would read.
func (m move) giveCredential() steps {
	manifests := m.StaticProxies()
	if len(manifests) == 0 {
		return nil
	}
	r := m.Render(manifests[0].Spec)
	list := slices.Concat(
		step(tasks.Credential{Secret: m.secret, CA: m.World.CA, NonRoot: r.NonRoot}, m.cannotUse(manifests[0], "a projected token")),
		step(tasks.Reach{Server: r.Server}, "a fault found now costs no traffic"))
	if m.onlyFallback(manifests[0]) {
		for i := range list {
			list[i].Task = tasks.ForFallback{Task: list[i].Task}
		}
	}
	return list
}

// revokeSpareCredentials revokes all of a node's tokens but the one that its static proxy uses. A node that ends on a
// DaemonSet keeps none, since its token served only the fallback.
func (m move) revokeSpareCredentials() steps {
	var keep string
	if len(m.To.OwnSpecs()) > 0 {
		keep = cmp.Or(m.secret, m.Node.Token())
	}
	spare := slices.AppendSeq([]string{m.secret}, maps.Keys(m.Node.Tokens))
	spare = slices.DeleteFunc(spare, func(name string) bool { return name == "" || name == keep })
	slices.Sort(spare)
	// The first release gave a static proxy a certificate. A run restarts such a proxy with a token, and a rollback may not.
	usesToken := keep != "" && (m.secret != "" || !m.Rollback)
	hasCertificate := m.Node.Seen.Digests[proxy.CertificateFile] != ""
	removeCertificate := tasks.Manifest{After: hostscript.File{Path: proxy.CertificateFile}, Force: true}
	return slices.Concat(
		when(len(spare) > 0, step(tasks.Revoke{Secrets: slices.Compact(spare)}, "a token never expires, so anyone who had copied one could use it for good")),
		when(usesToken && hasCertificate, step(removeCertificate, "the proxy now uses a token in place of this certificate")))
}
