package installer

import (
	"context"
	"fmt"
	"strings"

	"gopkg.in/yaml.v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Switch is a setting in an API object that stops an installer from re-creating kube-proxy.
type Switch struct {
	Title string
	Ref   kube.Ref
	// Management is set when the object lives in Cluster API's management cluster.
	Management bool
	// On and Off are the values that we write.
	On, Off string
	read    func(kube.Object) (value string, supported bool)
	patch   func(object kube.Object, value string) kube.Object
}

// Read returns the current value. It is unsupported when the object is missing or cannot hold the setting.
func (s Switch) Read(ctx context.Context, api kube.Reader) (value string, supported bool, err error) {
	object, err := api.Fetch(ctx, s.Ref)
	if object == nil {
		return "", false, err
	}
	value, supported = s.read(object)
	return value, supported, nil
}

// Write changes the setting and nothing else.
func (s Switch) Write(ctx context.Context, api kube.Client, value string) (changed bool, err error) {
	object, err := api.Fetch(ctx, s.Ref)
	if err != nil {
		return false, err
	}
	current, supported := s.read(object)
	if !supported {
		return false, fmt.Errorf("%s can no longer hold %s", s.Ref, s.Title)
	}
	if current == value {
		return false, nil
	}
	return true, api.Patch(ctx, s.Ref, s.patch(object, value).With(object.Meta().ResourceVersion, "metadata", "resourceVersion"))
}

const clusterConfiguration = "ClusterConfiguration"

// Kubeadm is proxy.disabled, which kubeadm stores from 1.31 and obeys from 1.32.1. The value is the text of the whole
// proxy block, so that the rest of the document keeps every byte.
func Kubeadm() Switch {
	return Switch{
		Title: "kubeadm's proxy.disabled",
		Ref:   kube.ConfigMaps.In(kube.System, "kubeadm-config"),
		On:    "proxy:\n  disabled: true\n", Off: "proxy: {}\n",
		read: func(object kube.Object) (string, bool) {
			_, block, _, supported := splitProxyBlock(kube.As[corev1.ConfigMap](object).Data[clusterConfiguration])
			return block, supported
		},
		patch: func(object kube.Object, block string) kube.Object {
			before, _, after, _ := splitProxyBlock(kube.As[corev1.ConfigMap](object).Data[clusterConfiguration])
			return kube.Object(nil).With(before+block+after, "data", clusterConfiguration)
		},
	}
}

// splitProxyBlock cuts a document around its top-level key "proxy". Where there is none, the place for it is before
// the last key, which is sure to start a line.
func splitProxyBlock(document string) (before, block, after string, supported bool) {
	var root yaml.Node
	if yaml.Unmarshal([]byte(document), &root) != nil || len(root.Content) == 0 {
		return "", "", "", false
	}
	top := root.Content[0]
	if top.Kind != yaml.MappingNode || top.Style&yaml.FlowStyle != 0 || top.Column != 1 {
		return "", "", "", false
	}
	lines := strings.SplitAfter(document, "\n")
	start, end := -1, len(lines)
	for i := 0; i < len(top.Content); i += 2 {
		key, value := top.Content[i], top.Content[i+1]
		switch {
		case key.Value == "proxy":
			start = key.Line - 1
		case start >= 0 && end == len(lines):
			end = key.Line - 1
		}
		if key.Value == "apiVersion" {
			supported = strings.HasPrefix(value.Value, "kubeadm.k8s.io/") && value.Value != "kubeadm.k8s.io/v1beta2" && value.Value != "kubeadm.k8s.io/v1beta3"
		}
	}
	if start < 0 {
		start = top.Content[len(top.Content)-2].Line - 1
		end = start
	}
	return strings.Join(lines[:start], ""), strings.Join(lines[start:end], ""), strings.Join(lines[end:], ""), supported
}

// SkipAnnotation is Cluster API's switch.
const SkipAnnotation = "controlplane.cluster.x-k8s.io/skip-kube-proxy"

// ControlPlanes returns the kinds under which a management cluster may serve KubeadmControlPlane, newest first.
func ControlPlanes() []kube.Kind {
	return []kube.Kind{"controlplane.cluster.x-k8s.io/v1beta2/kubeadmcontrolplanes", "controlplane.cluster.x-k8s.io/v1beta1/kubeadmcontrolplanes"}
}

// ClusterAPI is the annotation on a KubeadmControlPlane.
func ClusterAPI(controlPlane kube.Ref) Switch {
	return Switch{
		Title: "Cluster API's " + SkipAnnotation, Ref: controlPlane, Management: true, On: "skip",
		read: func(object kube.Object) (string, bool) {
			if _, set := object.Meta().Annotations[SkipAnnotation]; set {
				return "skip", true
			}
			return "", object != nil
		},
		patch: func(_ kube.Object, value string) kube.Object {
			if value == "" {
				return kube.Object(nil).With(nil, "metadata", "annotations", SkipAnnotation)
			}
			return kube.Object(nil).With("true", "metadata", "annotations", SkipAnnotation)
		},
	}
}

// ControlPlaneOf names the KubeadmControlPlane that a Node belongs to, if it does.
func ControlPlaneOf(annotations map[string]string) (namespace, name string) {
	if annotations["cluster.x-k8s.io/owner-kind"] != "KubeadmControlPlane" {
		return "", ""
	}
	return annotations["cluster.x-k8s.io/cluster-namespace"], annotations["cluster.x-k8s.io/owner-name"]
}
