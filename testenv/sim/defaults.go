package sim

import (
	"cmp"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func fill[T comparable](field *T, value T) { *field = cmp.Or(*field, value) }

// setDefaults adds what a real server adds. On creation old is nil.
func setDefaults(o, old object) {
	switch o := o.(type) {
	case *appsv1.DaemonSet:
		previous, _ := old.(*appsv1.DaemonSet)
		defaultDaemonSet(o, previous)
	case *corev1.Pod:
		defaultPod(&o.Spec)
	case *corev1.Secret:
		fill(&o.Type, corev1.SecretTypeOpaque)
		for key, value := range o.StringData {
			if o.Data == nil {
				o.Data = map[string][]byte{}
			}
			o.Data[key] = []byte(value)
		}
		o.StringData = nil
	case *rbacv1.ClusterRoleBinding:
		fill(&o.RoleRef.APIGroup, rbacv1.GroupName)
		for i := range o.Subjects {
			if o.Subjects[i].Kind != rbacv1.ServiceAccountKind {
				fill(&o.Subjects[i].APIGroup, rbacv1.GroupName)
			}
		}
	case *admissionv1.ValidatingAdmissionPolicy:
		fill(&o.Spec.FailurePolicy, new(admissionv1.Fail))
		defaultMatch(o.Spec.MatchConstraints)
	case *admissionv1.ValidatingAdmissionPolicyBinding:
		defaultMatch(o.Spec.MatchResources)
	}
}

func defaultMatch(match *admissionv1.MatchResources) {
	if match == nil {
		return
	}
	fill(&match.MatchPolicy, new(admissionv1.Equivalent))
	fill(&match.NamespaceSelector, &metav1.LabelSelector{})
	fill(&match.ObjectSelector, &metav1.LabelSelector{})
	for i := range match.ResourceRules {
		fill(&match.ResourceRules[i].Scope, new(admissionv1.AllScopes))
	}
}

func defaultDaemonSet(ds, old *appsv1.DaemonSet) {
	fill(&ds.Spec.RevisionHistoryLimit, new(int32(10)))
	strategy := &ds.Spec.UpdateStrategy
	fill(&strategy.Type, appsv1.RollingUpdateDaemonSetStrategyType)
	if strategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
		fill(&strategy.RollingUpdate, &appsv1.RollingUpdateDaemonSet{})
		fill(&strategy.RollingUpdate.MaxUnavailable, new(intstr.FromInt32(1)))
		fill(&strategy.RollingUpdate.MaxSurge, new(intstr.FromInt32(0)))
	}
	defaultPod(&ds.Spec.Template.Spec)

	generation, _ := strconv.Atoi(cmp.Or(old, ds).Annotations[appsv1.DeprecatedTemplateGeneration])
	if old != nil && !sameJSON(old.Spec.Template, ds.Spec.Template) {
		generation++
	}
	metav1.SetMetaDataAnnotation(&ds.ObjectMeta, appsv1.DeprecatedTemplateGeneration, strconv.Itoa(max(generation, 1)))
}

func defaultPod(pod *corev1.PodSpec) {
	fill(&pod.DNSPolicy, corev1.DNSClusterFirst)
	fill(&pod.RestartPolicy, corev1.RestartPolicyAlways)
	fill(&pod.SchedulerName, corev1.DefaultSchedulerName)
	fill(&pod.SecurityContext, &corev1.PodSecurityContext{})
	fill(&pod.TerminationGracePeriodSeconds, new(int64(corev1.DefaultTerminationGracePeriodSeconds)))
	fill(&pod.ServiceAccountName, pod.DeprecatedServiceAccount)
	pod.DeprecatedServiceAccount = pod.ServiceAccountName
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			defaultContainer(&containers[i])
		}
	}
	for _, v := range pod.Volumes {
		switch mode := new(int32(0o644)); {
		case v.HostPath != nil:
			fill(&v.HostPath.Type, new(corev1.HostPathUnset))
		case v.ConfigMap != nil:
			fill(&v.ConfigMap.DefaultMode, mode)
		case v.Secret != nil:
			fill(&v.Secret.DefaultMode, mode)
		case v.Projected != nil:
			fill(&v.Projected.DefaultMode, mode)
		}
	}
}

func defaultContainer(c *corev1.Container) {
	if strings.HasSuffix(c.Image, ":latest") || !strings.Contains(c.Image[strings.LastIndex(c.Image, "/")+1:], ":") {
		fill(&c.ImagePullPolicy, corev1.PullAlways)
	}
	fill(&c.ImagePullPolicy, corev1.PullIfNotPresent)
	fill(&c.TerminationMessagePath, corev1.TerminationMessagePathDefault)
	fill(&c.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
	for i := range c.Ports {
		fill(&c.Ports[i].Protocol, corev1.ProtocolTCP)
	}
	for _, env := range c.Env {
		if env.ValueFrom != nil && env.ValueFrom.FieldRef != nil {
			fill(&env.ValueFrom.FieldRef.APIVersion, "v1")
		}
	}
	for _, probe := range []*corev1.Probe{c.LivenessProbe, c.ReadinessProbe, c.StartupProbe} {
		if probe == nil {
			continue
		}
		fill(&probe.TimeoutSeconds, 1)
		fill(&probe.PeriodSeconds, 10)
		fill(&probe.SuccessThreshold, 1)
		fill(&probe.FailureThreshold, 3)
		if probe.HTTPGet != nil {
			fill(&probe.HTTPGet.Path, "/")
			fill(&probe.HTTPGet.Scheme, corev1.URISchemeHTTP)
		}
	}
}
