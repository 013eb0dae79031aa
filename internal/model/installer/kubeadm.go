package installer

import (
	"fmt"
	"strings"

	"gopkg.in/yaml.v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

func kubeadm() Installer {
	place := proxyDisabled()
	return Installer{
		Name: "kubeadm", Keeps: place.Ref, MakesDaemonSet: true, KeepsConfig: true, Threat: kubeadmThreat,
		SwitchName: "kubeadm", Places: func(map[string]string) []Switch { return []Switch{place} },
	}
}

func kubeadmThreat(d Defences) (text string, guarded bool) {
	switch {
	case d.SwitchIsSet:
		return "", true
	case d.Minor >= 31:
		return "kubeadm-config is not in the v1beta4 form that kubeadm writes, so proxy.disabled is not set: the admission policy protects the cluster", true
	case d.HasPolicy:
		return "kubeadm before 1.31 cannot store proxy.disabled: the admission policy protects the cluster meanwhile. Run again after upgrading to 1.31", true
	case d.KeepsConfig:
		return fmt.Sprintf("nothing on Kubernetes 1.%d can stop `kubeadm upgrade` from starting kube-proxy again while its ConfigMap is in use: "+
			"upgrade with --skip-phases=addon/kube-proxy, or run again right after it", d.Minor), false
	}
	return fmt.Sprintf("on Kubernetes 1.%d only the missing ConfigMap keeps kubeadm from re-creating kube-proxy, and kubeadm 1.32 ignores that. "+
		"Run again after upgrading to 1.30 (admission policy) and to 1.31 (proxy.disabled)", d.Minor), false
}

const clusterConfiguration = "ClusterConfiguration"

// proxyDisabled is the field that kubeadm stores from 1.31 and obeys from 1.32.1. The value is the text of the whole
// proxy block, so that the rest of the document keeps every byte.
func proxyDisabled() Switch {
	return Switch{
		Title: "kubeadm's proxy.disabled",
		Ref:   kube.ConfigMaps.In(kube.System, "kubeadm-config"),
		On:    "proxy:\n  disabled: true\n", Off: "proxy: {}\n",
		read: func(object kube.Object) (string, bool) {
			_, block, _, supported := splitProxyBlock(kube.MustAs[corev1.ConfigMap](object).Data[clusterConfiguration])
			return block, supported
		},
		patch: func(object kube.Object, block string) kube.Object {
			before, _, after, _ := splitProxyBlock(kube.MustAs[corev1.ConfigMap](object).Data[clusterConfiguration])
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
