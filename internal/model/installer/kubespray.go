package installer

// kubespray obeys nothing in the cluster, only its inventory.
func kubespray() Installer {
	return Installer{
		Name: "kubespray", Manages: []string{"inventory=kubespray"}, MakesDaemonSet: true, ReadsMode: true, NeedsObjects: true,
		Threat: func(Defences) (string, bool) {
			return "kubespray re-creates kube-proxy at every upgrade, and its playbooks fail without it, so its objects are kept. " +
				"An upgrade can also delete every pod labelled k8s-app=kube-proxy at once, ours too. " +
				"To finish: set kube_proxy_remove: true (with kube_proxy_state for the nodes that keep a proxy) in group_vars/k8s_cluster, and run again", false
		},
	}
}
