package installer

// Talos leaves the DaemonSet alone until `talosctl upgrade-k8s` applies it again. From 1.13 that also prunes what is no
// longer wanted (pkg/cluster/kubernetes/talos_managed.go), with the account that our proxies have taken over.
func talos() Installer {
	return Installer{
		Name: "Talos", Manages: []string{"system=Talos"}, MakesDaemonSet: true,
		Threat: func(d Defences) (string, bool) {
			return "`talosctl upgrade-k8s` applies Talos' kube-proxy DaemonSet again. To finish: keep the proxy's account from being pruned with " +
				"`kubectl -n kube-system annotate serviceaccount/kube-proxy clusterrolebinding/system:kube-proxy config.k8s.io/owning-inventory-`, " +
				"and then set cluster.proxy.disabled: true in the control planes' machine configuration", d.HasPolicy
		},
	}
}
