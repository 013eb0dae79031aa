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

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Replacement is an installed plugin, switched on or not.
type Replacement struct {
	Name               string
	On                 bool // it is switched on for some node, or for the pods to come
	AnswersHealthPort  bool
	HealthPortSetting  string // how to make it answer on port 10256
	OwnsVirtualServers bool   // the IPVS virtual servers of Services are its own
	RefusesIPVS        bool   // it cannot take over straight from IPVS mode (calico#8530)
	FightsProxy        bool   // it deletes the chains of a proxy
	Costs
	Lasting string // the settings that keep an upgrade of the plugin from switching it off

	plugin     plugin
	daemonSets []*appsv1.DaemonSet
	service    *corev1.Service // kubernetes
	nodes      map[string]verdict
	templates  []verdict
}

// Costs says what happens to connections.
type Costs struct {
	Removal             string // when kube-proxy goes beside a plugin that already serves
	SwitchOn, SwitchOff string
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
		r := &Replacement{Name: p.name, HealthPortSetting: p.healthPortSetting, RefusesIPVS: p.refusesIPVS, Costs: p.costs, plugin: p}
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
		if best == nil || cmp.Or(r.serving()-best.serving(), count(r.On)-count(best.On)) > 0 {
			best = r
		}
	}
	return best, nil
}

func count(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

func (r *Replacement) serving() (nodes int) {
	for node := range r.nodes {
		nodes += count(r.NotReady(node) == "")
	}
	return nodes
}

// survey judges the pods that run, and those that the DaemonSets would start next.
func (r *Replacement) survey(ctx context.Context, api kube.Reader, nodes map[string]map[string]string) (err error) {
	if r.service, err = kube.Get[corev1.Service](ctx, api, kube.Services.In("default", "kubernetes")); err != nil {
		return err
	}
	if r.nodes, r.templates, err = r.judge(ctx, api, nodes, ""); err != nil {
		return err
	}
	on := slices.DeleteFunc(slices.AppendSeq(slices.Clone(r.templates), maps.Values(r.nodes)), func(v verdict) bool { return v.off != "" })
	r.On, r.Lasting = len(on) > 0, r.templates[0].lasting
	r.OwnsVirtualServers = r.On && r.plugin.usesIPVS
	if !r.On {
		on = r.templates // what would hold once it is switched on
	}
	r.AnswersHealthPort = true
	for _, v := range on {
		r.AnswersHealthPort = r.AnswersHealthPort && v.answersHealthPort
		r.FightsProxy = r.FightsProxy || r.On && v.deletesChains
	}
	return nil
}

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
	behind, example := 0, ""
	for node, v := range r.nodes {
		if r.viaClusterIP(v) {
			behind, example = behind+1, min(cmp.Or(example, node), node)
		}
	}
	if behind == 0 {
		return ""
	}
	set := r.daemonSets[0]
	return fmt.Sprintf("%d of its pods, such as that on %s, are older than the API server's address: run `kubectl -n %s rollout restart daemonset/%s`",
		behind, example, set.Namespace, set.Name)
}

// Again returns the plugin as it is now on some nodes, without those that have been deleted. It leaves r as it is.
func (r *Replacement) Again(ctx context.Context, api kube.Reader, nodes []string) (fresh *Replacement, left []string, err error) {
	query, podsOf, labels := kube.Query{Kind: kube.Nodes}, "", map[string]map[string]string{}
	if len(nodes) == 1 {
		query.Fields, podsOf = "metadata.name="+nodes[0], "spec.nodeName="+nodes[0]
	}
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
	if fresh.nodes, fresh.templates, err = fresh.judge(ctx, api, labels, podsOf); err != nil {
		return nil, nil, fmt.Errorf("check %s: %w", r.Name, err)
	}
	for node, now := range fresh.nodes {
		// A new label on the node leaves no date to compare with, but we saw this very pod switched off.
		if was := r.nodes[node]; was.off != "" && r.plugin.needsRestart && now.pod == was.pod && now.started.Equal(was.started) {
			now.changed = now.started.Add(time.Second)
			fresh.nodes[node] = now
		}
	}
	return fresh, slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { _, exists := labels[node]; return !exists }), nil
}
