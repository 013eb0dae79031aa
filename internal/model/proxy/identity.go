package proxy

import (
	"cmp"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
)

func isOwn(key, _ string) bool { return strings.HasPrefix(key, ownPrefix) }

// dropIncidentals removes what says where and when a pod runs, not what it is.
func (d *draft) dropIncidentals() {
	d.pod.ObjectMeta = metav1.ObjectMeta{Labels: d.pod.Labels, Annotations: d.pod.Annotations}
	maps.DeleteFunc(d.pod.Labels, isOwn)
	maps.DeleteFunc(d.pod.Annotations, func(key, value string) bool {
		return isOwn(key, value) && key != patchesAnnotation || key == "kubectl.kubernetes.io/restartedAt"
	})
	pod := &d.pod.Spec
	pod.NodeName, pod.NodeSelector = "", nil
	if pod.Affinity != nil {
		pod.Affinity.NodeAffinity = nil
		if *pod.Affinity == (corev1.Affinity{}) {
			pod.Affinity = nil
		}
	}
}

// sourceDigests hashes each ConfigMap and Secret, taking the configuration and the kubeconfig by their meaning.
func (d *draft) sourceDigests() (map[Reference]string, error) {
	p, err := d.process()
	if err != nil {
		return nil, err
	}
	digests := map[Reference]string{}
	for _, ref := range References(&d.pod.Spec) {
		keys := map[string]string{}
		for key, content := range d.sources[ref] {
			keys[key] = digest(content)
		}
		if e, ok := d.entryAt(p.container, p.kubeconfigPath()); ok && e.ref == ref {
			if kubeconfig, err := decodeObject(d.sources[ref][e.key]); err == nil {
				keys[e.key] = digest(kubeconfig)
			}
		}
		if p.file != nil && p.file.ref == ref {
			keys[p.file.key] = digest(meaning(p.config))
		}
		digests[ref] = ref.Kind + "-" + digest(keys)
	}
	return digests, nil
}

// identity is the template in a normal form, with each ConfigMap and Secret named by its content.
func (d *draft) identity() (object, error) {
	digests, err := d.sourceDigests()
	if err != nil {
		return nil, err
	}
	return normalForm(&d.pod, digests)
}

// normalForm has no defaults, and the given names for ConfigMaps and Secrets, or none.
func normalForm(template *corev1.PodTemplateSpec, names map[Reference]string) (object, error) {
	template = template.DeepCopy()
	maps.DeleteFunc(template.Annotations, isOwn)
	for _, u := range uses(&template.Spec) {
		*u.name = cmp.Or(names[u.reference()], "...")
	}
	clearPodDefaults(&template.Spec)
	normal, err := toObject(template)
	jsontree.Prune(normal)
	return normal, err
}

// unset clears a field that holds its default.
func unset[T comparable](field *T, byDefault T) {
	if *field == byDefault {
		*field = *new(T)
	}
}

func unsetPointer[T comparable](field **T, byDefault T) {
	if *field != nil && **field == byDefault {
		*field = nil
	}
}

// clearPodDefaults undoes what an API server fills in.
func clearPodDefaults(pod *corev1.PodSpec) {
	pod.ServiceAccountName, pod.DeprecatedServiceAccount = cmp.Or(pod.ServiceAccountName, pod.DeprecatedServiceAccount), ""
	unset(&pod.DNSPolicy, corev1.DNSClusterFirst)
	unset(&pod.RestartPolicy, corev1.RestartPolicyAlways)
	unset(&pod.SchedulerName, corev1.DefaultSchedulerName)
	unsetPointer(&pod.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	unsetPointer(&pod.EnableServiceLinks, corev1.DefaultEnableServiceLinks)
	unsetPointer(&pod.HostUsers, true)
	for _, c := range containers(pod) {
		clearContainerDefaults(c, pod.HostNetwork)
	}
	for i := range pod.Volumes {
		clearVolumeDefaults(&pod.Volumes[i])
	}
}

func defaultPullPolicy(reference string) corev1.PullPolicy {
	if image := parseImage(reference); image.tag == "latest" || image.tag == "" && image.digest == "" {
		return corev1.PullAlways
	}
	return corev1.PullIfNotPresent
}

func clearContainerDefaults(c *corev1.Container, hostNetwork bool) {
	unset(&c.ImagePullPolicy, defaultPullPolicy(c.Image))
	unset(&c.TerminationMessagePath, corev1.TerminationMessagePathDefault)
	unset(&c.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
	if c.SecurityContext != nil {
		unsetPointer(&c.SecurityContext.ProcMount, corev1.DefaultProcMount)
	}
	for i := range c.Ports {
		unset(&c.Ports[i].Protocol, corev1.ProtocolTCP)
		if hostNetwork {
			unset(&c.Ports[i].HostPort, c.Ports[i].ContainerPort)
		}
	}
	for _, env := range c.Env {
		if from := env.ValueFrom; from != nil {
			clearFieldDefaults(from.FieldRef)
			if from.FileKeyRef != nil {
				unsetPointer(&from.FileKeyRef.Optional, false)
			}
		}
	}
	for _, list := range []corev1.ResourceList{c.Resources.Requests, c.Resources.Limits} {
		for name, quantity := range list {
			format := resource.DecimalSI // one spelling for each amount
			if quantity.Value()%(1<<20) == 0 {
				format = resource.BinarySI
			}
			list[name] = *resource.NewMilliQuantity(quantity.MilliValue(), format)
		}
	}
	for _, probe := range probes(c) {
		unset(&probe.TimeoutSeconds, 1)
		unset(&probe.PeriodSeconds, 10)
		unset(&probe.SuccessThreshold, 1)
		unset(&probe.FailureThreshold, 3)
		if probe.GRPC != nil {
			unsetPointer(&probe.GRPC.Service, "")
		}
	}
	for _, get := range httpActions(c) {
		unset(&get.Path, "/")
		unset(&get.Scheme, corev1.URISchemeHTTP)
	}
}

func probes(c *corev1.Container) []*corev1.Probe {
	return present(c.LivenessProbe, c.ReadinessProbe, c.StartupProbe)
}

func httpActions(c *corev1.Container) []*corev1.HTTPGetAction {
	var all []*corev1.HTTPGetAction
	for _, probe := range probes(c) {
		all = append(all, probe.HTTPGet)
	}
	if c.Lifecycle != nil {
		for _, hook := range present(c.Lifecycle.PostStart, c.Lifecycle.PreStop) {
			all = append(all, hook.HTTPGet)
		}
	}
	return present(all...)
}

func present[T any](pointers ...*T) []*T {
	var out []*T
	for _, p := range pointers {
		if p != nil {
			out = append(out, p)
		}
	}
	return out
}

func clearFieldDefaults(field *corev1.ObjectFieldSelector) {
	if field != nil {
		unset(&field.APIVersion, "v1")
	}
}

func clearVolumeDefaults(v *corev1.Volume) {
	const mode = corev1.ConfigMapVolumeSourceDefaultMode
	var downward []corev1.DownwardAPIVolumeFile
	switch {
	case v.HostPath != nil:
		unsetPointer(&v.HostPath.Type, corev1.HostPathUnset)
	case v.ConfigMap != nil:
		unsetPointer(&v.ConfigMap.DefaultMode, mode)
	case v.Secret != nil:
		unsetPointer(&v.Secret.DefaultMode, mode)
	case v.Image != nil:
		unset(&v.Image.PullPolicy, defaultPullPolicy(v.Image.Reference))
	case v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil:
		unsetPointer(&v.Ephemeral.VolumeClaimTemplate.Spec.VolumeMode, corev1.PersistentVolumeFilesystem)
	case v.DownwardAPI != nil:
		unsetPointer(&v.DownwardAPI.DefaultMode, mode)
		downward = v.DownwardAPI.Items
	case v.Projected != nil:
		unsetPointer(&v.Projected.DefaultMode, mode)
		for _, source := range v.Projected.Sources {
			if source.ServiceAccountToken != nil {
				unsetPointer(&source.ServiceAccountToken.ExpirationSeconds, 3600)
			}
			if source.DownwardAPI != nil {
				downward = append(downward, source.DownwardAPI.Items...)
			}
		}
	}
	for _, item := range downward {
		clearFieldDefaults(item.FieldRef)
	}
}
