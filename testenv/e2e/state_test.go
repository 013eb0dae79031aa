package e2e

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

const system = metav1.NamespaceSystem

// objectKey names an API object.
type objectKey struct {
	resource        schema.GroupVersionResource
	namespace, name string
}

func (k objectKey) String() string { return k.resource.Resource + "/" + k.namespace + "/" + k.name }

// isRecord reports whether the object is part of the record of runs, which a rollback adds to.
func (k objectKey) isRecord() bool {
	return strings.HasPrefix(k.name, "kpmigrate") && slices.Contains([]string{"configmaps", "secrets", "leases"}, k.resource.Resource)
}

func (l *lab) dynamic() dynamic.Interface {
	client, err := dynamic.NewForConfig(l.RESTConfig())
	l.must(err)
	return client
}

// objects reads every kind of object that a run has reason to write, but pods.
func (l *lab) objects() map[objectKey]*unstructured.Unstructured {
	l.t.Helper()
	client, objects := l.dynamic(), map[objectKey]*unstructured.Unstructured{}
	for group, resources := range map[string][]string{
		"":                             {"nodes", "configmaps", "secrets", "serviceaccounts"},
		"apps":                         {"daemonsets"},
		"rbac.authorization.k8s.io":    {"roles", "rolebindings", "clusterroles", "clusterrolebindings"},
		"admissionregistration.k8s.io": {"validatingadmissionpolicies", "validatingadmissionpolicybindings"},
		"coordination.k8s.io":          {"leases"},
	} {
		for _, name := range resources {
			resource := schema.GroupVersionResource{Group: group, Version: "v1", Resource: name}
			list, err := client.Resource(resource).List(l.ctx, metav1.ListOptions{})
			if apierrors.IsNotFound(err) { // policies, before 1.30
				continue
			}
			l.must(err)
			for _, object := range list.Items {
				// The cluster writes leases by itself.
				if name != "leases" || strings.HasPrefix(object.GetName(), "kpmigrate") {
					objects[objectKey{resource, object.GetNamespace(), object.GetName()}] = &object
				}
			}
		}
	}
	return objects
}

// declared is an object without what the server adds to it.
func declared(object *unstructured.Unstructured) *unstructured.Unstructured {
	object = object.DeepCopy()
	delete(object.Object, "status")
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "deprecated.daemonset.template.generation")
	if object.GetKind() == "Node" { // they follow its health
		unstructured.RemoveNestedField(object.Object, "spec", "taints")
	}
	return object
}

func (l *lab) text(object *unstructured.Unstructured) string {
	text, err := yaml.Marshal(declared(object).Object)
	l.must(err)
	return string(text)
}

// snapshot describes objects and files, by name.
type snapshot map[string]string

func (l *lab) addFiles(s snapshot) {
	l.t.Helper()
	for _, node := range l.Nodes() {
		files, err := l.Files(node)
		l.must(err)
		for _, file := range files {
			// The manifest directory stays on purpose, and an overlay keeps a copy of each directory that was written in.
			if !file.Mode.IsDir() || strings.Contains(file.Path, "kpmigrate") {
				s[node+":"+file.Path] = fmt.Sprint(file.Mode, " ", file.Hash)
			}
		}
	}
}

// contents is what a rollback must restore.
func (l *lab) contents() snapshot {
	l.t.Helper()
	s := snapshot{}
	for key, object := range l.objects() {
		if !key.isRecord() {
			s[key.String()] = l.text(object)
		}
	}
	l.addFiles(s)
	return s
}

// versions changes with any write, even one of the same content.
func (l *lab) versions() snapshot {
	l.t.Helper()
	s := snapshot{}
	for key, object := range l.objects() {
		s[key.String()] = object.GetResourceVersion()
		if _, hasStatus := object.Object["status"]; hasStatus { // which controllers write when they please
			s[key.String()] = fmt.Sprint(object.GetUID(), " ", object.GetGeneration(), "\n", l.text(object))
		}
	}
	l.addFiles(s)
	for node, processes := range l.proxies() {
		s[node+" processes"] = fmt.Sprint(processes)
		s[node+" inodes"] = l.sh(node, `find /etc/kubernetes /var/lib/kpmigrate /run/kpmigrate -printf '%p %i %C@\n' 2>/dev/null | sort`)
	}
	return s
}

func (l *lab) assertSame(before, after snapshot) {
	l.t.Helper()
	names := maps.Clone(before)
	maps.Copy(names, after)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		assert.Equal(l.t, before[name], after[name], name)
	}
}

// storesNothing fails the test if act writes to the API or to a host, or restarts a proxy.
func (l *lab) storesNothing(act func()) {
	l.t.Helper()
	before := l.versions()
	act()
	l.assertSame(before, l.versions())
}

// isSettled checks that a run has nothing left to do.
func (l *lab) isSettled(args ...string) {
	l.t.Helper()
	l.storesNothing(func() { l.succeeds("run", args...).says("changed: 0") })
}

// rollsBackTo runs rollback, and compares the outcome with the start.
func (l *lab) rollsBackTo(start snapshot, args ...string) {
	l.t.Helper()
	l.succeeds("rollback", args...)
	l.assertSame(start, l.contents())
}

// restore makes the cluster what it was, whatever a test did to its proxies, and without kpmigrate's help.
func (l *lab) restore(start map[objectKey]*unstructured.Unstructured) {
	l.t.Helper()
	l.must(l.SetKopsWriter(false))
	for _, node := range l.Nodes() {
		l.sh(node, `umount /etc/kubernetes/manifests/kpmigrate-standby-* 2>/dev/null || :; rm -f /etc/kubernetes/manifests/.kpmigrate-standby`)
		l.sh(node, `rm -rf /run/kpmigrate /var/lib/kpmigrate /var/lib/kube-proxy/* /etc/kubernetes/manifests/*kube-proxy* /etc/kubernetes/manifests/*kpmigrate*`)
		l.sh(node, "conntrack -D -p tcp --state SYN_SENT || :") // what failed connections left would fail later ones
	}
	client, now := l.dynamic(), l.objects()
	for key := range now {
		if start[key] == nil {
			if err := client.Resource(key.resource).Namespace(key.namespace).Delete(l.ctx, key.name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
				l.must(err)
			}
		}
	}
	// DaemonSets go last, since their pods need the rest.
	for _, daemonSets := range []bool{false, true} {
		for key, object := range start {
			var err error
			switch api := client.Resource(key.resource).Namespace(key.namespace); {
			case daemonSets != (key.resource.Resource == "daemonsets"):
			case now[key] == nil:
				_, err = api.Create(l.ctx, declared(object), metav1.CreateOptions{})
			case l.text(object) == l.text(now[key]):
			case key.resource.Resource == "nodes":
				l.kubectl("patch", "node", key.name, "-p", `{"metadata": {"labels": {"kpmigrate.io/proxy": null},
					"annotations": {"kpmigrate.io/cordoned": null}}, "spec": {"unschedulable": null}}`)
			default:
				wanted := declared(object)
				if key.resource.Resource == "leases" { // the one kind here that refuses a write without a version
					wanted.SetResourceVersion(now[key].GetResourceVersion())
				}
				_, err = api.Update(l.ctx, wanted, metav1.UpdateOptions{})
			}
			l.must(err)
		}
	}
	// With the record gone, the next test would make the very same static pod, and the kubelet would back off from it.
	l.patchDaemonSet(fmt.Sprintf(`{"containers": [{"name": "kube-proxy", "env": [{"name": "RESTORED", "value": %q}]}]}`, rand.Text()))
	l.must(l.AwaitServices(l.ctx))
}

// patchDaemonSet patches the pod of kubeadm's DaemonSet, and restarts it on all nodes at once.
func (l *lab) patchDaemonSet(podSpec string) {
	l.t.Helper()
	l.kubectl("-n", system, "patch", "daemonset/kube-proxy", "-p", `{"spec": {"template": {"spec": `+podSpec+`}}}`)
	l.kubectl("-n", system, "delete", "pods", "-l", "k8s-app=kube-proxy", "--wait=false")
	l.kubectl("-n", system, "rollout", "status", "daemonset/kube-proxy", "--timeout", patience.String())
	l.awaitForms(l.all(daemonSet))
}

func (l *lab) proxies() map[string][]cluster.Process {
	l.t.Helper()
	proxies := map[string][]cluster.Process{}
	for _, node := range l.Nodes() {
		var err error
		proxies[node], err = l.Proxies(l.ctx, node)
		l.must(err)
	}
	return proxies
}
