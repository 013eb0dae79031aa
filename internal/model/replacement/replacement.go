// Package replacement recognises the network plugins that can do kube-proxy's job, and judges whether they do.
package replacement

import (
	"cmp"
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Replacement is an installed plugin, switched on or not.
type Replacement struct {
	Name      string
	Installed time.Time // when its DaemonSet was created
	On        bool      // it is switched on for some node, or for the pods to come
	// ViaClusterIP is set when it reaches the API through the kubernetes Service, and so would not survive a restart
	// without kube-proxy. It says which setting to change.
	ViaClusterIP       string
	AnswersHealthPort  bool
	HealthPortSetting  string // how to make it answer on port 10256
	OwnsVirtualServers bool   // the IPVS virtual servers of Services are its own
	RefusesIPVS        bool   // it cannot take over straight from IPVS mode (calico#8530)
	FightsProxy        bool   // it deletes the chains of a restored proxy
	Caution            string // what happens to open connections

	plugin     plugin
	daemonSets []*appsv1.DaemonSet
	nodes      map[string]verdict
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
		r := &Replacement{Name: p.name, HealthPortSetting: p.healthPortSetting, RefusesIPVS: p.refusesIPVS, Caution: p.caution, plugin: p}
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
	service, err := kube.Get[corev1.Service](ctx, api, kube.Services.In("default", "kubernetes"))
	if err != nil {
		return err
	}
	var templates []verdict
	if r.nodes, templates, err = r.judge(ctx, api, nodes, ""); err != nil {
		return err
	}
	for _, set := range r.daemonSets {
		if created := set.CreationTimestamp.Time; r.Installed.IsZero() || created.Before(r.Installed) {
			r.Installed = created
		}
	}

	var on []verdict
	behind, example := 0, ""
	for node, v := range r.nodes {
		if v.off == "" {
			on = append(on, v)
		}
		if isService(v.server, service) {
			behind, example = behind+1, min(cmp.Or(example, node), node)
		}
	}
	if behind > 0 {
		r.ViaClusterIP = fmt.Sprintf("%s still reaches the API through the kubernetes Service on %d of its nodes, such as %s: "+
			"delete its pods there, so that they come back with the DaemonSet's setting", r.Name, behind, example)
	}
	for _, v := range templates {
		if v.off == "" {
			on = append(on, v)
		}
		if isService(v.server, service) {
			r.ViaClusterIP = fmt.Sprintf("%s reaches the API through the kubernetes Service, and could not start again without kube-proxy: %s",
				r.Name, r.plugin.serverSetting)
		}
	}

	r.On = len(on) > 0
	r.OwnsVirtualServers = r.On && r.plugin.usesIPVS
	if !r.On {
		on = templates // what would hold once it is switched on
	}
	r.AnswersHealthPort = true
	for _, v := range on {
		r.AnswersHealthPort = r.AnswersHealthPort && v.answersHealthPort
		r.FightsProxy = r.FightsProxy || r.On && v.deletesChains
	}
	return nil
}

// NotReady says why the replacement does not serve a node, or nothing when it does.
func (r *Replacement) NotReady(node string) string { return r.explain(r.nodes, node) }

// Recheck is NotReady from fresh reads of one node. It leaves r as it is, so nodes can be rechecked concurrently.
func (r *Replacement) Recheck(ctx context.Context, api kube.Reader, node string) (string, error) {
	object, err := kube.Get[corev1.Node](ctx, api, kube.Node(node))
	if err != nil {
		return "", err
	}
	if object == nil {
		return "the Node " + node + " no longer exists", nil
	}
	fresh, _, err := r.judge(ctx, api, map[string]map[string]string{node: object.Labels}, "spec.nodeName="+node)
	if err != nil {
		return "", fmt.Errorf("check %s: %w", r.Name, err)
	}
	// A new label on the node leaves no date to compare with, but we saw this very process switched off.
	if was, now := r.nodes[node], fresh[node]; was.off != "" && r.plugin.needsRestart && now.pod == was.pod && now.started.Equal(was.started) {
		now.changed = now.started.Add(time.Second)
		fresh[node] = now
	}
	return r.explain(fresh, node), nil
}

func (r *Replacement) explain(verdicts map[string]verdict, node string) string {
	v, runs := verdicts[node]
	switch {
	case !runs:
		return fmt.Sprintf("%s has no pod on %s", r.Name, node)
	case v.off != "":
		return fmt.Sprintf("%s does not serve Services on %s: %s", r.Name, node, v.off)
	case !v.ready:
		return fmt.Sprintf("%s is not ready on %s: see `kubectl -n %s describe pod %s`", r.Name, node, v.pod.Namespace, v.pod.Name)
	case v.started.Before(v.changed):
		return fmt.Sprintf("%s started on %s before its configuration last changed: run `kubectl -n %s delete pod %s`",
			r.Name, node, v.pod.Namespace, v.pod.Name)
	}
	return ""
}
