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
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// settings is what a plugin's configuration means for one agent.
type settings struct {
	off           string    // the setting to change, when it does not serve Services
	changed       time.Time // an agent that started earlier may not have seen that setting
	opaque        bool      // it also has sources of settings that we do not read
	server        string    // its address for the API; empty for the default
	serverChanged time.Time

	answersHealthPort bool
	deletesChains     bool
	cleanUpChanged    time.Time

	question  *hostscript.AgentQuestion
	namesMode bool // its endpoint tells whether it serves

	// For switching it. Only a template has controls.
	controls                []Control
	lasting                 string
	operated                bool // an operator restarts its pods
	obstacle, forcedCleanUp string
}

// loader reads a plugin's own objects once, and returns the function that applies them to each agent.
type loader func(ctx context.Context, api kube.Reader, namespace string) (func(agent) settings, error)

type plugin struct {
	name, program                    string
	load                             loader
	reads                            []kube.Kind                              // its own kinds of object
	hear                             func(settings, *hostscript.Agent) answer // whether it serves; for a plugin with a question
	needsRestart, restartsItself     bool
	usesIPVS, refusesIPVS            bool
	serverSetting, healthPortSetting string
	costs                            Costs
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
		if items, err := kube.List[T](ctx, api, kube.Query{Kind: kind, Namespace: namespace}); !apierrors.IsNotFound(err) {
			return items, kind, err
		}
	}
	return nil, "", nil
}
