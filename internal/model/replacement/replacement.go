// Package replacement recognises the network plugins that can do kube-proxy's job, judges whether they do, and knows
// the settings that switch them.
package replacement

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kpmigrate/kpmigrate/internal/base/memo"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Replacement is an installed plugin, switched on or not.
type Replacement struct {
	Name               string
	On                 bool // it is switched on for some node, or for the pods to come
	AnswersHealthPort  bool // port 10256
	OwnsVirtualServers bool // the IPVS virtual servers of Services are its own
	RefusesIPVS        bool // it cannot take over straight from IPVS mode (calico#8530)
	FightsProxy        bool // it deletes the chains of a proxy
	Costs
	// ParksProxy names the setting, if it is on, by which the plugin's operator keeps kube-proxy off every node.
	ParksProxy string
	// Restarts has a place for each agent that may be restarting at once. All the steps of a run share it.
	Restarts *semaphore.Weighted

	plugin     plugin
	daemonSets []*appsv1.DaemonSet
	service    *corev1.Service // kubernetes
	nodes      map[string]verdict
	templates  []verdict
	planes     *memo.Map[dataplane.Plane]
}

// Costs says what happens to connections.
type Costs struct {
	Removal             string // when kube-proxy goes beside a plugin that already serves
	Enabling, Disabling string
}

// Reads lists the kinds that this package gets or lists.
func Reads() []kube.Kind {
	kinds := []kube.Kind{kube.Nodes, kube.Pods, kube.Services, kube.ConfigMaps}
	for _, p := range plugins() {
		kinds = append(kinds, p.reads...)
	}
	return kinds
}

// Find looks among the DaemonSets of all namespaces; nodes maps each node's name to its labels. It returns nil when no
// replacement is installed, and of several the one that serves the most nodes.
func Find(ctx context.Context, api kube.Reader, daemonSets []*appsv1.DaemonSet, nodes map[string]map[string]string) (*Replacement, error) {
	var best *Replacement
	for _, p := range plugins() {
		r := &Replacement{Name: string(p.name), RefusesIPVS: p.refusesIPVS, Costs: p.costs, plugin: p}
		for _, set := range daemonSets {
			if p.runsIn(set) {
				r.daemonSets = append(r.daemonSets, set)
			}
		}
		if len(r.daemonSets) == 0 {
			continue
		}
		if err := r.survey(ctx, api, nodes); err != nil {
			return nil, fmt.Errorf("check %s: %w", p.name, err)
		}
		if best == nil || r.outranks(best) {
			best = r
		}
	}
	return best, nil
}

// outranks prefers the plugin that serves more nodes, and then one that is switched on.
func (r *Replacement) outranks(other *Replacement) bool {
	if r.serving() != other.serving() {
		return r.serving() > other.serving()
	}
	return r.On && !other.On
}

func (r *Replacement) serving() (nodes int) {
	for node := range r.nodes {
		if r.NotReady(node) == "" {
			nodes++
		}
	}
	return nodes
}

// survey judges the pods that run, and those that the DaemonSets would start next.
func (r *Replacement) survey(ctx context.Context, api kube.Reader, nodes map[string]map[string]string) (err error) {
	r.service, err = kube.Get[corev1.Service](ctx, api, kube.Services.In("default", "kubernetes"))
	if err != nil {
		return err
	}
	r.nodes, r.templates, err = r.judge(ctx, api, nodes, "")
	if err != nil {
		return err
	}
	everyAgent := slices.AppendSeq(slices.Clone(r.templates), maps.Values(r.nodes))
	switchedOn := slices.DeleteFunc(everyAgent, func(v verdict) bool { return v.off != "" })
	r.Restarts = semaphore.NewWeighted(int64(r.maxUnavailable()))
	r.planes = new(memo.Map[dataplane.Plane])
	r.On = len(switchedOn) > 0
	r.ParksProxy = r.templates[0].parksProxy
	r.OwnsVirtualServers = r.On && r.plugin.usesIPVS
	r.FightsProxy = slices.ContainsFunc(switchedOn, func(v verdict) bool { return v.deletesChains })
	if !r.On {
		switchedOn = r.templates // what would hold once it is switched on
	}
	r.AnswersHealthPort = !slices.ContainsFunc(switchedOn, func(v verdict) bool { return !v.answersHealthPort })
	return nil
}

// maxUnavailable is how many agents may restart at once, by their DaemonSet's own update strategy.
func (r *Replacement) maxUnavailable() int {
	var limits []int
	for _, set := range r.daemonSets {
		limit := 1
		if rolling := set.Spec.UpdateStrategy.RollingUpdate; rolling != nil && rolling.MaxUnavailable != nil {
			// The controller rounds a percentage up. The API has validated it.
			limit, _ = intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, int(set.Status.DesiredNumberScheduled), true)
		}
		limits = append(limits, limit)
	}
	return max(1, slices.Min(limits))
}

// TriesHealthChecksOnce reports whether an agent must restart to take a healthCheckNodePort that kube-proxy has held.
func (r *Replacement) TriesHealthChecksOnce() bool { return r.plugin.triesHealthChecksOnce }

// Pod names the agent's pod on a node. Its name is empty where there is none.
func (r *Replacement) Pod(node string) kube.Ref { return r.nodes[node].pod }

// PodUID is that pod's.
func (r *Replacement) PodUID(node string) types.UID { return r.nodes[node].uid }

// RestartsItself reports whether the agents follow their settings without being told.
func (r *Replacement) RestartsItself() bool { return r.plugin.restartsItself }

// viaClusterIP also holds for a container that is older than its address, since variables are read at the start.
func (r *Replacement) viaClusterIP(v verdict) bool {
	return isService(v.server, r.service) || v.pod.Name != "" && v.started.Before(v.serverChanged)
}

// TemplateViaClusterIP reports whether even a new pod would reach the API through the kubernetes Service.
func (r *Replacement) TemplateViaClusterIP() bool {
	return slices.ContainsFunc(r.templates, r.viaClusterIP)
}

// ViaClusterIP says what to change where the plugin reaches the API through the kubernetes Service, and so would not
// survive a restart without kube-proxy. Otherwise it is empty.
func (r *Replacement) ViaClusterIP() string {
	if r.TemplateViaClusterIP() {
		return r.plugin.serverSetting
	}
	var behind []string
	for node, v := range r.nodes {
		if r.viaClusterIP(v) {
			behind = append(behind, node)
		}
	}
	if len(behind) == 0 {
		return ""
	}
	set := r.daemonSets[0]
	return fmt.Sprintf("%d of its pods, such as that on %s, are older than the API server's address: run `kubectl -n %s rollout restart daemonset/%s`",
		len(behind), slices.Min(behind), set.Namespace, set.Name)
}

// Again returns the plugin as it is now on some nodes, without those that have been deleted. It leaves r as it is.
func (r *Replacement) Again(ctx context.Context, api kube.Reader, nodes []string) (fresh *Replacement, left []string, err error) {
	query := kube.Query{Kind: kube.Nodes}
	podsOf := ""
	if len(nodes) == 1 {
		query.Fields = "metadata.name=" + nodes[0]
		podsOf = "spec.nodeName=" + nodes[0]
	}
	labels := map[string]map[string]string{}
	if err := kube.Each(ctx, api, query, func(n *corev1.Node) { labels[n.Name] = n.Labels }); err != nil {
		return nil, nil, err
	}
	fresh = new(*r)
	fresh.daemonSets = nil
	for _, old := range r.daemonSets { // an operator rewrites them
		set, err := kube.Get[appsv1.DaemonSet](ctx, api, kube.DaemonSets.In(old.Namespace, old.Name))
		if err != nil {
			return nil, nil, err
		}
		fresh.daemonSets = append(fresh.daemonSets, cmp.Or(set, old))
	}
	fresh.nodes, fresh.templates, err = fresh.judge(ctx, api, labels, podsOf)
	if err != nil {
		return nil, nil, fmt.Errorf("check %s: %w", r.Name, err)
	}
	for node, now := range fresh.nodes {
		// A new label on the node leaves no date to compare with, but we saw this very pod switched off.
		if was := r.nodes[node]; was.off != "" && r.plugin.needsRestart && now.pod == was.pod && now.started.Equal(was.started) {
			now.changed = now.started.Add(time.Second)
			fresh.nodes[node] = now
		}
	}
	for _, node := range nodes {
		if _, exists := labels[node]; exists {
			left = append(left, node)
		}
	}
	return fresh, left, nil
}
