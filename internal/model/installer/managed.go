package installer

func eks() Installer {
	return Installer{
		Name:       "the EKS add-on",
		Advice:     "run `aws eks delete-addon --addon-name kube-proxy --preserve`",
		Reconciles: []string{"manager=eks"},
	}
}

func gardener() Installer {
	return Installer{
		Name:       "Gardener",
		Advice:     "set spec.kubernetes.kubeProxy.enabled: false in the Shoot",
		Reconciles: []string{"resources.gardener.cloud/origin", "resources.gardener.cloud/managed-by"},
	}
}
