package installer

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
)

func k3s() Installer {
	return Installer{Name: "k3s", Advice: "only the server option --disable-kube-proxy turns it off", Program: "k3s", Unit: layout.Embeds}
}

// DropInContent switches off the proxy of k3s, or of RKE2, which shares its configuration.
const DropInContent = "# Written by kpmigrate. A rollback removes this file.\ndisable-kube-proxy: true\n"

// DropIn is the file that is read after the rest of a server's configuration (k3s, pkg/configfilearg/parser.go).
func (i Installer) DropIn() string {
	return "/etc/rancher/" + i.Program + "/config.yaml.d/zz-kpmigrate.yaml"
}

// Start is how a node's service was last started. It holds the node's own options only, and an agent has no say.
type Start struct {
	Server    bool
	Disabled  bool // a server runs no proxy, and tells its agents to run none
	OwnConfig bool // it reads another file than the default, and so not our drop-in
	OwnPort   bool // its proxy's metrics may be out of our sight
}

// Started reads what k3s and RKE2 publish on a Node (k3s, pkg/nodeconfig/nodeconfig.go). It is nil for other nodes.
func Started(annotations map[string]string) (*Installer, Start) {
	for _, i := range []Installer{k3s(), rke2()} {
		published, found := annotations[i.Program+".io/node-args"]
		if !found {
			continue
		}
		var args []string
		_ = json.Unmarshal([]byte(published), &args) // what cannot be read counts as an agent
		start := Start{
			Server: len(args) > 0 && args[0] == "server", OwnPort: strings.Contains(published, "metrics-bind-address"),
			OwnConfig: slices.Contains(args, "--config") || slices.Contains(args, "-c") || strings.Contains(annotations[i.Program+".io/node-env"], "_CONFIG_FILE"),
		}
		for at, arg := range args {
			// --flag=false is listed as two items, and the last flag wins.
			if name, value, joined := strings.Cut(arg, "="); name == "--disable-kube-proxy" {
				if !joined && at+1 < len(args) {
					value = args[at+1]
				}
				disabled, err := strconv.ParseBool(value)
				start.Disabled = disabled || err != nil
			}
		}
		return &i, start
	}
	return nil, Start{}
}
