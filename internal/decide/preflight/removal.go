package preflight

import (
	"fmt"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
)

// CodeRemovalImplied marks a node that loses its proxy only because of a variable such as kubespray's kube_proxy_remove.
const CodeRemovalImplied = "removal-implied"

func removalIsOnlyImplied(c goal.Change) finding.List {
	said := c.Request.To != "" || c.Node.Host.State.Value != "" || c.Recorded[c.Node.Name] == layout.None
	if said || !c.Swaps || c.Rollback {
		return nil
	}
	return finding.Warnf(CodeRemovalImplied, c.Node.DisplayName(), "loses its proxy for the first time, and only because a variable of the installer's implies that")
}

func nothingReplacesIt(c goal.Change) finding.List {
	switch {
	case c.Request.Replacement == request.ReplacementNone:
		return finding.Warnf("no-replacement", finding.Cluster, "with --replacement=none, Services stop working on each node that loses its proxy")
	case c.Request.Replacement == request.ReplacementOther:
	case c.World.Replacement == nil:
		return finding.Refusef("no-replacement", finding.Cluster, "found nothing to replace kube-proxy (Cilium, Calico eBPF, kube-router or Antrea). "+
			"Install one; or pass --replacement=other for one that we do not recognise, or --replacement=none to let Services stop")
	}
	return nil
}

func replacementIsNotReady(c goal.Change) finding.List {
	const code = "replacement-not-ready"
	r := c.Recognised()
	if r == nil || c.Goal.Switchover.Enables || r.NotReady(c.Node.Name) == "" {
		return nil
	}
	reason := replacement.Anonymous(r.NotReady(c.Node.Name), c.Node.Name)
	switch {
	case c.Request.NodeHook != "" && r.RestartsItself():
		return finding.Refusef(code, finding.Cluster,
			"a --node-hook cannot switch %s on: while the nodes differ, traffic between them fails. Pass --enable-replacement instead", r.Name)
	case c.Request.NodeHook != "":
		return nil
	case r.Has(replacement.Serve) && r.IsOff(c.Node.Name):
		reason += "; or pass --enable-replacement, which makes the whole switch"
	}
	return finding.Refusef(code, c.Node.DisplayName(), "%s cannot take over: %s", r.Name, reason)
}

func replacementNeedsTheProxy(c goal.Change) finding.List {
	r := c.Recognised()
	switchover := c.Goal.Switchover
	if r == nil || switchover.Enables && switchover.NoAddress == nil {
		return nil
	}
	remedy := r.ViaClusterIP()
	if remedy == "" {
		return nil
	}
	if switchover.NoAddress != nil && r.Has(replacement.Address) {
		remedy = fmt.Sprintf("we have no address to give it, since %v. So %s", switchover.NoAddress, remedy)
	}
	return trap(c.Request, request.TrapClusterIP, finding.Cluster,
		"%s reaches the API through the kubernetes Service, so it could not start again without kube-proxy: %s", r.Name, remedy)
}

func proxyCameBack(c goal.Change) finding.List {
	if c.Recognised() == nil || !c.CameBack() {
		return nil
	}
	if !c.Swaps {
		return finding.Notef("rules-came-back", c.Node.DisplayName(), "runs no proxy, but has kube-proxy's rules, which are cleaned. "+
			"If they return at each boot, look for a file of saved rules, such as /etc/iptables/rules.v4")
	}
	return finding.Notef("proxy-came-back", c.Node.DisplayName(), "kube-proxy has come back after its removal: it is removed again, and not put back if a probe fails")
}

// ipvsGoesStraightToCalico is about the switch. Where that is over, removing the proxy is the cure.
func ipvsGoesStraightToCalico(c goal.Change) finding.List {
	r := c.Recognised()
	if r == nil || !r.RefusesIPVS || c.Old().Mode != "ipvs" {
		return nil
	}
	if r.Serves(c.Node.Name) || !r.On {
		return nil
	}
	return trap(c.Request, request.TrapIPVSToCalico, c.Node.DisplayName(),
		"going from IPVS mode straight to %s can cut the node off (calico#8530), and its agent does not say that it serves already: "+
			"first run with --mode iptables", r.Name)
}
