package facts

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/inventory"
)

func TestWhatANodeRuns(t *testing.T) {
	daemonPod := hostscript.Process{PID: 1, PodUID: "0000-1111"}
	staticPod := hostscript.Process{PID: 2, PodUID: "abcdef"}
	bare := hostscript.Process{PID: 3}
	manifest := []layout.Manifest{{Role: layout.Running}}
	read := func(node layout.Node, processes ...hostscript.Process) *Node {
		return &Node{Node: node, Object: &corev1.Node{}, Access: Shell, Seen: &hostscript.Facts{Proxies: hostscript.Proxies{Processes: processes}}}
	}
	unread := func(node layout.Node, pods ...Pod) *Node { return &Node{Node: node, Pods: pods} }
	labelled := func(slot string) layout.Node { return layout.Node{Labels: layout.Labels{Slot: slot}} }
	for name, c := range map[string]struct {
		node   *Node
		want   layout.State
		reason string
	}{
		"a DaemonSet's pod":          {read(layout.Node{Daemon: true}, daemonPod), layout.DaemonSet, ""},
		"a static pod":               {read(layout.Node{Manifests: manifest}, staticPod), layout.Static, ""},
		"a unit":                     {read(layout.Node{Unit: layout.Unit{Kind: layout.Runs, Enabled: true}}, bare), layout.Systemd, ""},
		"nothing":                    {read(layout.Node{}), layout.None, ""},
		"nothing, after a removal":   {read(labelled("none")), layout.None, ""},
		"two sources":                {read(layout.Node{Daemon: true, Manifests: manifest}, staticPod), layout.Both, "more than one"},
		"the other form's pod":       {read(layout.Node{Daemon: true}, staticPod), layout.Broken, "not yet stopped"},
		"a pod that nothing wants":   {read(layout.Node{}, staticPod), layout.Broken, "no manifest or DaemonSet"},
		"mid-handover":               {read(labelled(layout.SlotOff)), layout.Broken, "stopped its old proxy"},
		"a deleted manifest":         {read(labelled("static")), layout.Broken, "is gone"},
		"a process outside any unit": {read(layout.Node{}, bare), layout.External, "outside Kubernetes"},

		"unread is never none":    {unread(labelled("none")), layout.Unknown, "was not read"},
		"a mirror pod":            {unread(layout.Node{}, Pod{Mirror: true, Ready: true}), layout.Static, ""},
		"a pod and its successor": {unread(layout.Node{}, Pod{Leaving: true}, Pod{Ready: true}), layout.DaemonSet, ""},
		"a crashing pod":          {unread(layout.Node{}, Pod{Trouble: "CrashLoopBackOff"}), layout.Broken, "CrashLoopBackOff"},
		"a host that is silent":   {&Node{Host: &inventory.Host{Name: "a"}, Err: errors.New("a: timed out")}, layout.Unknown, "timed out"},
		"a dead node's pod":       {&Node{NotReady: "is not ready", Pods: []Pod{{}}}, layout.Unknown, "is not ready"},
	} {
		form, reason := formOf(c.node)
		assert.Equal(t, c.want, form, name)
		assert.Contains(t, reason, c.reason, name)
		assert.Equal(t, c.reason == "", reason == "", name)
	}
}

func TestWhatANodeObjectSays(t *testing.T) {
	type labels = map[string]string
	for name, c := range map[string]struct {
		labels                      labels
		ready                       corev1.ConditionStatus
		leftAlone, notReady, silent bool
	}{
		"a plain one":     {ready: corev1.ConditionTrue},
		"runtime down":    {ready: corev1.ConditionFalse, notReady: true},
		"dead":            {ready: corev1.ConditionUnknown, notReady: true, silent: true},
		"Windows":         {labels: labels{corev1.LabelOSStable: "windows"}, ready: corev1.ConditionTrue, leftAlone: true},
		"Fargate":         {labels: labels{"eks.amazonaws.com/compute-type": "fargate"}, ready: corev1.ConditionTrue, leftAlone: true},
		"EKS Auto Mode":   {labels: labels{"eks.amazonaws.com/compute-type": "auto"}, ready: corev1.ConditionTrue, leftAlone: true},
		"an EKS hybrid":   {labels: labels{"eks.amazonaws.com/compute-type": "hybrid"}, ready: corev1.ConditionTrue},
		"virtual-kubelet": {labels: labels{"type": "virtual-kubelet"}, ready: corev1.ConditionTrue, leftAlone: true},
	} {
		n := NewNode(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Labels: c.labels},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: c.ready}}},
		})
		assert.Equal(t, []bool{c.leftAlone, c.notReady, c.silent}, []bool{n.LeftAlone(), n.NotReady != "", n.Silent}, name)
		assert.Equal(t, c.leftAlone, (&World{Nodes: []*Node{n}}).Accounted(), "%s: only a node that is left alone may go unread", name)
	}
}
