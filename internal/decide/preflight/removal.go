package preflight

import (
	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
)

// recognised is the replacement that a removal relies on, or nil.
func recognised(c goal.Change) *replacement.Replacement {
	if c.Options.Replacement != "" {
		return nil
	}
	return c.World.Replacement
}

func cameBack(c goal.Change) bool { return recognised(c) != nil && c.CameBack() }

// losesItsOwnProxy holds where the proxy that goes is what carries the node's traffic.
func losesItsOwnProxy(c goal.Change) bool { return c.Removes() && c.Swaps && !cameBack(c) }

func nothingReplacesIt(c goal.Change) findings {
	switch {
	case c.Options.Replacement == request.ReplacementNone:
		return warn(cluster, "with --replacement=none, Services stop working on each node that loses its proxy")
	case c.Options.Replacement == request.ReplacementOther:
	case c.World.Replacement == nil:
		return refuse(cluster, "found nothing to replace kube-proxy (Cilium, Calico eBPF, kube-router or Antrea). Install one; or pass --replacement=other "+
			"for one that we do not recognise, or --replacement=none to let Services stop")
	}
	return nil
}

func replacementIsNotReady(c goal.Change) findings {
	r := recognised(c)
	if r == nil || c.Switchover.Enables || r.NotReady(c.Node.Name) == "" {
		return nil
	}
	reason := replacement.Anonymous(r.NotReady(c.Node.Name), c.Node.Name)
	switch {
	case c.Options.NodeHook != "" && r.RestartsItself():
		return refuse(cluster, "a --node-hook cannot switch %s on: while the nodes differ, traffic between them fails. Pass --enable-replacement instead", r.Name)
	case c.Options.NodeHook != "":
		return nil
	case r.Has(replacement.Switch) && r.IsOff(c.Node.Name):
		reason += "; or pass --enable-replacement, which makes the whole switch"
	}
	return refuse(c.Node.DisplayName(), "%s cannot take over: %s", r.Name, reason)
}

func replacementNeedsTheProxy(c goal.Change) findings {
	r := recognised(c)
	if r == nil || c.Switchover.Enables && c.Switchover.Addressed {
		return nil
	}
	remedy := r.ViaClusterIP()
	if remedy == "" {
		return nil
	}
	return trap(c, request.TrapClusterIP, cluster, "%s reaches the API through the kubernetes Service, so it could not start again without kube-proxy: %s", r.Name, remedy)
}

func proxyCameBack(c goal.Change) findings {
	if !cameBack(c) {
		return nil
	}
	return note(c.Node.DisplayName(), "kube-proxy has come back after its removal: it is removed again, and not put back if a probe fails")
}

// ipvsGoesStraightToCalico is about the switch. Where that is over, removing the proxy is the cure.
func ipvsGoesStraightToCalico(c goal.Change) findings {
	r := recognised(c)
	if r == nil || !r.RefusesIPVS || c.Old().Mode != "ipvs" {
		return nil
	}
	if r.Serves(c.Node.Name) || !r.On {
		return nil
	}
	return trap(c, request.TrapIPVSToCalico, c.Node.DisplayName(), "going from IPVS mode straight to %s can cut the node off (calico#8530), and its agent does not say that it serves already: "+
		"first set kube_proxy_mode: iptables and run with --change-mode", r.Name)
}

func healthPortFallsSilent(c goal.Change) findings {
	services, remedy := c.World.Services, ""
	if r := recognised(c); r != nil && !r.AnswersHealthPort && !r.IsSet(c.Switchover.To, replacement.HealthPort) {
		remedy = r.HealthPortSetting
	} else if c.Options.Replacement == request.ReplacementOther {
		remedy = "make the replacement answer on port 10256"
	}
	if remedy == "" || c.Selects() || len(services.LoadBalancers) == 0 {
		return nil
	}
	return trap(c, request.TrapHealthPort, cluster, "cloud load balancers probe port 10256 for %d Services (such as %s), and would drop each node that stops answering: %s",
		len(services.LoadBalancers), services.LoadBalancers[0], remedy)
}
