package proxy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clientv1 "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"
)

const (
	// CredentialDir is where a static proxy expects its token and the cluster's CA bundle.
	CredentialDir = "/var/lib/kpmigrate/credential"
	TokenFile     = CredentialDir + "/token"
	CAFile        = CredentialDir + "/ca.crt"
	// CertificateFile is what the first release gave a static proxy in place of a token.
	CertificateFile = CredentialDir + "/client.pem"

	staticRoot       = "/var/lib/kpmigrate/proxy"
	credentialVolume = "kpmigrate-credential"
	// criticalPriority is the value of priorityClass, which nothing fills in for a static pod.
	criticalPriority int32 = 2000001000
)

// StaticOptions holds what a static pod needs beyond its Spec.
type StaticOptions struct {
	APIServer string // used only when the Spec names none
}

// Static is a static pod and its files, the same on every node.
type Static struct {
	Manifest []byte
	Dir      string
	// Files are sorted and all under Dir. The directories below Dir are mounted
	// into containers of any user, and need mode 0755; Dir itself can be 0700.
	Files []File
	// NonRoot says that a container that uses the credential does not run as root.
	// CredentialDir and its files must then be readable by all, guarded by their parent alone.
	NonRoot bool
}

// File is a file on a node.
type File struct {
	Path string
	Mode fs.FileMode
	Data []byte
}

// Static converts the proxy to a static pod. The error names all that a static pod cannot carry.
func (s Spec) Static(o StaticOptions) (Static, error) {
	d, err := s.draft()
	if err != nil {
		return Static{}, err
	}
	p, err := d.process()
	if err != nil {
		return Static{}, err
	}
	out := Static{Dir: path.Join(staticRoot, s.id)}
	out.NonRoot, err = p.useCredential(o.APIServer)
	if err != nil {
		return Static{}, err
	}
	if obstacles := p.staticObstacles(); len(obstacles) > 0 {
		return Static{}, fmt.Errorf("a static pod cannot carry %s: remove that with kube_proxy_patches, or keep the DaemonSet", strings.Join(obstacles, "; "))
	}
	out.Files, err = d.volumesToFiles(out.Dir)
	if err != nil {
		return Static{}, err
	}
	pod := &d.pod.Spec
	for _, c := range containers(pod) {
		c.Env, err = d.inlineEnv(c)
		if err != nil {
			return Static{}, err
		}
		c.EnvFrom = nil
		dropPorts(c)
	}
	pod.ServiceAccountName = ""
	pod.DeprecatedServiceAccount = ""
	pod.AutomountServiceAccountToken = nil
	pod.Affinity = nil
	pod.TopologySpreadConstraints = nil
	pod.SchedulingGates = nil
	pod.PreemptionPolicy = nil
	pod.PriorityClassName = priorityClass
	pod.Priority = new(criticalPriority)
	d.pod.Name = "kube-proxy"
	d.pod.Namespace = namespace
	annotations := map[string]string{}
	maps.Copy(annotations, d.pod.Annotations)
	maps.DeleteFunc(annotations, isOwn)
	annotations[SpecAnnotation] = s.id
	d.pod.Annotations = annotations

	manifest, err := d.object()
	if err != nil {
		return Static{}, err
	}
	manifest["apiVersion"], manifest["kind"] = "v1", "Pod"
	out.Manifest, err = yaml.Marshal(manifest)
	return out, err
}

// useCredential switches the proxy, and every container that shares its kubeconfig, to the node's token.
func (p *process) useCredential(fallbackServer string) (nonRoot bool, err error) {
	cluster, err := p.cluster()
	if err != nil {
		return false, err
	}
	if strings.Contains(cluster.Server, "$(") { // differs by node, so only the flag can say it
		p.set("master", cluster.Server)
		cluster.Server = "https://localhost"
	}
	cluster.Server = cmp.Or(cluster.Server, normalServer(fallbackServer))
	if cluster.Server == "" {
		return false, errors.New("the proxy names no API server, and a static pod cannot use the kubernetes Service: add --master with kube_proxy_patches")
	}
	if err := p.useKubeconfig(cluster, CredentialDir, clientv1.AuthInfo{TokenFile: TokenFile}); err != nil {
		return false, err
	}
	pod := &p.draft.pod.Spec
	kubeconfig, _ := locate(pod, p.container, p.kubeconfigPath())
	for _, c := range containers(pod) {
		if c == p.container || kubeconfig != nil && mounts(c, kubeconfig.Name) {
			// The directory, because a mounted file would not follow a new token.
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: credentialVolume, MountPath: CredentialDir, ReadOnly: true})
			nonRoot = nonRoot || runsAsNonRoot(pod, c)
		}
	}
	dropUnusedVolumes(pod)
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: credentialVolume, VolumeSource: hostPath(CredentialDir, corev1.HostPathDirectory)})
	return nonRoot, nil
}

// WithCertificate returns one of a static proxy's files as the first release wrote it.
func WithCertificate(file []byte) []byte {
	return bytes.Replace(file, []byte("tokenFile: "+TokenFile), []byte("client-certificate: "+CertificateFile+"\n    client-key: "+CertificateFile), 1)
}

func hostPath(at string, kind corev1.HostPathType) corev1.VolumeSource {
	return corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: at, Type: &kind}}
}

func runsAsNonRoot(pod *corev1.PodSpec, c *corev1.Container) bool {
	own := cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
	shared := cmp.Or(pod.SecurityContext, &corev1.PodSecurityContext{})
	if user := cmp.Or(own.RunAsUser, shared.RunAsUser); user != nil {
		return *user != 0
	}
	return isTrue(cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot))
}

// staticObstacles lists what needs an API object that we cannot turn into a file.
func (p *process) staticObstacles() []string {
	pod := &p.draft.pod.Spec
	var found []string
	for _, secret := range pod.ImagePullSecrets {
		found = append(found, fmt.Sprintf("the image pull secret %q", secret.Name))
	}
	for _, claim := range pod.ResourceClaims {
		found = append(found, fmt.Sprintf("the resource claim %q", claim.Name))
	}
	for _, v := range pod.Volumes {
		if kind := unsupportedSource(v); kind != "" {
			found = append(found, fmt.Sprintf("the volume %q (%s)", v.Name, kind))
		}
	}
	for _, c := range containers(pod) {
		for _, u := range envUses(c) {
			if ref := u.reference(); ref.Kind == kindSecret && len(p.draft.sources[ref]) > 0 {
				found = append(found, fmt.Sprintf("a variable from %s, whose value anyone who may read pods would see (a volume would hide it)", ref))
			}
		}
		if c != p.container && p.draft.needsToken(c) {
			found = append(found, fmt.Sprintf("the container %q, which needs a service-account token", c.Name))
		}
	}
	return found
}

func unsupportedSource(v corev1.Volume) string {
	if v.Projected != nil {
		for _, source := range v.Projected.Sources {
			if source.ClusterTrustBundle != nil || source.PodCertificate != nil {
				return "projected certificates"
			}
			// A token's volume also holds the namespace, which kube-proxy does not read.
			if source.DownwardAPI != nil && len(volumeUses(&v)) > 0 && !holdsToken(&v) {
				return "the downward API projected together with a ConfigMap or Secret"
			}
		}
		return ""
	}
	kinds, _ := toObject(v.VolumeSource) // it was decoded from JSON
	for _, supported := range []string{"hostPath", "emptyDir", "downwardAPI", "image", "nfs", "configMap", "secret"} {
		delete(kinds, supported)
	}
	return strings.Join(slices.Sorted(maps.Keys(kinds)), ", ")
}

func holdsToken(v *corev1.Volume) bool {
	return v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(s corev1.VolumeProjection) bool { return s.ServiceAccountToken != nil })
}

// needsToken looks for signs that a container calls the API as the pod's service account.
func (d *draft) needsToken(c *corev1.Container) bool {
	texts := append(commandTexts(c), path.Base(c.Image))
	for _, m := range c.VolumeMounts {
		v := volumeNamed(&d.pod.Spec, m.Name)
		if v == nil {
			continue
		}
		if holdsToken(v) {
			return true
		}
		files, _ := d.entries(v) // volumesToFiles reports the error
		for _, e := range files {
			texts = append(texts, string(d.sources[e.ref][e.key]))
		}
	}
	all := strings.Join(texts, "\n")
	return strings.Contains(all, "secrets/kubernetes.io/serviceaccount") ||
		!strings.Contains(strings.ToLower(all), "kubeconfig") && (strings.Contains(all, "kubectl") || strings.Contains(all, "kube-rbac-proxy"))
}

// commandTexts lists the strings through which a container can name a file.
func commandTexts(c *corev1.Container) []string {
	texts := slices.Concat(c.Command, c.Args)
	for _, env := range c.Env {
		texts = append(texts, env.Name+"="+env.Value)
	}
	for _, probe := range probes(c) {
		if probe.Exec != nil {
			texts = append(texts, probe.Exec.Command...)
		}
	}
	return texts
}

// volumesToFiles turns the volumes of ConfigMaps and Secrets into directories under dir.
func (d *draft) volumesToFiles(dir string) ([]File, error) {
	pod := &d.pod.Spec
	var files []File
	for i := range pod.Volumes {
		v := &pod.Volumes[i]
		if len(volumeUses(v)) == 0 && !holdsToken(v) {
			continue
		}
		entries, err := d.entries(v)
		if err != nil {
			return nil, err
		}
		for name, e := range entries {
			if !fs.ValidPath(v.Name+"/"+name) || strings.Contains(v.Name, "/") {
				return nil, fmt.Errorf("volume %q has the path %q, which leaves the volume", v.Name, name)
			}
			mode := e.mode &^ 0o022
			if pod.SecurityContext != nil && pod.SecurityContext.FSGroup != nil {
				mode |= 0o044 | mode&0o010>>3 // fsGroup does not apply to a host path
			}
			files = append(files, File{path.Join(dir, v.Name, name), mode, d.sources[e.ref][e.key]})
		}
		v.VolumeSource = hostPath(path.Join(dir, v.Name), corev1.HostPathDirectory)
		if len(entries) == 0 {
			v.VolumeSource = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
		}
		for _, c := range containers(pod) {
			for j := range c.VolumeMounts {
				if c.VolumeMounts[j].Name == v.Name {
					c.VolumeMounts[j].ReadOnly = true
				}
			}
		}
	}
	slices.SortFunc(files, func(a, b File) int { return cmp.Compare(a.Path, b.Path) })
	return files, nil
}

// dropPorts removes declared ports. On the host network each is a hostPort, and
// the kubelet never retries a static pod that it refused for a taken one.
func dropPorts(c *corev1.Container) {
	var named []*intstr.IntOrString
	for _, get := range httpActions(c) {
		named = append(named, &get.Port)
	}
	for _, probe := range probes(c) {
		if probe.TCPSocket != nil {
			named = append(named, &probe.TCPSocket.Port)
		}
	}
	for _, port := range c.Ports {
		for _, target := range named {
			if *target == intstr.FromString(port.Name) {
				*target = intstr.FromInt32(port.ContainerPort)
			}
		}
	}
	c.Ports = nil
}
