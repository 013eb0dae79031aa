package installer

func kubeUp() Installer {
	return Installer{
		Name:   "kube-up",
		Advice: "set KUBE_PROXY_DISABLE=true in the instance template's kube-env",
		Writes: []string{"component=kube-proxy tier=node"},
	}
}

func addonManager() Installer {
	return Installer{
		Name:       "the addon manager",
		Source:     "/etc/kubernetes/addons on every control-plane host",
		Advice:     "remove kube-proxy from /etc/kubernetes/addons on the control plane (kube-up: KUBE_PROXY_DISABLE=true)",
		Reconciles: []string{"addonmanager.kubernetes.io/mode=Reconcile"},
	}
}
