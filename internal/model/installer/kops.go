package installer

func kops() Installer {
	return Installer{
		Name:   "kops",
		Advice: "set spec.kubeProxy.enabled: false with `kops edit cluster`, and run `kops update cluster --yes`",
		Writes: []string{"kubernetes.io/managed-by=nodeup"},
	}
}
