package goal

import (
	"cmp"
	"fmt"
	"path"
	"strconv"
	"sync"

	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Proxies knows every proxy by its spec's ID. Thousands of nodes share a few, so what follows from one is worked out
// once.
type Proxies struct {
	world     *facts.World
	specs     map[string]proxy.Spec
	runNumber int
	trust     string // the digest of the CA bundle

	usual       func() string
	rendered    map[string]Rendering
	overridden  map[string]string
	ofDaemon    map[kube.Ref]string
	differences map[[2]string][]string
}

func newProxies(w *facts.World, specs map[string]proxy.Spec, runNumber int) *Proxies {
	return &Proxies{
		world: w, specs: specs, runNumber: runNumber, trust: hostscript.File{Data: w.CA}.Digest(),
		usual:    sync.OnceValue(func() string { return usualSpec(w) }),
		rendered: map[string]Rendering{}, overridden: map[string]string{}, ofDaemon: map[kube.Ref]string{}, differences: map[[2]string][]string{},
	}
}

// usualSpec is the proxy that most nodes run, or else the one that a DaemonSet or an earlier run has.
func usualSpec(w *facts.World) string {
	now, before := map[string]int{}, map[string]int{}
	for _, n := range w.Nodes {
		now[n.Spec]++
	}
	id := facts.Commonest(now)
	for _, ref := range layout.SortedRefs(w.Daemons) {
		id = cmp.Or(id, w.Daemons[ref].SpecID)
	}
	for _, journal := range w.Journals {
		for _, n := range journal.Start.Nodes {
			before[n.Spec]++
		}
	}
	return cmp.Or(id, facts.Commonest(before))
}

// add returns a spec's ID, which is empty for one that is not understood.
func (p *Proxies) add(spec proxy.Spec, err error) string {
	if err != nil {
		return ""
	}
	// Equal specs may differ in their bytes, and those of a static proxy are compared with its files.
	if _, known := p.specs[spec.ID()]; !known {
		p.specs[spec.ID()] = spec
	}
	return spec.ID()
}

// Settings are empty for a proxy that is not understood.
func (p *Proxies) Settings(id string) proxy.Settings {
	if spec, known := p.specs[id]; known {
		return spec.Settings()
	}
	return proxy.Settings{}
}

func (p *Proxies) override(base proxy.Spec, overrides proxy.Overrides) (string, error) {
	key := fmt.Sprintf("%s %s %s %s %s %s", base.ID(), overrides.Version, overrides.Mode, overrides.ModeConfigs, overrides.Config, overrides.Patches)
	if id := p.overridden[key]; id != "" {
		return id, nil
	}
	spec, err := base.With(overrides)
	p.overridden[key] = p.add(spec, err)
	return p.overridden[key], err
}

// Diff lists what differs between two known proxies.
func (p *Proxies) Diff(before, after string) []string {
	pair := [2]string{before, after}
	if _, compared := p.differences[pair]; !compared {
		p.differences[pair] = proxy.Diff(p.specs[before], p.specs[after])
	}
	return p.differences[pair]
}

// specOf is the proxy of a DaemonSet with the data that it has in the goal.
func (g *Goal) specOf(daemon layout.Daemon) string {
	if _, known := g.ofDaemon[daemon.Ref]; !known {
		g.ofDaemon[daemon.Ref] = g.add(daemon.Proxy(g.Objects))
	}
	return g.ofDaemon[daemon.Ref]
}

// Rendering is a spec as a static pod, which is the same on every node.
type Rendering struct {
	Manifest []byte
	Files    []hostscript.File
	Digests  []string // of the files
	Server   string
	NonRoot  bool
	Err      error
}

// Render returns a proxy as a static pod.
func (p *Proxies) Render(id string) Rendering {
	if r, known := p.rendered[id]; known {
		return r
	}
	spec, known := p.specs[id]
	if !known {
		return Rendering{Err: fmt.Errorf("%s is missing or damaged", path.Join(layout.SpecDir(id), layout.SpecFile))}
	}
	static, err := spec.Static(proxy.StaticOptions{APIServer: p.world.Address})
	if err == nil {
		static.Manifest, err = p.stamp(static.Manifest)
	}
	r := Rendering{Manifest: static.Manifest, Server: cmp.Or(spec.Settings().APIServer, p.world.Address), NonRoot: static.NonRoot, Err: err}
	for _, file := range static.Files {
		r.Files = append(r.Files, hostscript.File{Path: file.Path, Mode: fmt.Sprintf("%o", file.Mode.Perm()), Owner: "0:0", Data: append([]byte{}, file.Data...)})
	}
	r.Files = append(r.Files,
		hostscript.Private(path.Join(static.Dir, layout.ManifestCopy), static.Manifest),
		hostscript.Private(path.Join(static.Dir, layout.SpecFile), kube.Encode(spec)))
	for _, file := range r.Files {
		r.Digests = append(r.Digests, file.Digest())
	}
	p.rendered[id] = r
	return r
}

// trustAnnotation says which CA bundle a static proxy read at its start. A manifest that lacks it used a certificate.
const trustAnnotation = "kpmigrate.io/trust"

// stamp gives the pod of each run a UID of its own, which is a hash of the manifest. With an earlier one's, the kubelet
// would take the start for a restart and apply its crash back-off.
func (p *Proxies) stamp(manifest []byte) ([]byte, error) {
	object, err := yaml.YAMLToJSON(manifest)
	if err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(kube.Object(object).
		With(strconv.Itoa(p.runNumber), "metadata", "annotations", "kpmigrate.io/run").
		With(p.trust, "metadata", "annotations", trustAnnotation))
}

// manifest is our static pod. Its file name sorts after kops's kube-proxy.manifest, so it hides that if it returns.
func (p *Proxies) manifest(n *facts.Node, id string) layout.Manifest {
	file := hostscript.Private(path.Join(n.Seen.Kubelet.ManifestDir, "kube-proxy.yaml"), p.Render(id).Manifest)
	if installer.Deletes(file.Path) {
		file.Path = path.Join(n.Seen.Kubelet.ManifestDir, "kube-proxy_kpmigrate.yaml") // which sorts after it
	}
	return layout.Manifest{File: file, Role: layout.Running, Spec: id}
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
