package layout

import (
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Mounts lists the ConfigMaps and Secrets that a pod needs.
func Mounts(namespace string, pod *corev1.PodSpec) []kube.Ref {
	var refs []kube.Ref
	for _, reference := range proxy.References(pod) {
		refs = append(refs, DataRef(namespace, reference))
	}
	return refs
}

// DataRef names the object that a pod refers to.
func DataRef(namespace string, reference proxy.Reference) kube.Ref {
	if reference.Kind == "Secret" {
		return kube.Secrets.In(namespace, reference.Name)
	}
	return kube.ConfigMaps.In(namespace, reference.Name)
}

// Data returns the contents of those references that are among the objects.
func Data(namespace string, references []proxy.Reference, objects map[kube.Ref]kube.Object) map[proxy.Reference]map[string][]byte {
	data := map[proxy.Reference]map[string][]byte{}
	for _, reference := range references {
		ref := DataRef(namespace, reference)
		if objects[ref] == nil {
			continue
		}
		files := map[string][]byte{}
		if ref.Kind == kube.Secrets {
			maps.Copy(files, kube.MustAs[corev1.Secret](objects[ref]).Data)
		} else {
			configMap := kube.MustAs[corev1.ConfigMap](objects[ref])
			maps.Copy(files, configMap.BinaryData)
			for key, text := range configMap.Data {
				files[key] = []byte(text)
			}
		}
		data[reference] = files
	}
	return data
}
