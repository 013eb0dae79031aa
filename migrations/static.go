package migrations

import (
	"fmt"
	"path"

	"github.com/kpmigrate/kpmigrate/internal/facts"
	"github.com/kpmigrate/kpmigrate/internal/kube"
	"github.com/kpmigrate/kpmigrate/internal/layout"
	"github.com/kpmigrate/kpmigrate/internal/node"
	"github.com/kpmigrate/kpmigrate/internal/proxy"
)

// rendering is a spec as a static pod, which is the same on every node.
type rendering struct {
	manifest []byte
	files    []node.File
	digests  []string
	server   string
	nonRoot  bool
	err      error
}

func (p *planner) render(id string) rendering {
	if r, known := p.rendered[id]; known {
		return r
	}
	spec, known := p.goal.Specs[id]
	if !known {
		return rendering{err: fmt.Errorf("%s is missing or damaged", path.Join(layout.SpecDir(id), layout.SpecFile))}
	}
	// Equal specs can name their ConfigMaps differently. As our own DaemonSet would have it, a spec is the same bytes.
	if objects, err := layout.NewDaemon(id, spec, nil); err == nil {
		if canonical, err := layout.Daemons(objects)[0].Proxy(objects); err == nil && canonical.ID() == id {
			spec = canonical
		}
	}
	static, err := spec.Static(proxy.StaticOptions{APIServer: p.world.Address})
	r := rendering{manifest: static.Manifest, server: spec.Settings().APIServer, nonRoot: static.NonRoot, err: err}
	if r.server == "" {
		r.server = p.world.Address
	}
	for _, file := range static.Files {
		r.files = append(r.files, node.File{Path: file.Path, Mode: fmt.Sprintf("%o", file.Mode.Perm()), Owner: "0:0", Data: append([]byte{}, file.Data...)})
	}
	r.files = append(r.files,
		node.Private(path.Join(static.Dir, layout.ManifestCopy), static.Manifest),
		node.Private(path.Join(static.Dir, layout.SpecFile), kube.Encode(spec)))
	for _, file := range r.files {
		r.digests = append(r.digests, file.Digest())
	}
	p.rendered[id] = r
	return r
}

func (p *planner) renders(id string) bool { return p.render(id).err == nil }

// manifest is our static pod. Its file name sorts after kops's kube-proxy.manifest, so it hides that if it returns.
func (p *planner) manifest(n *facts.Node, id string) (layout.Manifest, error) {
	r := p.render(id)
	file := node.Private(path.Join(n.Seen.Kubelet.ManifestDir, "kube-proxy.yaml"), r.manifest)
	return layout.Manifest{File: file, Role: layout.Running, Spec: id}, r.err
}

// shadow hides the manifest that an installer writes again at each boot. Of several files with one pod name the
// kubelet keeps the last, and this pod selects no node, so nothing starts and no room is taken.
func shadow(dir string) layout.Manifest {
	const pod = `# Written by kpmigrate. This pod never starts: it hides the kube-proxy manifest that the installer writes at boot.
# Switch kube-proxy off in the installer, then "kpmigrate run --installer-off" removes this file.
apiVersion: v1
kind: Pod
metadata:
  name: kube-proxy
  namespace: kube-system
  annotations: {` + layout.ShadowAnnotation + `: "true"}
spec:
  nodeSelector: {` + layout.ShadowAnnotation + `: never}
  containers: [{name: never, image: never}]
`
	return layout.Manifest{File: node.Private(path.Join(dir, "zz-kpmigrate-shadow.yaml"), []byte(pod)), Role: layout.Shadow}
}
