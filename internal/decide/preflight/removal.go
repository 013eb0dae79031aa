package preflight

import (
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/decide/goal"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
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
	case c.Options.Replacement == plan.ReplacementNone:
		return warn(cluster, "with --replacement=none, Services stop working on each node that loses its proxy")
	case c.Options.Replacement == plan.ReplacementOther:
		return note(cluster, "connections that are open through kube-proxy's rules may break when the replacement takes over")
	case c.World.Replacement == nil:
		return refuse(cluster, "found nothing to replace kube-proxy (Cilium, Calico eBPF, kube-router or Antrea). Install one; or pass --replacement=other "+
			"for one that we do not recognise, or --replacement=none to let Services stop")
	}
	return nil
}

func replacementIsNotReady(c goal.Change) findings {
	r := recognised(c)
	if r == nil || c.Options.NodeHook != "" || r.NotReady(c.Node.Name) == "" {
		return nil
	}
	return refuse(c.Node.Label(), "%s cannot take over: %s", r.Name, strings.ReplaceAll(r.NotReady(c.Node.Name), " on "+c.Node.Name, " on the node"))
}

func replacementNeedsTheProxy(c goal.Change) findings {
	r := recognised(c)
	if r == nil || r.ViaClusterIP == "" {
		return nil
	}
	return trap(c, plan.TrapClusterIP, cluster, "%s reaches the API through the kubernetes Service, so after a reboot it could not start without kube-proxy: %s", r.Name, r.ViaClusterIP)
}

func proxyCameBack(c goal.Change) findings {
	if !cameBack(c) {
		return nil
	}
	return note(c.Node.Label(), "kube-proxy runs beside %s, which already serves: it is removed, and not put back if a probe fails", recognised(c).Name)
}

func ipvsGoesStraightToCalico(c goal.Change) findings {
	r := recognised(c)
	if r == nil || !r.RefusesIPVS || c.Old().Mode != "ipvs" {
		return nil
	}
	return trap(c, plan.TrapIPVSToCalico, c.Node.Label(), "going from IPVS mode straight to %s can cut the node off (calico#8530): first set kube_proxy_mode: iptables and run with --change-mode", r.Name)
}

func healthPortFallsSilent(c goal.Change) findings {
	services, remedy := c.World.Services, ""
	if r := recognised(c); r != nil && !r.AnswersHealthPort {
		remedy = r.HealthPortSetting
	} else if c.Options.Replacement == plan.ReplacementOther {
		remedy = "make the replacement answer on port 10256"
	}
	if remedy == "" || len(services.LoadBalancers) == 0 {
		return nil
	}
	return trap(c, plan.TrapHealthPort, cluster, "cloud load balancers probe port 10256 for %d Services (such as %s), and would drop each node that stops answering: %s",
		len(services.LoadBalancers), services.LoadBalancers[0], remedy)
}

func removalBreaksConnections(c goal.Change) findings {
	if r := recognised(c); r != nil && r.Caution != "" {
		return warn(cluster, "%s", r.Caution)
	}
	return nil
}
