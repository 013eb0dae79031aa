package installer

import "github.com/kpmigrate/kpmigrate/internal/reach/kube"

func clusterAPI() Installer {
	return Installer{
		Name: "Cluster API", Manages: []string{"cluster.x-k8s.io/owner-kind=KubeadmControlPlane"}, SwitchName: "cluster-api",
		Wipes: "kubeadm", // its types lack the field (upstreamv1beta4/conversion.go)
		Places: func(annotations map[string]string) (places []Switch) {
			for _, kind := range ControlPlanes() {
				places = append(places, skipAnnotation(kind.In(annotations["cluster.x-k8s.io/cluster-namespace"], annotations["cluster.x-k8s.io/owner-name"])))
			}
			return places
		},
		Threat: func(d Defences) (string, bool) {
			if d.SwitchIsSet {
				return "", true
			}
			return "Cluster API manages kube-proxy: annotate the KubeadmControlPlane with " + SkipAnnotation + ", or pass --management-kubeconfig", false
		},
	}
}

// SkipAnnotation is Cluster API's switch.
const SkipAnnotation = "controlplane.cluster.x-k8s.io/skip-kube-proxy"

// ControlPlanes returns the kinds under which a management cluster may serve KubeadmControlPlane, newest first.
func ControlPlanes() []kube.Kind {
	return []kube.Kind{"controlplane.cluster.x-k8s.io/v1beta2/kubeadmcontrolplanes", "controlplane.cluster.x-k8s.io/v1beta1/kubeadmcontrolplanes"}
}

// skipAnnotation has the value "skip" while the KubeadmControlPlane carries it.
func skipAnnotation(controlPlane kube.Ref) Switch {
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
