// Package migrations turns a goal into steps. Each migration has a file of its name, with its route and what is special
// about it. A route leads to a runbook: a flat list of phases, each with the steps that undo it, in which a step is
// empty where it does not apply. Every exchange of one proxy for another shares the runbook in handover.go. Planning is
// a pure function of the facts, and a rollback is planned from the same runbooks.
//
// The package serves the kpmigrate command and is not meant for other programs: its types are made of internal ones.
//
// # The order of a run
//
//  1. Early, on every node: labels that must be there before a DaemonSet comes (labels.go).
//  2. Prepare: the replacement's own settings (switchover.go), the shared objects that nodes will need, and the gate
//     (shared.go, installer.go).
//  3. Each node's runbook, the canary first.
//  4. Finish: retire the installer or lift its gate, delete what no node uses, and switch the replacement off
//     where proxies are back.
//  5. Late, on every node: labels that could go only after their DaemonSet.
//
// # An example: nftables mode on a cluster that kubeadm keeps
//
// This is the move ownership.Transit. Each line names the function that adds the steps.
//
//   - addData, addScaffolding: a pool with the new mode, and its ConfigMap. kubeadm's own ConfigMap is one for all nodes,
//     so it cannot be tried on a canary. Also the account of the static pod that a node's watchdog would start.
//   - gateInstallers: kubeadm's DaemonSet learns to give up a node that has our label.
//   - handover, on each node: stage that static pod, probe, and arm the watchdog; bridge the modes, since the new proxy
//     deletes the old rules before it writes its own; label the node "off", then with the pool's name; clean the old
//     rules; probe again; take the static pod's files and token away; see that the network plugin survives.
//   - endTransit: kubeadm's ConfigMap gets the mode, which its upgrades keep. Both DaemonSets go, and leave their pods.
//   - placeDefaults: kubeadm's DaemonSet is made anew, without the gate, and adopts the pods, so none restarts again.
//   - deleteUnused, decideLateLabels: the account and the labels go. The pool's ConfigMap stays, since the adopted
//     pods mount it until something replaces them. The goldens and the JSON list a label's removal among its node's
//     steps, but it is Late, and so runs after all of these.
//
// # Glossary
//
//   - accounted: of a cluster, that we know what each of its Nodes runs. Only then is anything shared deleted.
//   - adopt: a DaemonSet takes over the running pods of one that was deleted, and restarts none.
//   - begun: of a change, that a run under --limit has made it on some nodes, and others still lack it.
//   - bridge: a frozen copy of the old mode's rules, which serves until the new mode's are written.
//   - control: a field of a replacement's own objects that a run may write.
//   - default: the DaemonSet that serves nodes without a slot: the installer's, or our kube-proxy-default.
//   - detour: the first part of a run that must take the proxies out of IPVS mode before it can switch to Calico.
//   - dormant: of a manifest, that it starts nothing, being unreadable or hidden by a later file with its pod name.
//   - exposed: of a node, that it has no slot, so a default DaemonSet would start a proxy that it is not meant to have.
//   - fallback: the static pod that a node's watchdog starts if the run dies in mid-handover.
//   - form: the way in which a proxy is run: by a DaemonSet, from a static manifest, or by a systemd unit.
//   - gate: the affinity that keeps a default DaemonSet off every node that has a slot.
//   - handover: the time on one node from stopping the old proxy to the new one's first sync.
//   - intruded: of a node, that an installer's pod runs there in spite of its slot, since an upgrade wiped the gate.
//   - joiner: a node that enters the cluster after the run, and so has no slot.
//   - lifeline: a process on each node during Calico's switch to eBPF, which detaches its programs if they cut the node off.
//   - origin: the run whose journal holds the installer's objects while the installer is retired.
//   - owned: of a cluster, that the inventory has declared settings which the installer cannot hold.
//   - park: to keep a DaemonSet off all nodes, for an installer that fails when it is missing.
//   - pass over: to go on without a node that is not ready. The first run after its return catches it up.
//   - pool: a DaemonSet of ours for one spec. It never changes, and serves the nodes whose slot is its name.
//   - put-back: the steps that return a node to its old proxy, within the run, when the new one fails.
//   - retire: to take the proxy from its installer: its objects go, its switch is set, and a policy refuses its pods.
//   - scaffolding: objects that exist only during a run, such as the account of the fallbacks.
//   - settled: of a phase, that it comes after the new proxy has proved itself, so its failure undoes nothing.
//   - shadow: our manifest that starts nothing, and hides the one that a writer puts back at each boot.
//   - slot: the value of the Node label kpmigrate.io/proxy, which decides which DaemonSet runs there.
//   - spec: a proxy's image, command and configuration, whatever its form. Its ID is a hash of these.
//   - stand-by: a hidden copy of the fallback, which starts if the node reboots in mid-handover.
//   - switch: an installer's own setting that stops it from re-creating kube-proxy.
//   - switchover: the steps that enable a replacement, such as Calico's eBPF mode, or disable it.
//   - transit: the pool by way of which nodes go when the installer's own proxy changes. The installer adopts its pods.
//   - turn: the time in which a run carries out one node's runbook. Only staging may come before it.
//   - unit: the systemd unit that runs a proxy, or k3s's or RKE2's, which must restart to turn its proxy on or off.
//   - wish: the form and spec that one node should run, with where that was asked for.
//   - writer: an installer that writes a static manifest at each boot and on each new node, such as kops.
package migrations
