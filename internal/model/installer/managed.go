package installer

func eks() Installer {
	return Installer{
		Name:       "the EKS add-on",
		Advice:     "run `aws eks delete-addon --cluster-name CLUSTER --addon-name kube-proxy --preserve`",
		Reconciles: []string{"manager=eks"},
	}
}

func aks() Installer {
	return Installer{
		Name:       "AKS",
		Advice:     "pass `az aks update` a --kube-proxy-config with enabled: false",
		Reconciles: []string{"kubernetes.azure.com/managedby=aks"}, AllAtOnce: true,
	}
}

// GKE's static pod descends from kube-up's, but its users cannot set kube-env.
func gke() Installer {
	return Installer{
		Name:   "GKE",
		Advice: "move to a cluster with Dataplane V2, since GKE has no switch for kube-proxy",
		Writes: []string{"cloud.google.com/gke-nodepool"},
	}
}

func gardener() Installer {
	return Installer{
		Name:       "Gardener",
		Advice:     "set spec.kubernetes.kubeProxy.enabled: false in the Shoot",
		Reconciles: []string{"resources.gardener.cloud/origin", "resources.gardener.cloud/managed-by"}, AllAtOnce: true,
	}
}
