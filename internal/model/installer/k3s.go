package installer

import (
	"regexp"
	"strings"
)

func k3s() Installer {
	return Installer{
		Name:   "k3s",
		Advice: "only the server option --disable-kube-proxy turns it off",
		Embeds: func(annotations map[string]string) bool {
			args, isK3s := annotations["k3s.io/node-args"]
			// k3s lists --flag=false as two items.
			return isK3s && (!strings.Contains(args, "disable-kube-proxy") || regexp.MustCompile(`disable-kube-proxy(=|", ?")(?i:false|f|0)"`).MatchString(args))
		},
	}
}
