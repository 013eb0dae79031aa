package installer

// k0s's applier deletes what carries a stack's label once the stack's manifests are gone, and disabling the proxy removes
// those (pkg/applier/stack.go, pkg/component/controller/kubeproxy.go). So the label goes first.
func k0s() Installer {
	return Installer{
		Name: "k0s",
		Advice: "take the proxy out of k0s's stack with `kubectl -n kube-system label " + k0sKinds + " -l k0s.k0sproject.io/stack=kubeproxy k0s.k0sproject.io/stack-`, " +
			"and only then set spec.network.kubeProxy.disabled: true in k0s's configuration. In the other order, k0s deletes every proxy at once",
		Reconciles: []string{"k0s.k0sproject.io/stack"},
	}
}

const k0sKinds = "daemonsets,configmaps,serviceaccounts,roles,rolebindings,clusterrolebindings"
