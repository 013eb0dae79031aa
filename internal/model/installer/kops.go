package installer

func kops() Installer {
	return Installer{
		Name:   "kops",
		Advice: "set spec.kubeProxy.enabled: false with `kops edit cluster`, and run `kops update cluster --yes`",
		// pkg/apis/kops/validation/validation.go
		BeforeRemoval: "kops accepts a replacement only together with spec.kubeProxy.enabled: false. Make both changes in one edit, and run " +
			"`kops update cluster --yes` but no rolling update: running nodes keep their proxy. Then pass --installer-off here",
		Writes: []string{"kubernetes.io/managed-by=nodeup"},
	}
}
