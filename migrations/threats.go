package migrations

import (
	"slices"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

func (p *planner) noteUnprotected() {
	if !slices.ContainsFunc(active(p.goal.Objects), func(d layout.Daemon) bool { return !d.OptIn() }) {
		return
	}
	until := "until a run covers every Node"
	if p.accounted() {
		until = "while more than one of its DaemonSets serves nodes"
	}
	p.Add(plan.Warning, "", "the installer's DaemonSet stays in charge %s: an upgrade would overwrite our gate and start its proxy on every node", until)
}

// noteThreats names what could still bring the installer's proxy back once the plan has run.
func (p *planner) noteThreats() {
	if writer := installer.WriterNamed(p.Wanted.Writer); writer != nil && !p.Wanted.WriterOff {
		p.Add(plan.Warning, "", "%s still writes its static pod at every boot and on every new node. On migrated nodes it stays hidden; new nodes run it. "+
			"To finish: %s; then run again with --installer-off", writer.Name, writer.Switch)
	}
	if p.installerNeedsObjects() {
		p.Add(plan.Warning, "", "kubespray re-creates kube-proxy at every upgrade, and its playbooks fail without it, so its objects are kept. "+
			"To finish: set kube_proxy_remove: true (with kube_proxy_state for the nodes that keep a proxy) in group_vars/k8s_cluster, and run again")
	}
	if _, reachable := p.world.Switches[layout.ClusterAPI]; p.world.ClusterAPI && !reachable {
		p.Add(plan.Warning, "", "Cluster API manages kube-proxy: annotate the KubeadmControlPlane with %s, or pass --management-kubeconfig", installer.SkipAnnotation)
	}
	for _, daemon := range layout.Installers(p.world.Objects) {
		if owner := p.world.Daemons[daemon.Ref].Reconciler; owner != nil && daemon.OptIn() {
			p.Add(plan.Note, "", "%s keeps %s, which runs only on nodes labelled %s. To be rid of it: %s", owner.Name, daemon.Ref, layout.ReadyLabel, owner.Switch)
		}
	}
	if _, hasSwitch := p.world.Switches[layout.Kubeadm]; !p.world.HasKubeadm || hasSwitch {
		return
	}
	switch {
	case facts.Minor(p.world.Version) >= 31:
		p.Add(plan.Note, "", "kubeadm-config is not in the v1beta4 form that kubeadm writes, so proxy.disabled is not set: the admission policy protects the cluster")
	case p.world.HasPolicies:
		p.Add(plan.Note, "", "kubeadm before 1.31 cannot store proxy.disabled: the admission policy protects the cluster meanwhile. Run again after upgrading to 1.31")
	case p.goal.Objects[kube.ConfigMaps.In(kube.System, installerName)] != nil:
		p.Add(plan.Warning, "", "nothing on Kubernetes 1.%d can stop `kubeadm upgrade` from starting kube-proxy again while its ConfigMap is in use: "+
			"upgrade with --skip-phases=addon/kube-proxy, or run again right after it", facts.Minor(p.world.Version))
	default:
		p.Add(plan.Warning, "", "on Kubernetes 1.%d only the missing ConfigMap keeps kubeadm from re-creating kube-proxy, and kubeadm 1.32 ignores that. "+
			"Run again after upgrading to 1.30 (admission policy) and to 1.31 (proxy.disabled)", facts.Minor(p.world.Version))
	}
}
