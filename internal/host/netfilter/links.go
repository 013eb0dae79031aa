package netfilter

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
)

// A link is a rule that every connection of some kind passes, written TABLE/CHAIN/TARGET: some rule in the chain must
// mention the target. kube-proxy puts a lost one back only at its next full sync, which can be an hour away.
const (
	// These hold for IPVS mode too.
	iptablesLinks = "nat/PREROUTING/KUBE-SERVICES nat/OUTPUT/KUBE-SERVICES nat/POSTROUTING/KUBE-POSTROUTING nat/KUBE-SERVICES/KUBE-"
	// See setupNFTables in Kubernetes' pkg/proxy/nftables/proxier.go.
	nftablesLinks = "kube-proxy/nat-prerouting/services kube-proxy/nat-output/services kube-proxy/nat-postrouting/masquerading " +
		"kube-proxy/services/service-ips kube-proxy/services/service-nodeports"
)

// Links is the state of the rules that lead a connection to the Services.
type Links struct {
	Families  map[corev1.IPFamily]FamilyLinks // those that were looked at
	Unchecked string                          // why some were not
}

// FamilyLinks is one IP family's part of Links.
type FamilyLinks struct {
	Present int
	Lost    []string // in words, such as "chain services no longer leads to service-ips"
}

// ParseLinks reads what check_links printed.
func ParseLinks(reply scripting.Reply) Links {
	links := Links{Families: map[corev1.IPFamily]FamilyLinks{}, Unchecked: display.OneLine(reply.Last("rules-unchecked"))}
	for _, line := range reply["rules"] {
		var name corev1.IPFamily
		var state, chain, target string
		if _, err := fmt.Sscan(display.OneLine(line), &name, &state, &chain, &target); err != nil {
			links.Unchecked = fmt.Sprintf("the host printed %.80q", line)
			continue
		}
		family := links.Families[name]
		switch {
		case state == "present":
			family.Present++
		case strings.HasSuffix(target, "-"):
			family.Lost = append(family.Lost, fmt.Sprintf("chain %s no longer leads to any Service", chain))
		default:
			family.Lost = append(family.Lost, fmt.Sprintf("chain %s no longer leads to %s", chain, target))
		}
		links.Families[name] = family
	}
	return links
}
