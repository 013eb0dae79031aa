//go:build linux

package fleet

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// watch keeps a copy of all objects of a resource, and calls changed for each change.
func watch[T runtime.Object](f *Fleet, client cache.Getter, resource string, example T, changed func(object T, deleted bool)) cache.Store {
	store, controller := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything()),
		ObjectType:    example,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { changed(object.(T), false) },
			UpdateFunc: func(_, object any) { changed(object.(T), false) },
			DeleteFunc: func(object any) {
				if missed, is := object.(cache.DeletedFinalStateUnknown); is {
					object = missed.Obj
				}
				changed(object.(T), true)
			},
		},
	})
	f.running.Go(func() { controller.Run(f.life.Done()) })
	cache.WaitForCacheSync(f.life.Done(), controller.HasSynced)
	return store
}

func (f *Fleet) startControllers(context.Context) error {
	core, stale := f.client.CoreV1().RESTClient(), make(chan struct{}, 1)
	f.configMaps = watch(f, core, "configmaps", &corev1.ConfigMap{}, func(*corev1.ConfigMap, bool) {})
	f.daemonSets = watch(f, f.client.AppsV1().RESTClient(), "daemonsets", &appsv1.DaemonSet{}, func(*appsv1.DaemonSet, bool) { signal(stale) })
	f.pods = watch(f, core, "pods", &corev1.Pod{}, func(pod *corev1.Pod, deleted bool) {
		f.countShellPod(pod, deleted)
		if h := f.byName[pod.Spec.NodeName]; h != nil {
			h.learn(pod, deleted)
			signal(stale)
		}
	})
	watch(f, core, "nodes", &corev1.Node{}, func(node *corev1.Node, _ bool) {
		if h := f.byName[node.Name]; h != nil {
			h.known.Lock()
			h.node = node
			h.known.Unlock()
			signal(h.wake)
		}
	})
	watch(f, core, "secrets", &corev1.Secret{}, func(secret *corev1.Secret, deleted bool) {
		if secret.Type == corev1.SecretTypeServiceAccountToken && !deleted && secret.Data == nil {
			f.running.Go(func() { f.failed(f.issueToken(secret.DeepCopy())) })
		}
	})
	f.running.Go(func() { f.runDaemonSets(stale) })
	for _, h := range f.hosts {
		f.running.Go(h.live)
	}
	return f.life.Err()
}

// signal wakes whoever waits on a channel with room for one.
func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

// issueToken gives a Secret the name of its account for a token, which the played kubelets accept.
func (f *Fleet) issueToken(secret *corev1.Secret) error {
	secret.Data = map[string][]byte{corev1.ServiceAccountTokenKey: []byte(secret.Annotations[corev1.ServiceAccountNameKey])}
	_, err := f.client.CoreV1().Secrets(secret.Namespace).Update(f.life, secret, metav1.UpdateOptions{})
	return err
}
