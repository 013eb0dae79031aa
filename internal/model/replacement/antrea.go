package replacement

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
)

func antreaPlugin() plugin {
	return plugin{
		name:          dataplane.Antrea,
		program:       "antrea-agent",
		load:          fromPod(antrea),
		plane:         antreaPlane,
		needsRestart:  true,
		serverSetting: "set kubeAPIServerOverride in antrea-agent.conf of ConfigMap antrea-config to the API server's own address",
		costs:         Costs{Removal: "connections that kube-proxy set up may break when its rules go"},
	}
}

// antreaSettings is the part of antrea-agent.conf that bears on Services (docs/antrea-proxy.md).
type antreaSettings struct {
	KubeAPIServerOverride string
	ClientConnection      struct{ Kubeconfig string }
	FeatureGates          struct{ AntreaProxy *bool }
	AntreaProxy           struct {
		Enable                              *bool
		ProxyAll                            bool
		ProxyLoadBalancerIPs                *bool
		NodePortAddresses                   []string
		SkipServices                        []string
		DisableServiceHealthCheckServer     bool
		ServiceHealthCheckServerBindAddress string
	}
}

const (
	antreaBalancerIPs   = "proxyLoadBalancerIPs"
	antreaNodePorts     = "nodePortAddresses"
	antreaSkipped       = "skipServices"
	antreaNoHealth      = "disableServiceHealthCheckServer"
	antreaHealthAddress = "serviceHealthCheckServerBindAddress"
)

func antrea(a agent) settings {
	source, key := a.file(cmp.Or(a.flag("config"), "/etc/antrea/antrea-agent.conf"))
	if source == nil {
		source, key = a.configMaps.named("antrea-config"), "antrea-agent.conf"
	}
	var config antreaSettings
	err := yaml.Unmarshal([]byte(source.Data[key]), &config)
	proxy := config.AntreaProxy
	s := settings{
		changed: changed(source.ObjectMeta, key),
		server:  cmp.Or(config.KubeAPIServerOverride, a.kubeconfigServer(config.ClientConnection.Kubeconfig), a.serviceHost()),
		behaviour: behaviour{release: a.release(), options: Options{
			antreaBalancerIPs:   strconv.FormatBool(ptr.Deref(proxy.ProxyLoadBalancerIPs, true)),
			antreaNodePorts:     strings.Join(proxy.NodePortAddresses, ","),
			antreaSkipped:       strings.Join(proxy.SkipServices, ","),
			antreaNoHealth:      strconv.FormatBool(proxy.DisableServiceHealthCheckServer),
			antreaHealthAddress: cmp.Or(proxy.ServiceHealthCheckServerBindAddress, ":"+healthPort),
		}},
	}
	s.answersHealthPort = antreaAnswersHealthPort(s.behaviour)

	where := key + " of ConfigMap " + cmp.Or(source.Name, "antrea-config")
	enabled := ptr.Deref(cmp.Or(proxy.Enable, config.FeatureGates.AntreaProxy), true)
	switch {
	case err != nil:
		s.off = "correct " + where + ": " + err.Error()
	case !enabled:
		s.off = "set antreaProxy.enable: true and antreaProxy.proxyAll: true in " + where + ", and restart the agent"
	case !proxy.ProxyAll:
		s.off = "set antreaProxy.proxyAll: true in " + where + ", and restart the agent"
	}
	return s
}

func antreaAnswersHealthPort(b behaviour) bool {
	return b.atLeast(2, 5) && b.options[antreaNoHealth] != "true" && dataplane.AnswersBalancers(b.options[antreaHealthAddress])
}

func antreaPlane(b behaviour, caches []DNSCache) dataplane.Plane {
	skipped := listed(b.options[antreaSkipped])
	translated := func(cache DNSCache) bool {
		return !slices.Contains(skipped, cache.Service) && !slices.Contains(skipped, cache.address)
	}
	plane := dataplane.Plane{Name: dataplane.Antrea, Set: map[dataplane.Feature]bool{
		dataplane.LoadBalancerIPs:      b.options[antreaBalancerIPs] == "true",
		dataplane.HealthPort:           antreaAnswersHealthPort(b),
		dataplane.HealthCheckNodePorts: b.options[antreaNoHealth] != "true",
		dataplane.DNSCache:             !slices.ContainsFunc(caches, translated),
	}}
	// With no list it takes every address that the host has when it starts, 127.0.0.1 included (cmd/antrea-agent/util.go).
	if ranges := dataplane.ParseRanges(listed(b.options[antreaNodePorts])...); len(ranges) > 0 {
		plane.NodePorts = &dataplane.Selection{Ranges: ranges}
		plane.Set[dataplane.LocalhostNodePorts] = slices.ContainsFunc(ranges, dataplane.ParseRanges("127.0.0.1/32")[0].Overlaps)
	}
	return plane
}
