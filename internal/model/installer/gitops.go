package installer

func argoCD() Installer {
	return Installer{
		Name:       "Argo CD",
		Source:     "the repository of its Application",
		Advice:     "take the DaemonSet out of its Application without pruning it",
		Reconciles: []string{"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"},
	}
}

func flux() Installer {
	return Installer{
		Name:       "Flux",
		Source:     "the source of its Kustomization or HelmRelease",
		Advice:     "take the DaemonSet out of its Kustomization or HelmRelease without pruning it",
		Reconciles: []string{"kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"},
	}
}

func helm() Installer {
	return Installer{
		Name:       "Helm",
		Source:     "its chart",
		Advice:     "annotate the DaemonSet helm.sh/resource-policy=keep, uninstall the release and remove Helm's labels and annotations",
		Reconciles: []string{"app.kubernetes.io/managed-by=Helm", "meta.helm.sh/release-name"},
	}
}
