package migrations

import (
	"fmt"
	"path"
	"strconv"

	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// rendering is a spec as a static pod, which is the same on every node.
type rendering struct {
	manifest []byte
	files    []hostscript.File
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
	static, err := spec.Static(proxy.StaticOptions{APIServer: p.world.Address})
	if err == nil {
		static.Manifest, err = numbered(static.Manifest, p.RunNumber)
	}
	r := rendering{manifest: static.Manifest, server: spec.Settings().APIServer, nonRoot: static.NonRoot, err: err}
	if r.server == "" {
		r.server = p.world.Address
	}
	for _, file := range static.Files {
		r.files = append(r.files, hostscript.File{Path: file.Path, Mode: fmt.Sprintf("%o", file.Mode.Perm()), Owner: "0:0", Data: append([]byte{}, file.Data...)})
	}
	r.files = append(r.files,
		hostscript.Private(path.Join(static.Dir, layout.ManifestCopy), static.Manifest),
		hostscript.Private(path.Join(static.Dir, layout.SpecFile), kube.Encode(spec)))
	for _, file := range r.files {
		r.digests = append(r.digests, file.Digest())
	}
	p.rendered[id] = r
	return r
}

// numbered gives the pod of each run a UID of its own, which is a hash of the manifest. With an earlier one's, the
// kubelet would take the start for a restart and apply its crash back-off.
func numbered(manifest []byte, run int) ([]byte, error) {
	object, err := yaml.YAMLToJSON(manifest)
	if err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(kube.Object(object).With(strconv.Itoa(run), "metadata", "annotations", "kpmigrate.io/run"))
}

func (p *planner) renders(id string) bool { return p.render(id).err == nil }

// manifest is our static pod. Its file name sorts after kops's kube-proxy.manifest, so it hides that if it returns.
func (p *planner) manifest(n *facts.Node, id string) (layout.Manifest, error) {
	r := p.render(id)
	file := hostscript.Private(path.Join(n.Seen.Kubelet.ManifestDir, "kube-proxy.yaml"), r.manifest)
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
	return layout.Manifest{File: hostscript.Private(path.Join(dir, "zz-kpmigrate-shadow.yaml"), []byte(pod)), Role: layout.Shadow}
}
