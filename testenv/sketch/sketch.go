// Package sketch draws the facts of a small cluster by hand, for table tests of the planner. Nothing in it runs.
package sketch

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// Version is that of the cluster and of its proxies.
const Version = "v1.33.4"

// World is a cluster to be edited.
type World struct{ *facts.World }

func parse(text string) kube.Object {
	object, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		panic(err)
	}
	return object
}

// Kubeadm has the nodes a and b, each with a healthy pod of the installer's DaemonSet.
func Kubeadm() World {
	w := World{&facts.World{
		Version: Version, Address: "https://api.test:6443", CA: []byte("CA"), HasPolicies: true,
		Installers: []installer.Installer{*installer.Named("kubeadm")}, Switches: map[layout.SwitchName]string{"kubeadm": "off"},
		SwitchPlace: map[layout.SwitchName]installer.Switch{"kubeadm": {On: "on", Off: "off"}},
		Objects:     map[kube.Ref]kube.Object{}, Specs: map[string]proxy.Spec{},
		Daemons: map[kube.Ref]*facts.Daemon{}, Journals: map[string]*record.Journal{},
	}}
	for _, name := range []string{"a", "b"} {
		n := facts.NewNode(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)},
			Status:     corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{KubeletVersion: Version}},
		})
		n.Host, n.Access = &inventory.Host{Name: name}, facts.Shell
		n.Seen = &hostscript.Facts{Digests: map[string]string{}, Kubelet: hostscript.Kubelet{Running: true, ManifestDir: "/manifests", ManifestDirExists: true}}
		w.Nodes = append(w.Nodes, n)
	}
	w.Install("iptables")
	return w
}

// Install puts the installer's DaemonSet on every node, in a mode.
func (w World) Install(mode string) {
	ref := layout.Pool(layout.InstallerName)
	w.Objects[layout.InstallerConfig()] = parse(`{metadata: {name: kube-proxy}, data: {config.conf: "{apiVersion: kubeproxy.config.k8s.io/v1alpha1, kind: KubeProxyConfiguration, mode: ` + mode + `}"}}`)
	w.Objects[ref] = parse(`
metadata: {name: kube-proxy, namespace: kube-system}
spec:
  template:
    spec:
      hostNetwork: true
      containers:
        - name: kube-proxy
          image: registry.test/kube-proxy:` + Version + `
          command: [kube-proxy, --config=/config/config.conf]
          volumeMounts: [{name: config, mountPath: /config}]
      volumes: [{name: config, configMap: {name: kube-proxy}}]`)
	daemon := layout.DaemonOf(ref, w.Objects[ref])
	spec, err := daemon.Proxy(w.Objects)
	if err != nil {
		panic(err)
	}
	w.Specs[spec.ID()], w.Daemons[ref] = spec, &facts.Daemon{Daemon: daemon, SpecID: spec.ID()}
	for _, n := range w.Nodes {
		n.State, n.Daemon, n.Spec, n.ServedBy = layout.DaemonSet, true, spec.ID(), []kube.Ref{ref}
	}
}

// A is the first node.
func (w World) A() *facts.Node { return w.Nodes[0] }

// B is the second.
func (w World) B() *facts.Node { return w.Nodes[1] }

// Installer is the installer's DaemonSet.
func (w World) Installer() *facts.Daemon { return w.Daemons[layout.Pool(layout.InstallerName)] }

// Declare edits the inventory's variables of every node.
func (w World) Declare(edit func(*inventory.Host)) {
	for _, n := range w.Nodes {
		edit(n.Host)
	}
}

// Static gives a node someone else's static pod in place of the DaemonSet's.
func (World) Static(n *facts.Node) {
	n.State, n.Daemon, n.ServedBy = layout.Static, false, nil
	n.Manifests = []layout.Manifest{{File: hostscript.Private("/manifests/kube-proxy.manifest", []byte("kind: Pod")), Role: layout.Running}}
}

// Remove takes a node's proxy away, as an earlier run would have.
func (w World) Remove(n *facts.Node) {
	n.Node, n.ServedBy = layout.Node{Name: n.Name, State: layout.None, Clean: true, Labels: layout.Labels{Slot: "none"}}, nil
	w.Record.Wanted.Nodes = map[layout.State][]string{layout.None: append(w.Record.Wanted.Nodes[layout.None], n.Name)}
}

// LeaveOut puts a node outside the limit.
func (w World) LeaveOut(n *facts.Node) {
	n.Host, n.Seen, n.Access = nil, nil, facts.Unread
	w.Limited = true
}

// Begin records an unfinished run that started from the cluster as it is now.
func (w World) Begin() {
	journal := record.NewJournal(w.Record.Wanted)
	journal.Start = w.Layout()
	journal.Start.Objects = maps.Clone(w.Objects)
	w.Record.Runs, w.Journals["earlier"] = []record.Run{{ID: "earlier", Number: 1, Outcome: record.Running}}, journal
}
