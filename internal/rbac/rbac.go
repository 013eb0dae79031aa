// Package rbac is the one table of what the tool may need from the API. The preflight checks it, and
// `kpmigrate rbac` prints it.
package rbac

import (
	"context"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/parallel"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/apiservers"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Rule is a permission that steps which write a kind need.
type Rule struct {
	For       kube.Kind
	Namespace string // empty for the whole cluster
	rbacv1.PolicyRule
}

func rule(kind kube.Kind, namespace, verbs string) Rule {
	return Rule{kind, namespace, rbacv1.PolicyRule{APIGroups: []string{kind.Group()}, Resources: []string{kind.Resource()}, Verbs: strings.Fields(verbs)}}
}

func (r Rule) on(resource string, names ...string) Rule {
	r.Resources, r.ResourceNames = []string{resource}, names
	return r
}

// Uninstall stands for a kind that only uninstall writes.
const Uninstall kube.Kind = "uninstall"

// Reads is what status and plan need.
func Reads() []Rule {
	rules := []Rule{rule(kube.Events, kube.System, "list"), rule(kube.Pods, kube.System, "get").on("pods/log"), rule(kube.Pods, kube.System, "get").on("pods/proxy")}
	for _, kind := range []kube.Kind{kube.Secrets, kube.ServiceAccounts, kube.Revisions, kube.Leases} {
		rules = append(rules, rule(kind, kube.System, "get list"))
	}
	kinds := slices.Concat(
		[]kube.Kind{kube.Nodes, kube.Pods, kube.ConfigMaps, kube.DaemonSets, kube.ClusterRoleBindings, kube.Policies, kube.PolicyBindings},
		replacement.Reads(), ways.Reads(), apiservers.Reads())
	slices.Sort(kinds)
	for _, kind := range slices.Compact(kinds) {
		if kind != kube.Leases {
			rules = append(rules, rule(kind, "", "get list"))
		}
	}
	return rules
}

// Writes is what run, rollback and uninstall may need besides.
func Writes() []Rule {
	rules := []Rule{
		rule(kube.Leases, kube.System, "create update"),
		{Uninstall, kube.System, rule(kube.Leases, kube.System, "delete").PolicyRule},
		rule(kube.Events, metav1.NamespaceDefault, "create list delete"), // no step writes these, so a run can do without
		rule(kube.ConfigMaps, kube.System, "create update patch delete"),
		rule(kube.Secrets, kube.System, "create update delete"),
		rule(kube.ServiceAccounts, kube.System, "create delete"),
		rule(kube.DaemonSets, kube.System, "create update delete"),
		rule(kube.Revisions, kube.System, "delete"),
		rule(kube.Pods, kube.System, "create patch delete"),
		rule(kube.Services, kube.System, "create delete"), // one that exists for an instant, to make the data planes sync
		rule(kube.Evictions, "", "create").on("pods/eviction"),
		rule(kube.Nodes, "", "patch"),
		rule(kube.ClusterRoleBindings, "", "create delete"),
		rule(kube.ClusterRoleBindings, "", "bind").on("clusterroles", "system:node-proxier"),
		rule(kube.Policies, "", "create"),
		rule(kube.Policies, "", "update delete").on(kube.Policies.Resource(), layout.PolicyName),
		rule(kube.PolicyBindings, "", "create"),
		rule(kube.PolicyBindings, "", "update delete").on(kube.PolicyBindings.Resource(), layout.PolicyName),
	}
	for _, write := range replacement.Writes() {
		rules = append(rules, Rule{write.For, "", rule(write.Kind, "", write.Verbs).on(write.Kind.Resource(), write.Names...).PolicyRule})
	}
	return rules
}

// ViaPods is what --via-pods needs besides. WebSocket clients exec with get.
func ViaPods() []Rule {
	return []Rule{
		rule(kube.Pods, kube.System, "create delete"),
		rule(kube.Pods, kube.System, "get create").on("pods/exec"),
		rule(kube.Quotas, kube.System, "list"),
	}
}

// Roles puts rules into a ClusterRole, and a Role in kube-system. Those for other namespaces go into the ClusterRole, so
// that two bindings will do.
func Roles(name string, rules []Rule) []rbacv1.Role {
	role := func(kind, namespace string) rbacv1.Role {
		return rbacv1.Role{
			TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind},
			ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: namespace},
		}
	}
	cluster, system := role("ClusterRole", ""), role("Role", kube.System)
	for _, rule := range rules {
		if rule.Namespace == kube.System {
			system.Rules = append(system.Rules, rule.PolicyRule)
		} else {
			cluster.Rules = append(cluster.Rules, rule.PolicyRule)
		}
	}
	return []rbacv1.Role{cluster, system}
}

// Missing returns the permissions that we lack to write the kinds, the record and the lock.
func Missing(ctx context.Context, api kube.Reader, kinds []kube.Kind) ([]string, error) {
	kinds = append(kinds, kube.Leases, kube.ConfigMaps, kube.Secrets)
	var questions []authorizationv1.ResourceAttributes
	for _, rule := range Writes() {
		resource, subresource, _ := strings.Cut(rule.Resources[0], "/")
		for _, verb := range rule.Verbs {
			if slices.Contains(kinds, rule.For) {
				questions = append(questions, authorizationv1.ResourceAttributes{
					Verb: verb, Group: rule.APIGroups[0], Resource: resource, Subresource: subresource,
					Namespace: rule.Namespace, Name: strings.Join(rule.ResourceNames, ""),
				})
			}
		}
	}
	missing, err := parallel.Map(len(questions), questions, func(question authorizationv1.ResourceAttributes) (string, error) {
		allowed, err := api.Allowed(ctx, question)
		if allowed {
			return "", err
		}
		return strings.TrimSuffix(fmt.Sprintf("%s %s/%s", question.Verb, question.Resource, question.Subresource), "/"), err
	})
	return slices.DeleteFunc(missing, func(text string) bool { return text == "" }), err
}
