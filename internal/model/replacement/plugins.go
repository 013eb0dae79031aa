package replacement

import (
	"context"
	"path"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// settings is what a plugin's configuration means for one agent.
type settings struct {
	off     string    // the setting to change, when it does not serve Services
	changed time.Time // an agent that started earlier may not have seen that setting
	opaque  bool      // it also has sources of settings that we do not read

	server        string // its address for the API; empty for the default
	serverChanged time.Time

	behaviour
	optionsChanged    time.Time // only for a plugin that does not say which options it has read
	answersHealthPort bool

	deletesChains  bool // those of kube-proxy
	cleanUpChanged time.Time
	forcedCleanUp  string // the setting that keeps the clean-up on, if it outranks our control

	question  *hostscript.AgentQuestion
	namesMode bool // its endpoint tells whether it serves

	operated bool   // an operator restarts its pods
	obstacle string // why our controls would not switch it on

	// Only a DaemonSet's template has the rest.
	controls    []Control
	moveOptions Options
	lasting     string
	parksProxy  string
}

// loader reads a plugin's own objects once, and returns the function that applies them to each agent.
type loader func(ctx context.Context, api kube.Reader, namespace string) (func(agent) settings, error)

// plugin describes one product.
type plugin struct {
	name    dataplane.Name
	program string // its agent's
	load    loader
	reads   []kube.Kind // its own kinds of object

	// hear tells whether an agent says that it serves. It is nil for a plugin that we cannot ask.
	hear  func(settings, *hostscript.Agent) answer
	plane func(behaviour, []DNSCache) dataplane.Plane
	// keep returns the options that avert a loss. It is nil for a plugin that we cannot switch.
	keep func(behaviour, dataplane.Effect) Options

	needsRestart          bool // it reads its settings only when its pod starts
	restartsItself        bool // inside its pod, when they change
	triesHealthChecksOnce bool // it never returns to a healthCheckNodePort that it found taken
	usesIPVS              bool
	refusesIPVS           bool
	serverSetting         string // how to give it the API's own address
	costs                 Costs
}

// plugins has an entry for each file that describes one.
func plugins() []plugin {
	return []plugin{ciliumPlugin(), calicoPlugin(), kubeRouterPlugin(), antreaPlugin()}
}

// agentOf goes by the container, since distributions rename the DaemonSet.
func (p plugin) agentOf(pod *corev1.PodSpec) *corev1.Container {
	at := slices.IndexFunc(pod.Containers, func(c corev1.Container) bool {
		return c.Name == p.program || len(c.Command) > 0 && path.Base(c.Command[0]) == p.program
	})
	if at < 0 {
		return nil
	}
	return &pod.Containers[at]
}

func (p plugin) runsIn(set *appsv1.DaemonSet) bool {
	pod := &set.Spec.Template.Spec
	windows := pod.NodeSelector[corev1.LabelOSStable] == string(corev1.Windows) || pod.OS != nil && pod.OS.Name == corev1.Windows
	return p.agentOf(pod) != nil && !windows && set.DeletionTimestamp == nil
}

// fromPod is the loader of a plugin that has no objects of its own.
func fromPod(interpret func(agent) settings) loader {
	return func(context.Context, kube.Reader, string) (func(agent) settings, error) { return interpret, nil }
}

// listServed lists the first of the kinds that the cluster serves, if any, and says which.
func listServed[T any](ctx context.Context, api kube.Reader, namespace string, kinds ...kube.Kind) ([]*T, kube.Kind, error) {
	for _, kind := range kinds {
		items, err := kube.List[T](ctx, api, kube.Query{Kind: kind, Namespace: namespace})
		if !apierrors.IsNotFound(err) {
			return items, kind, err
		}
	}
	return nil, "", nil
}
