package installer

// MicroK8s always starts the proxy inside kubelite, which ends if the proxy fails.
func microK8s() Installer {
	return Installer{Name: "MicroK8s", Advice: "nothing turns it off", Manages: []string{"microk8s.io/cluster=true"}, Fixed: true}
}
