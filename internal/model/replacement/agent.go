package replacement

import (
	"bytes"
	"context"
	"net"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	healthPort  = "10256"
	serviceHost = "KUBERNETES_SERVICE_HOST"
	// unreadable stands for a value that comes from a Secret or from the host. An API address that is given in such a way
	// counts as the API's own, since nobody would go to that trouble to name the kubernetes Service.
	unreadable = "unreadable"
)

// configMaps reads each ConfigMap of a namespace once, however many pods use it, and keeps the first error.
type configMaps struct {
	get  func(name string) (*corev1.ConfigMap, error)
	read map[string]*corev1.ConfigMap
	err  error
}

func configMapsIn(ctx context.Context, api kube.Reader, namespace string) *configMaps {
	return &configMaps{read: map[string]*corev1.ConfigMap{}, get: func(name string) (*corev1.ConfigMap, error) {
		return kube.Get[corev1.ConfigMap](ctx, api, kube.ConfigMaps.In(namespace, name))
	}}
}

// named returns an empty ConfigMap for one that does not exist.
func (c *configMaps) named(name string) *corev1.ConfigMap {
	if _, known := c.read[name]; !known && c.err == nil {
		c.read[name], c.err = c.get(name)
	}
	if c.read[name] == nil {
		return &corev1.ConfigMap{}
	}
	return c.read[name]
}

// agent is a plugin's container on one node, or in a template, where the node's name is empty.
type agent struct {
	pod        *corev1.PodSpec
	container  *corev1.Container
	nodeLabels map[string]string
	configMaps *configMaps
}

// env returns a variable that the pod sets. Felix reads names in any letter case.
func (a agent) env(name string) string {
	value, _ := a.envSince(name)
	return value
}

// envSince also says since when a ConfigMap has held the value. A container that is older does not have it.
func (a agent) envSince(name string) (value string, since time.Time) {
	for _, source := range a.container.EnvFrom {
		if source.ConfigMapRef != nil {
			config := a.configMaps.named(source.ConfigMapRef.Name)
			for key, text := range config.Data {
				if strings.EqualFold(source.Prefix+key, name) {
					value, since = text, changed(config.ObjectMeta, key)
				}
			}
		}
	}
	for _, variable := range a.container.Env {
		from := variable.ValueFrom
		switch {
		case !strings.EqualFold(variable.Name, name):
		case from == nil:
			value, since = variable.Value, time.Time{}
		case from.ConfigMapKeyRef != nil:
			config := a.configMaps.named(from.ConfigMapKeyRef.Name)
			value, since = config.Data[from.ConfigMapKeyRef.Key], changed(config.ObjectMeta, from.ConfigMapKeyRef.Key)
		default:
			value, since = unreadable, time.Time{}
		}
	}
	return value, since
}

// serviceHost is where a client with in-cluster configuration goes. The kubelet's default is the ClusterIP.
func (a agent) serviceHost() string { return a.env(serviceHost) }

func (a agent) isTemplate() bool { return a.pod.NodeName == "" }

// flag returns the last value of a command-line flag, which is "true" for a flag on its own.
func (a agent) flag(name string) (value string) {
	words := strings.Fields(strings.Join(slices.Concat(a.container.Command, a.container.Args), " "))
	for i, word := range words {
		if strings.HasPrefix(word, "--") {
			word = word[1:] // Go's own flags take one dash too
		}
		attached, hasValue := strings.CutPrefix(word, "-"+name+"=")
		switch {
		case hasValue:
			value = attached
		case word != "-"+name:
		case i+1 < len(words) && !strings.HasPrefix(words[i+1], "-"):
			value = words[i+1]
		default:
			value = "true"
		}
	}
	value = strings.Trim(value, `"'`)
	// The kubelet replaces $(NAME) by the container's variable.
	variable, isReference := strings.CutPrefix(value, "$(")
	if isReference && strings.HasSuffix(variable, ")") {
		return a.env(strings.TrimSuffix(variable, ")"))
	}
	return value
}

// file returns the ConfigMap and key that a path in the container comes from, or nil.
func (a agent) file(name string) (*corev1.ConfigMap, string) {
	for _, mount := range a.container.VolumeMounts {
		rest, under := strings.CutPrefix(path.Clean(name)+"/", path.Clean(mount.MountPath)+"/")
		at := slices.IndexFunc(a.pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.ConfigMap != nil })
		if !under || at < 0 {
			continue
		}
		source, key := a.pod.Volumes[at].ConfigMap, path.Join(mount.SubPath, rest)
		if item := slices.IndexFunc(source.Items, func(item corev1.KeyToPath) bool { return item.Path == key }); item >= 0 {
			key = source.Items[item].Key
		}
		return a.configMaps.named(source.Name), key
	}
	return nil, ""
}

// kubeconfigServer returns the server of a kubeconfig in the container, and nothing for no path.
func (a agent) kubeconfigServer(name string) string {
	if name == "" {
		return ""
	}
	source, key := a.file(name)
	if source == nil {
		return unreadable
	}
	config, err := clientcmd.Load([]byte(source.Data[key]))
	if err != nil {
		return ""
	}
	if current := config.Contexts[config.CurrentContext]; current != nil && config.Clusters[current.Cluster] != nil {
		return config.Clusters[current.Cluster].Server
	}
	return ""
}

// release is nil for an image whose tag names none.
func (a agent) release() *version.Version {
	image, _, _ := strings.Cut(a.container.Image, "@")
	_, tag, _ := strings.Cut(path.Base(image), ":")
	release, _ := version.ParseGeneric(tag)
	return release
}

func (a agent) atLeast(major, minor uint) bool {
	return a.release() != nil && a.release().AtLeast(version.MajorMinor(major, minor))
}

// changed returns the latest time at which a field can have got its value. The API dates only each writer's last
// change, so a later change of another field by the same writer counts too.
func changed(object metav1.ObjectMeta, field string) time.Time {
	var times []time.Time
	for _, entry := range object.ManagedFields {
		if entry.Time != nil && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+field+`"`)) {
			times = append(times, entry.Time.Time)
		}
	}
	if len(times) == 0 {
		return object.CreationTimestamp.Time
	}
	return slices.MinFunc(times, time.Time.Compare) // writers share a field only while they agree on its value
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }
