package installer

import "strings"

func k3s() Installer {
	return Installer{
		Name:   "k3s",
		Advice: "only the server option --disable-kube-proxy turns it off",
		Embeds: func(annotations map[string]string) bool {
			args, isK3s := annotations["k3s.io/node-args"]
			return isK3s && !strings.Contains(args, "disable-kube-proxy")
		},
	}
}
