package facts

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Tokens holds the digest of each token of a node, by the name of its Secret. The tokens themselves are not kept, so
// none can reach a journal.
type Tokens map[string]string

// Token names the Secret whose token the host has, or is empty.
func (n *Node) Token() string {
	for name, digest := range n.Tokens {
		if n.Access != Unread && digest == n.Seen.Digests[proxy.TokenFile] {
			return name
		}
	}
	return ""
}

func (w *World) readTokens(ctx context.Context, api kube.Reader) error {
	byNode := map[string]Tokens{}
	err := kube.Each(ctx, api, kube.Query{Kind: kube.Secrets, Namespace: kube.System, Labels: layout.TokenLabel}, func(secret *corev1.Secret) {
		node := secret.Annotations[layout.TokenLabel]
		if byNode[node] == nil {
			byNode[node] = Tokens{}
		}
		byNode[node][secret.Name] = hostscript.File{Data: secret.Data[corev1.ServiceAccountTokenKey]}.Digest()
	})
	for _, n := range w.Nodes {
		n.Tokens = byNode[n.Name]
		delete(byNode, n.Name)
	}
	for _, tokens := range byNode {
		w.SpareTokens = slices.AppendSeq(w.SpareTokens, maps.Keys(tokens))
	}
	slices.Sort(w.SpareTokens)
	return err
}
