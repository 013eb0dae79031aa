package proxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"

	corev1 "k8s.io/api/core/v1"
	clientv1 "k8s.io/client-go/tools/clientcmd/api/v1"
)

// ParseManifest reads a static pod as the kubelet does: YAML or JSON, the first document, unknown fields ignored.
func ParseManifest(raw []byte) (*corev1.Pod, error) {
	raw, err := toJSON(raw)
	if err != nil {
		return nil, fmt.Errorf("read the manifest: %w", err)
	}
	var pod corev1.Pod
	if err := decodeTyped(raw, &pod); err != nil {
		return nil, fmt.Errorf("read the manifest: %w", err)
	}
	if pod.Kind != "Pod" || pod.APIVersion != "v1" {
		return nil, errors.New("the manifest is not a Pod of apiVersion v1")
	}
	return &pod, nil
}

// MissingHostFiles lists what FromStatic needs next, given the files read so far. A configuration file names its own
// kubeconfig, so it can take several rounds.
func MissingHostFiles(manifest []byte, files map[string][]byte) ([]string, error) {
	_, err := readStatic(manifest, files)
	if missing, ok := errors.AsType[missingFileError](err); ok {
		return []string{string(missing)}, nil
	}
	return nil, err
}

// StaticAPIServer is the server that a static pod talks to, or "" if that cannot be told.
func StaticAPIServer(manifest []byte, files map[string][]byte) string {
	s, _ := readStatic(manifest, files) // --master answers even where a file is missing
	if s == nil {
		return ""
	}
	return s.server(s.reach.Server)
}

type missingFileError string

func (e missingFileError) Error() string {
	return fmt.Sprintf("kube-proxy reads %q, which could not be read on the host", string(e))
}

// staticPod is an installer's proxy with the host files that it reads.
type staticPod struct {
	*process
	files map[string][]byte
	reach clientv1.Cluster
	read  []string // the container's paths of its configuration and credentials
}

// readStatic returns what it has read so far along with a missingFileError.
func readStatic(manifest []byte, files map[string][]byte) (*staticPod, error) {
	pod, err := ParseManifest(manifest)
	if err != nil {
		return nil, err
	}
	if refs := References(&pod.Spec); len(refs) > 0 {
		return nil, fmt.Errorf("the manifest uses %s, which a static pod cannot", refs[0])
	}
	document, err := decodeObject(manifest)
	if err != nil {
		return nil, err
	}
	template, err := json.Marshal(object{"metadata": document["metadata"], "spec": document["spec"]})
	if err != nil {
		return nil, err
	}
	d, err := newDraft(template, nil)
	if err != nil {
		return nil, err
	}
	line, err := d.commandLine()
	if err != nil {
		return nil, err
	}
	s := &staticPod{process: &process{commandLine: line, draft: d}, files: files}
	if err := s.readConfig(); err != nil {
		return s, err
	}
	return s, s.readKubeconfig()
}

func (s *staticPod) readConfig() error {
	file := s.get("config")
	if file == "" {
		s.config, _ = s.flagsAsConfig() // the flags stay flags
		return nil
	}
	raw, err := s.readFile(file)
	if err != nil {
		return err
	}
	s.config, err = parseConfig(raw)
	if err != nil {
		return fmt.Errorf("%q: %w", file, err)
	}
	return nil
}

func (s *staticPod) readKubeconfig() error {
	file := s.kubeconfigPath()
	if file == "" {
		return nil
	}
	raw, err := s.readFile(file)
	if err != nil {
		return err
	}
	var user clientv1.AuthInfo
	s.reach, user, err = parseKubeconfig(raw)
	if err != nil {
		return fmt.Errorf("%q: %w", file, err)
	}
	for _, credential := range []string{s.reach.CertificateAuthority, user.ClientCertificate, user.ClientKey, user.TokenFile} {
		if path.IsAbs(credential) {
			s.read = append(s.read, credential)
		} else if credential != "" {
			s.read = append(s.read, path.Join(path.Dir(absolute(s.container, file)), credential))
		}
	}
	return nil
}

func (s *staticPod) readFile(file string) ([]byte, error) {
	volume, inVolume := locate(&s.draft.pod.Spec, s.container, file)
	if volume == nil || volume.HostPath == nil {
		return nil, fmt.Errorf("kube-proxy reads %q, which is not mounted from the host, so its content cannot be known", file)
	}
	onHost := path.Join(volume.HostPath.Path, inVolume)
	raw, ok := s.files[onHost]
	if !ok {
		return nil, missingFileError(onHost)
	}
	s.read = append(s.read, absolute(s.container, file))
	return raw, nil
}
