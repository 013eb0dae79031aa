package installer

func k0s() Installer {
	return Installer{
		Name:       "k0s",
		Advice:     "set spec.network.kubeProxy.disabled: true in k0s's configuration",
		Reconciles: []string{"k0s.k0sproject.io/stack"},
	}
}
