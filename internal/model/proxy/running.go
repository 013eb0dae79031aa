package proxy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
)

// reportedAs lists the settings that are compared with a running proxy's, each with where /configz has had it since 1.31.
// MODE stands for the running mode.
var reportedAs = map[string]string{
	"mode": "", "nodePortAddresses": "", "detectLocalMode": "", "configSyncPeriod": "", "enableProfiling": "",
	"clientConnection.qps": "", "clientConnection.burst": "", "detectLocal.bridgeInterface": "", "detectLocal.interfaceNamePrefix": "",
	"iptables.masqueradeBit": "", "iptables.localhostNodePorts": "", "nftables.masqueradeBit": "",
	"ipvs.scheduler": "", "ipvs.strictARP": "", "ipvs.excludeCIDRs": "", "ipvs.tcpTimeout": "", "ipvs.tcpFinTimeout": "", "ipvs.udpTimeout": "",
	"clusterCIDR":                     "detectLocal.clusterCIDRs",
	"oomScoreAdj":                     "linux.oomScoreAdj",
	"conntrack.maxPerCore":            "linux.conntrack.maxPerCore",
	"conntrack.min":                   "linux.conntrack.min",
	"conntrack.tcpBeLiberal":          "linux.conntrack.tcpBeLiberal",
	"conntrack.tcpEstablishedTimeout": "linux.conntrack.tcpEstablishedTimeout",
	"conntrack.tcpCloseWaitTimeout":   "linux.conntrack.tcpCloseWaitTimeout",
	"conntrack.udpTimeout":            "linux.conntrack.udpTimeout",
	"conntrack.udpStreamTimeout":      "linux.conntrack.udpStreamTimeout",
	"MODE.masqueradeAll":              "linux.masqueradeAll",
	"MODE.syncPeriod":                 "syncPeriod",
	"MODE.minSyncPeriod":              "minSyncPeriod",
}

// AsRunning returns the proxy that a process really is, given its mode and what it answers on /configz, either of which
// may be empty. kube-proxy reads its file once, so an edit of a ConfigMap is not in force until a restart. The texts
// describe each such edit.
func (s Spec) AsRunning(mode string, configz []byte) (running Spec, edits []string) {
	d, err := s.draft()
	if err != nil {
		return s, nil
	}
	p, err := d.process()
	if err != nil || p.file == nil {
		return s, nil
	}
	var document map[string]object
	_ = json.Unmarshal(configz, &document) // without it, only the mode is compared
	reported := document["kubeproxy.config.k8s.io"]
	declared := p.effective()
	mode = cmp.Or(mode, declared["mode"])

	p.config["mode"] = mode
	for _, field := range slices.Sorted(maps.Keys(reportedAs)) {
		later := reportedAs[field]
		// IPVS mode takes masqueradeAll from the section of iptables.
		field = strings.Replace(strings.Replace(field, "MODE", mode, 1), "ipvs.masqueradeAll", "iptables.masqueradeAll", 1)
		value, found := reportedValue(reported, field)
		if !found && later != "" {
			value, found = reportedValue(reported, later)
		}
		if field == "nodePortAddresses" {
			value = unresolved(value, declared[field])
		}
		// The default of this one has changed between versions.
		if found && (field != "ipvs.minSyncPeriod" || declared[field] != "") {
			p.adopt(field, value, declared)
		}
	}
	actual := p.effective()
	for _, field := range changedKeys(declared, actual) {
		edits = append(edits, fmt.Sprintf("%s is set to %s, and runs as %s", field, cmp.Or(declared[field], "nothing"), cmp.Or(actual[field], "nothing")))
	}
	if len(edits) == 0 || p.saveConfig() != nil {
		return s, edits
	}
	running, err = d.seal()
	if err != nil {
		return s, edits
	}
	return running, edits
}

// unresolved undoes what kube-proxy does to nodePortAddresses when it starts: it replaces each keyword by ranges, and
// "primary", which is the default of nftables mode, by the node's own addresses (cmd/kube-proxy/app/server.go).
func unresolved(reported any, declared string) any {
	words := strings.Split(declared, ",")
	var expanded []string
	for _, word := range words {
		expanded = append(expanded, ExpandNodePortWord(word)...)
	}
	list, _ := reported.([]any)
	var others []string // than the node's own addresses
	for _, item := range list {
		text := fmt.Sprint(item)
		prefix, _ := netip.ParsePrefix(text)
		if !prefix.IsSingleIP() || slices.Contains(expanded, text) {
			others = append(others, text)
		}
	}
	hasOwn := len(others) < len(list)
	if len(list) > 0 && hasOwn == slices.Contains(words, "primary") && slices.Equal(others, expanded) {
		asDeclared, _ := flagValue(configFieldType(nodePortsField), declared, nil) // a list cannot be malformed
		return asDeclared
	}
	if hasOwn && len(others) == 0 {
		return []any{"primary"}
	}
	return reported
}

// adopt sets a field unless it already means the same, so that the file keeps its form.
func (p *process) adopt(field string, value any, declared values) {
	if list, isList := value.([]any); isList && field == "clusterCIDR" {
		value = strings.ReplaceAll(strings.Trim(fmt.Sprint(list), "[]"), " ", ",")
	}
	if number, isNumber := value.(float64); isNumber && number == float64(int64(number)) {
		value = int64(number)
	}
	alone := object{"mode": p.config["mode"]}
	jsontree.Put(alone, field, value)
	if meaning(alone)[field] != strings.ReplaceAll(declared[field], " ", "") {
		jsontree.Put(p.config, field, value)
	}
}

// reportedValue ignores case, since /configz has the names of Go's fields.
func reportedValue(reported object, dotted string) (value any, found bool) {
	first, rest, nested := strings.Cut(dotted, ".")
	for key, value := range reported {
		if !strings.EqualFold(key, first) {
			continue
		}
		if child, _ := value.(object); nested {
			return reportedValue(child, rest)
		}
		return value, true
	}
	return nil, false
}

// killedWithin is the longest that the kubelet's probes take to end a container of the pod that fails them.
func killedWithin(pod *corev1.PodSpec) (longest time.Duration) {
	seconds := func(p *corev1.Probe) int32 {
		if p == nil {
			return 0
		}
		// One period more, since the kubelet may start each probe that much late.
		return p.InitialDelaySeconds + (cmp.Or(p.FailureThreshold, 3)+1)*max(cmp.Or(p.PeriodSeconds, 10), p.TimeoutSeconds)
	}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		longest = max(longest, time.Duration(seconds(container.StartupProbe)+seconds(container.LivenessProbe))*time.Second)
	}
	return longest
}
