package layout

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// PolicyName is the name of the admission policy and of its binding.
const PolicyName = "kpmigrate"

// PolicyMessage is in every refusal by the policy.
const PolicyMessage = "kpmigrate has retired this kube-proxy DaemonSet"

const refusesAnnotation = "kpmigrate.io/refuses"

// Policy names our admission policy.
func Policy() kube.Ref { return kube.Policies.In("", PolicyName) }

// PolicyBinding names the binding that makes the policy act.
func PolicyBinding() kube.Ref { return kube.PolicyBindings.In("", PolicyName) }

// Default names our DaemonSet for unlabelled nodes.
func Default() kube.Ref { return kube.DaemonSets.In(kube.System, DefaultName) }

// Pool names the DaemonSet of a slot.
func Pool(slot string) kube.Ref { return kube.DaemonSets.In(kube.System, slot) }

// PoolName is the name of the pool for a spec.
func PoolName(spec string) string { return "kube-proxy-" + spec }

// InstallerConfig names kubeadm's ConfigMap, from which it makes the proxy again.
func InstallerConfig() kube.Ref { return kube.ConfigMaps.In(kube.System, InstallerName) }

// Ours reports whether we made an object.
func Ours(object kube.Object) bool { return object.Meta().Labels[ManagedLabel] == ManagedValue }

// ManagedKinds are the kinds of shared object that we make, in an order in which they can be created.
func ManagedKinds() []kube.Kind {
	return []kube.Kind{kube.ServiceAccounts, kube.ClusterRoleBindings, kube.ConfigMaps, kube.Secrets, kube.DaemonSets, kube.Policies, kube.PolicyBindings}
}

func managed(ref kube.Ref) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name, Labels: map[string]string{
		ManagedLabel: ManagedValue, "app.kubernetes.io/managed-by": "kpmigrate",
	}}
}

// Account names the service account and binding of our static proxies, and of those that were derived from static pods.
func Account() (account, binding kube.Ref) {
	return kube.ServiceAccounts.In(kube.System, proxy.ServiceAccount), kube.ClusterRoleBindings.In("", proxy.ServiceAccount)
}

// NewAccount renders them.
func NewAccount() map[kube.Ref]kube.Object {
	account, binding := Account()
	objects := map[kube.Ref]kube.Object{}
	objects[account] = kube.Encode(corev1.ServiceAccount{ObjectMeta: managed(account)}).Declared()
	objects[binding] = kube.Encode(rbacv1.ClusterRoleBinding{
		ObjectMeta: managed(binding),
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "system:node-proxier"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: account.Namespace, Name: account.Name}},
	}).Declared()
	return objects
}

// TokenLabel marks the Secret of a node's token. As an annotation it names the node, which may be too long for a label.
// These Secrets are not among a layout's objects, so that no journal holds one.
const TokenLabel = "kpmigrate.io/token-for"

// NewToken renders a Secret into which the controller manager puts a token of our account.
func NewToken(name, node string) kube.Object {
	return kube.Encode(corev1.Secret{Type: corev1.SecretTypeServiceAccountToken, ObjectMeta: metav1.ObjectMeta{
		Name: name, Labels: map[string]string{TokenLabel: "node"},
		Annotations: map[string]string{TokenLabel: node, corev1.ServiceAccountNameKey: proxy.ServiceAccount},
	}})
}

// NewDaemon renders a DaemonSet of ours with all that it needs. It runs on the nodes whose slot is its name, or, as
// the default, on the unlabelled ones among those that placement selects.
func NewDaemon(name string, spec proxy.Spec, placement *corev1.PodSpec) (map[kube.Ref]kube.Object, error) {
	parts, err := spec.Objects()
	if err != nil {
		return nil, err
	}
	objects := map[kube.Ref]kube.Object{}
	for name, files := range parts.ConfigMaps {
		ref := kube.ConfigMaps.In(kube.System, name)
		configMap := corev1.ConfigMap{ObjectMeta: managed(ref), Data: map[string]string{}, BinaryData: map[string][]byte{}}
		for key, data := range files {
			if utf8.Valid(data) {
				configMap.Data[key] = string(data)
			} else {
				configMap.BinaryData[key] = data
			}
		}
		objects[ref] = kube.Encode(configMap).Declared()
	}
	for name, files := range parts.Secrets {
		ref := kube.Secrets.In(kube.System, name)
		objects[ref] = kube.Encode(corev1.Secret{ObjectMeta: managed(ref), Data: files}).Declared()
	}
	if spec.ServiceAccount() == proxy.ServiceAccount {
		maps.Copy(objects, NewAccount())
	}

	ref := kube.DaemonSets.In(kube.System, name)
	ds := kube.Encode(appsv1.DaemonSet{ObjectMeta: managed(ref), Spec: appsv1.DaemonSetSpec{
		Selector:       &metav1.LabelSelector{MatchLabels: map[string]string{OwnerLabel: name}},
		UpdateStrategy: appsv1.DaemonSetUpdateStrategy{Type: appsv1.RollingUpdateDaemonSetStrategyType},
	}}).With(kube.Object(parts.Template).With(name, "metadata", "labels", OwnerLabel), "spec", "template")
	if name != DefaultName {
		objects[ref] = WithoutJoiners(ds).Declared()
		return objects, nil
	}
	selector := map[string]string{corev1.LabelOSStable: "linux"}
	if placement != nil {
		maps.Copy(selector, placement.NodeSelector)
	}
	if placement != nil && placement.Affinity != nil && placement.Affinity.NodeAffinity != nil {
		ds = ds.With(placement.Affinity.NodeAffinity, "spec", "template", "spec", "affinity", "nodeAffinity")
	}
	objects[ref] = Gate(ds).With(selector, "spec", "template", "spec", "nodeSelector").Declared()
	return objects, nil
}

// NewPolicy refuses the pods of the named DaemonSets. The DaemonSets themselves are admitted, so an upgrade that
// re-creates one succeeds and starts nothing.
func NewPolicy(daemonSets []string) map[kube.Ref]kube.Object {
	names := slices.Compact(slices.Sorted(slices.Values(daemonSets)))
	policy := admissionv1.ValidatingAdmissionPolicy{ObjectMeta: managed(Policy()), Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: kube.System}},
			ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}}},
		},
		Validations: []admissionv1.Validation{{
			Expression: fmt.Sprintf("!has(object.metadata.ownerReferences) || "+
				"!object.metadata.ownerReferences.exists(o, o.kind == 'DaemonSet' && o.name in %s)", kube.Encode(names)),
			Message: PolicyMessage + "; see `kpmigrate status`",
		}},
	}}
	policy.Annotations = map[string]string{refusesAnnotation: strings.Join(names, ",")}
	binding := admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: managed(PolicyBinding()), Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: PolicyName, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}}
	return map[kube.Ref]kube.Object{Policy(): kube.Encode(policy).Declared(), PolicyBinding(): kube.Encode(binding).Declared()}
}

// Refused lists the DaemonSets whose pods the policy among the objects refuses.
func Refused(objects map[kube.Ref]kube.Object) []string {
	if objects[Policy()] == nil || objects[PolicyBinding()] == nil {
		return nil
	}
	return strings.Split(objects[Policy()].Meta().Annotations[refusesAnnotation], ",")
}

// The files that we keep beside a static proxy's own.
const (
	// SpecFile lets a later run recover the spec exactly.
	SpecFile = "spec.json"
	// ManifestCopy tells our manifest from one that was edited since.
	ManifestCopy = "manifest.yaml"
)

// SpecDir is where a static proxy's files are.
func SpecDir(id string) string { return path.Join(path.Dir(proxy.CredentialDir), "proxy", id) }
