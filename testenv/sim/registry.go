package sim

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	policyName        = "kpmigrate"
	refusesAnnotation = "kpmigrate.io/refuses"
)

// part returns an object's Spec or Status, which is invalid for kinds that have none.
func part(o object, name string) reflect.Value { return reflect.ValueOf(o).Elem().FieldByName(name) }

func hasGeneration(kind kube.Kind) bool {
	return kind == kube.DaemonSets || kind == kube.Policies || kind == kube.PolicyBindings
}

func (w *World) create(kind kube.Kind, o object) (*entry, error) {
	if o.GetName() == "" && o.GetGenerateName() != "" {
		o.SetName(fmt.Sprintf("%s%05x", o.GetGenerateName(), w.version))
	}
	if o.GetResourceVersion() != "" {
		return nil, apierrors.NewInternalError(errors.New("resourceVersion should not be set on objects to be created"))
	}
	o.SetUID("")
	if status := part(o, "Status"); status.IsValid() && kind != kube.Nodes {
		status.SetZero()
	}
	if hasGeneration(kind) {
		o.SetGeneration(1)
	}
	setDefaults(o, nil)
	if err := validate(kind, o, nil); err != nil {
		return nil, err
	}
	if pod, isPod := o.(*corev1.Pod); isPod {
		if err := w.admit(pod); err != nil {
			return nil, err
		}
		pod.Status.Phase = corev1.PodPending
	}
	if w.find(refOf(kind, o)) != nil {
		return nil, apierrors.NewAlreadyExists(resource(kind), o.GetName())
	}
	return w.put(kind, o), nil
}

func conflict(kind kube.Kind, o metav1.Object, why string) error {
	return apierrors.NewConflict(resource(kind), o.GetName(), errors.New(why))
}

func invalid(kind kube.Kind, o object, problems ...*field.Error) error {
	return apierrors.NewInvalid(schema.GroupKind{Group: kind.Group(), Kind: kindName(o)}, o.GetName(), problems)
}

func (w *World) update(r request, old *entry, o object) (*entry, error) {
	kind := r.ref.Kind
	otherUID := o.GetUID() != "" && o.GetUID() != old.GetUID()
	switch version := o.GetResourceVersion(); {
	case otherUID && r.verb == "update":
		return nil, conflict(kind, o, "Precondition failed: UID in precondition: "+string(o.GetUID()))
	case version == "" && (kind == kube.Leases || kind == kube.Policies || kind == kube.PolicyBindings):
		return nil, invalid(kind, o, field.Invalid(field.NewPath("metadata", "resourceVersion"), 0, "must be specified for an update"))
	case version != "" && version != old.GetResourceVersion():
		return nil, conflict(kind, o, "the object has been modified; please apply your changes to the latest version and try again")
	case otherUID:
		return nil, invalid(kind, o, field.Invalid(field.NewPath("metadata", "uid"), o.GetUID(), "field is immutable"))
	}
	o.SetUID(old.GetUID())
	o.SetResourceVersion(old.GetResourceVersion())
	o.SetCreationTimestamp(old.GetCreationTimestamp())
	o.SetDeletionTimestamp(old.GetDeletionTimestamp())
	o.SetGeneration(old.GetGeneration())
	kept := "Status"
	if r.subresource != "" {
		kept = "Spec"
	}
	if value := part(o, kept); value.IsValid() {
		value.Set(part(old.DeepCopyObject().(object), kept))
	}
	setDefaults(o, old.object)
	if err := validate(kind, o, old.object); err != nil {
		return nil, err
	}
	if hasGeneration(kind) && !sameJSON(part(o, "Spec").Interface(), part(old.object, "Spec").Interface()) {
		o.SetGeneration(old.GetGeneration() + 1)
	}
	if string(newEntry(o).item()) == string(old.item()) {
		return old, nil
	}
	w.dateFields(kind, o)
	return w.put(kind, o), nil
}

func validate(kind kube.Kind, o, old object) error {
	metadata, spec := field.NewPath("metadata"), field.NewPath("spec")
	problems := metavalidation.ValidateLabels(o.GetLabels(), metadata.Child("labels"))
	problems = append(problems, apivalidation.ValidateAnnotations(o.GetAnnotations(), metadata.Child("annotations"))...)
	check := func(ok bool, path *field.Path, detail string) {
		if !ok {
			problems = append(problems, field.Invalid(path, field.OmitValueType{}, detail))
		}
	}
	freeName := kind.Group() == rbacv1.GroupName
	check(o.GetName() != "" && (freeName || len(apivalidation.NameIsDNSSubdomain(o.GetName(), false)) == 0), metadata.Child("name"), "not a valid name")
	checkPod := func(pod corev1.PodSpec, path *field.Path) {
		check(len(pod.Containers) > 0, path.Child("containers"), "Required value")
		for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
			check(c.Name != "" && c.Image != "", path.Child("containers"), "a name and an image are required")
			for _, mount := range c.VolumeMounts {
				check(slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }), path.Child("volumes"), "Not found: "+mount.Name)
			}
		}
	}
	switch o := o.(type) {
	case *appsv1.DaemonSet:
		checkPod(o.Spec.Template.Spec, spec.Child("template", "spec"))
		check(selects(o.Spec.Selector, o.Spec.Template.Labels), spec.Child("template", "metadata", "labels"), "`selector` does not match template `labels`")
		check(old == nil || sameJSON(o.Spec.Selector, old.(*appsv1.DaemonSet).Spec.Selector), spec.Child("selector"), "field is immutable")
	case *corev1.Pod:
		checkPod(o.Spec, spec)
	case *rbacv1.ClusterRoleBinding:
		check(old == nil || o.RoleRef == old.(*rbacv1.ClusterRoleBinding).RoleRef, field.NewPath("roleRef"), "cannot change roleRef")
	case *corev1.ConfigMap:
		check(size(o.Data)+size(o.BinaryData) <= corev1.MaxSecretSize, field.NewPath("data"), "may not be more than 1048576 bytes")
	case *corev1.Secret:
		check(size(o.Data) <= corev1.MaxSecretSize, field.NewPath("data"), "may not be more than 1048576 bytes")
	}
	if len(problems) > 0 {
		return invalid(kind, o, problems...)
	}
	return nil
}

func size[T string | []byte](data map[string]T) (n int) {
	for _, value := range data {
		n += len(value)
	}
	return n
}

func selects(selector *metav1.LabelSelector, set map[string]string) bool {
	s, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && s.Matches(labels.Set(set))
}

// admit is the service account plug-in, Pod Security and our policy, whose meaning is read from its annotation and not from CEL.
func (w *World) admit(pod *corev1.Pod) error {
	if name := pod.Spec.ServiceAccountName; name != "" && name != "default" && w.find(kube.ServiceAccounts.In(pod.Namespace, name)) == nil {
		return apierrors.NewForbidden(resource(kube.Pods), pod.Name, fmt.Errorf("error looking up service account %s/%s: serviceaccount %q not found", pod.Namespace, name, name))
	}
	if namespace := w.find(kube.Kind("v1/namespaces").In("", pod.Namespace)); namespace != nil && pod.Spec.HostNetwork {
		if level := namespace.GetLabels()["pod-security.kubernetes.io/enforce"]; level == "baseline" || level == "restricted" {
			return apierrors.NewForbidden(resource(kube.Pods), pod.Name, fmt.Errorf("violates PodSecurity %q: host namespaces (hostNetwork=true)", level+":latest"))
		}
	}
	policy := get[admissionv1.ValidatingAdmissionPolicy](w, kube.Policies.In("", policyName))
	binding := get[admissionv1.ValidatingAdmissionPolicyBinding](w, kube.PolicyBindings.In("", policyName))
	if policy == nil || binding == nil || binding.Spec.PolicyName != policyName ||
		!slices.Contains(binding.Spec.ValidationActions, admissionv1.Deny) || pod.Namespace != kube.System {
		return nil
	}
	for _, owner := range pod.OwnerReferences {
		if owner.Kind == "DaemonSet" && slices.Contains(strings.Split(policy.GetAnnotations()[refusesAnnotation], ","), owner.Name) {
			refusal := apierrors.NewForbidden(resource(kube.Pods), pod.Name,
				fmt.Errorf("ValidatingAdmissionPolicy '%[1]s' with binding '%[1]s' denied request: %[2]s", policyName, policyMessage(policy)))
			refusal.ErrStatus.Reason, refusal.ErrStatus.Code = metav1.StatusReasonInvalid, 422
			return refusal
		}
	}
	return nil
}

func policyMessage(policy *admissionv1.ValidatingAdmissionPolicy) string {
	if len(policy.Spec.Validations) == 0 {
		return ""
	}
	return policy.Spec.Validations[0].Message
}

func (w *World) delete(kind kube.Kind, e *entry, options metav1.DeleteOptions) error {
	if p := options.Preconditions; p != nil && (p.UID != nil && *p.UID != e.GetUID() || p.ResourceVersion != nil && *p.ResourceVersion != e.GetResourceVersion()) {
		return conflict(kind, e, "the precondition does not match the object in record")
	}
	// A bound pod stays until its kubelet has stopped it.
	force := options.GracePeriodSeconds != nil && *options.GracePeriodSeconds == 0
	if pod, isPod := e.object.(*corev1.Pod); isPod && !force && pod.Spec.NodeName != "" && pod.Status.Phase != corev1.PodFailed {
		if pod.DeletionTimestamp == nil {
			edit(w, kind, pod, func(pod *corev1.Pod) { pod.DeletionTimestamp = new(w.timestamp()) })
		}
		return nil
	}
	w.remove(refOf(kind, e))
	if options.PropagationPolicy == nil || *options.PropagationPolicy != metav1.DeletePropagationOrphan {
		return nil
	}
	for _, kind := range w.storedKinds() {
		for _, dependent := range w.kinds[kind] {
			if ownedBy(dependent, e) {
				disown(w, kind, dependent.object, e)
			}
		}
	}
	return nil
}

func ownedBy(o, owner metav1.Object) bool {
	return slices.ContainsFunc(o.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == owner.GetUID() })
}

func disown(w *World, kind kube.Kind, o object, owner metav1.Object) {
	edit(w, kind, o, func(o object) {
		o.SetOwnerReferences(slices.DeleteFunc(o.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == owner.GetUID() }))
	})
}

// evict takes a budget's status as a test has set it.
func (w *World) evict(pod *entry) error {
	for _, budget := range all[policyv1.PodDisruptionBudget](w, budgets) {
		if budget.Namespace == pod.GetNamespace() && selects(budget.Spec.Selector, pod.GetLabels()) && budget.Status.DisruptionsAllowed == 0 {
			return apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
		}
	}
	return w.delete(kube.Pods, pod, metav1.DeleteOptions{})
}
