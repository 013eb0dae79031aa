package facts

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"

	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// readCluster makes a number of requests that depends only on how many pages the lists have.
func (w *World) readCluster(ctx context.Context, source Source) error {
	api := source.API
	var daemonSets []*appsv1.DaemonSet
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { w.Version, err = api.Version(groupCtx); return err })
	group.Go(func() error { return w.readAddress(groupCtx, api) })
	group.Go(func() error { return w.readWays(groupCtx, api) })
	group.Go(func() (err error) { daemonSets, err = w.readObjects(groupCtx, api); return err })
	if err := group.Wait(); err != nil {
		return err
	}
	labels := map[string]map[string]string{}
	for _, n := range w.Nodes {
		labels[n.Name] = n.Object.Labels
	}
	group, groupCtx = errgroup.WithContext(ctx)
	group.Go(func() error { return w.readPods(groupCtx, api) })
	group.Go(func() error { return w.readTokens(groupCtx, api) })
	group.Go(func() error { return w.readInstallers(groupCtx, source) })
	group.Go(func() (err error) {
		w.Replacement, err = replacement.Find(groupCtx, api, daemonSets, labels)
		return err
	})
	return group.Wait()
}

func (w *World) readAddress(ctx context.Context, api kube.Reader) error {
	root, err := api.Fetch(ctx, kube.ConfigMaps.In(kube.System, "kube-root-ca.crt"))
	if err != nil {
		return err
	}
	w.CA = []byte(kube.MustAs[corev1.ConfigMap](root).Data["ca.crt"])
	w.ID = fmt.Sprintf("%.8x", sha256.Sum256(slices.Concat(w.CA, []byte(root.Meta().UID))))
	info, err := api.Fetch(ctx, kube.ConfigMaps.In(metav1.NamespacePublic, "cluster-info"))
	if config, loadErr := clientcmd.Load([]byte(kube.MustAs[corev1.ConfigMap](info).Data["kubeconfig"])); loadErr == nil {
		for _, cluster := range config.Clusters {
			w.Address = cluster.Server
		}
	}
	return err
}

func (w *World) readNodes(ctx context.Context, api kube.Reader) error {
	return kube.Each(ctx, api, kube.Query{Kind: kube.Nodes}, func(n *corev1.Node) { w.Nodes = append(w.Nodes, NewNode(n)) })
}

// readObjects reads the proxy DaemonSets with their data, and all that we made. It returns every DaemonSet.
func (w *World) readObjects(ctx context.Context, api kube.Reader) ([]*appsv1.DaemonSet, error) {
	var all []*appsv1.DaemonSet
	// kubeadm's ConfigMap is a source of the proxy even when the DaemonSet is gone.
	data := []kube.Ref{kube.ConfigMaps.In(kube.System, "kube-proxy")}
	var damaged error
	err := kube.Each(ctx, api, kube.Query{Kind: kube.DaemonSets}, func(object *kube.Object) {
		ds := kube.MustAs[appsv1.DaemonSet](*object)
		ref := kube.DaemonSets.In(ds.Namespace, ds.Name)
		all = append(all, ds)
		pod := &ds.Spec.Template.Spec
		if !proxy.Runs(pod) {
			for _, mount := range layout.Mounts(ds.Namespace, pod) {
				w.Borrowed[mount] = ref.String()
			}
			return
		}
		if err := layout.CheckAnnotations(ds); err != nil {
			damaged = fmt.Errorf("%s: %w", ref, err)
			return
		}
		data = append(data, layout.Mounts(ds.Namespace, pod)...)
		if ds.DeletionTimestamp != nil {
			return
		}
		declared, paused := layout.Resume(object.Declared())
		w.Objects[ref] = declared
		w.Daemons[ref] = &Daemon{
			Daemon:  layout.Daemon{Ref: ref, Object: declared, DaemonSet: kube.MustAs[appsv1.DaemonSet](declared)},
			Created: ds.CreationTimestamp.Time, Paused: paused, Reconciler: installer.Reconciler(ds.ObjectMeta),
			Rolling: Rolling(ds),
		}
	})
	if err := errors.Join(err, damaged); err != nil {
		return nil, err
	}
	w.HasPolicies = true
	for _, kind := range slices.DeleteFunc(layout.ManagedKinds(), func(k kube.Kind) bool { return k == kube.DaemonSets }) {
		query := kube.Query{Kind: kind, Labels: layout.ManagedLabel}
		if kind.Group() == "" {
			query.Namespace = kube.System
		}
		err := kube.Each(ctx, api, query, func(object *kube.Object) {
			w.Objects[kind.In(query.Namespace, object.Meta().Name)] = object.Declared()
		})
		if apierrors.IsNotFound(err) {
			w.HasPolicies = false
		} else if err != nil {
			return nil, err
		}
	}
	for _, ref := range data {
		if w.Objects[ref] != nil {
			continue
		}
		object, err := api.Fetch(ctx, ref)
		if err != nil {
			return nil, err
		}
		if object != nil {
			w.Objects[ref] = object.Declared()
		}
	}
	for _, daemon := range w.Daemons {
		spec, err := daemon.Proxy(w.Objects)
		daemon.SpecErr = err
		if err == nil {
			daemon.SpecID = spec.ID()
			w.Specs[spec.ID()] = spec
		}
	}
	return all, nil
}

// Rolling reports whether the controller has pods of an earlier template to replace.
func Rolling(ds *appsv1.DaemonSet) bool {
	return ds.Spec.UpdateStrategy.Type == appsv1.RollingUpdateDaemonSetStrategyType && ds.Status.UpdatedNumberScheduled < ds.Status.CurrentNumberScheduled
}

// TrialPodPrefix starts the name of a pod with which a run tries an image, or probes a drained node.
const TrialPodPrefix = "kpmigrate-trial-"

func (w *World) readPods(ctx context.Context, api kube.Reader) error {
	nodes := map[string]*Node{}
	for _, n := range w.Nodes {
		nodes[n.Name] = n
	}
	triedMirror := false
	namespaces := map[string]bool{kube.System: true}
	for ref := range w.Daemons {
		namespaces[ref.Namespace] = true
	}
	for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
		err := kube.Each(ctx, api, kube.Query{Kind: kube.Pods, Namespace: namespace}, func(pod *corev1.Pod) {
			w.noteImages(&pod.Spec)
			if n := nodes[pod.Spec.NodeName]; n != nil && strings.HasPrefix(pod.Name, TrialPodPrefix) {
				n.HasTrialPod = true
			} else if n != nil && (proxy.Runs(&pod.Spec) || proxy.RunsOnWindows(&pod.Spec)) {
				summary := Summarise(pod)
				n.Pods = append(n.Pods, summary)
				if summary.Mirror && !n.ControlPlane && !triedMirror {
					triedMirror = true
					w.mirroredServer = proxy.StaticAPIServer(kube.Encode(pod).With("v1", "apiVersion").With("Pod", "kind"), nil)
				}
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Summarise keeps what matters of a kube-proxy pod.
func Summarise(pod *corev1.Pod) Pod {
	summary := Pod{
		Ref: kube.Pods.In(pod.Namespace, pod.Name), Looping: health.RestartLoop(pod, time.Now()),
		Mirror:  pod.Annotations[corev1.MirrorPodAnnotationKey] != "",
		Leaving: pod.DeletionTimestamp != nil,
		Image:   pod.Spec.Containers[0].Image,
		Mounts:  layout.Mounts(pod.Namespace, &pod.Spec), PullSecrets: pod.Spec.ImagePullSecrets,
		Ready: kube.PodIsReady(pod),
	}
	for _, container := range pod.Spec.Containers {
		if proxy.Runs(&corev1.PodSpec{Containers: []corev1.Container{container}}) {
			summary.Container, summary.Image = container.Name, container.Image
		}
	}
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "DaemonSet" {
		summary.Owner = owner.Name
	}
	if pod.Status.Phase == corev1.PodFailed {
		summary.Trouble = fmt.Sprintf("%s: %s", pod.Status.Reason, pod.Status.Message)
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting, ended := status.State.Waiting, status.State.Terminated
		if waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing" {
			summary.Trouble = fmt.Sprintf("container %s: %s: %s", status.Name, waiting.Reason, waiting.Message)
			summary.Exited = ptr.Deref(status.LastTerminationState.Terminated, corev1.ContainerStateTerminated{}).ContainerID
		} else if ended != nil && ended.ExitCode != 0 {
			summary.Trouble = fmt.Sprintf("container %s exited with status %d", status.Name, ended.ExitCode)
			summary.Exited = status.ContainerID
		}
	}
	return summary
}
