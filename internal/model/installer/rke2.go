package installer

import "github.com/kpmigrate/kpmigrate/internal/model/layout"

func rke2() Installer {
	return Installer{
		Name:    "RKE2",
		Advice:  "set disable-kube-proxy: true in /etc/rancher/rke2/config.yaml on every server",
		Program: "rke2", Unit: layout.Writes,
		Deletes: "/agent/pod-manifests/kube-proxy.yaml", // pkg/executor/staticpod/staticpod.go
		Writes:  []string{"dir=/var/lib/rancher/rke2/agent/pod-manifests"},
	}
}
