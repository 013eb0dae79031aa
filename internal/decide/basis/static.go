package basis

import (
	"cmp"
	"fmt"
	"path"
	"strconv"

	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	// TrustAnnotation has the digest of the CA bundle that a static proxy of ours read at its start. A manifest that
	// lacks it is from the first release, whose proxies used a client certificate.
	TrustAnnotation = "kpmigrate.io/trust"
	runAnnotation   = "kpmigrate.io/run"
)

// Rendering is a proxy as a static pod, which is the same on every node.
type Rendering struct {
	Manifest []byte
	Files    []hostscript.File
	Digests  []string // of the files
	Server   string   // the API's address
	NonRoot  bool
	Err      error // why the proxy cannot be a static pod
}

// Trust is the digest of the cluster's present CA bundle.
func (p *Proxies) Trust() string { return p.trust }

// Render returns a proxy as a static pod.
func (p *Proxies) Render(id string) Rendering {
	if r, known := p.rendered[id]; known {
		return r
	}
	spec, known := p.Specs[id]
	if !known {
		return Rendering{Err: fmt.Errorf("%s is missing or damaged", path.Join(layout.SpecDir(id), layout.SpecFile))}
	}
	static, err := spec.Static(proxy.StaticOptions{APIServer: p.world.Address})
	if err == nil {
		static.Manifest, err = p.stamp(static.Manifest)
	}
	r := Rendering{
		Manifest: static.Manifest,
		Server:   cmp.Or(spec.Settings().APIServer, p.world.Address),
		NonRoot:  static.NonRoot,
		Err:      err,
	}
	for _, file := range static.Files {
		data := append([]byte{}, file.Data...) // never nil, which would mean that the file is absent
		r.Files = append(r.Files, hostscript.File{Path: file.Path, Mode: fmt.Sprintf("%o", file.Mode.Perm()), Owner: "0:0", Data: data})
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

// stamp writes the run's number into a manifest. A static pod's UID is a hash of its manifest (kubernetes,
// pkg/kubelet/config/common.go), and the kubelet takes a second start of one UID for a crash, and delays it.
func (p *Proxies) stamp(manifest []byte) ([]byte, error) {
	object, err := yaml.YAMLToJSON(manifest)
	if err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(kube.Object(object).
		With(strconv.Itoa(p.runNumber), "metadata", "annotations", runAnnotation).
		With(p.trust, "metadata", "annotations", TrustAnnotation))
}

// StaticManifest is the file of our static pod on a node. Of several files with one pod name the kubelet keeps the
// last, and kube-proxy.yaml sorts after kops's kube-proxy.manifest, so ours wins if kops writes its own again.
func (p *Proxies) StaticManifest(n *facts.Node, id string) layout.Manifest {
	dir := n.Seen.Kubelet.ManifestDir
	file := hostscript.Private(path.Join(dir, "kube-proxy.yaml"), p.Render(id).Manifest)
	if installer.Deletes(file.Path) { // RKE2 uses that name itself; this one sorts after it
		file.Path = path.Join(dir, "kube-proxy_kpmigrate.yaml")
	}
	return layout.Manifest{File: file, Role: layout.Running, Spec: id}
}
