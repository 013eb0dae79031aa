package hostscript

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Proxies describes the kube-proxy processes. With several, the metrics are of whichever holds the port.
type Proxies struct {
	Processes     []Process
	Synced        bool
	Families      []corev1.IPFamily // those that have synced; before 1.33, kube-proxy does not say
	Mode, Version string
	APIHosts      []string // each HOST:PORT that has answered its requests
	// LocalhostConnections counts those made to NodePorts on 127.0.0.1. iptables mode does that from 1.31.
	LocalhostConnections int
	CountsLocalhost      bool // it has that counter, for which the kernel needs nfacct
	Unverifiable         bool // the host has nothing that can fetch the metrics
}

// SyncedFor reports whether the rules of all these families are written. Each family syncs by itself, and one without
// Services is done long before the other.
func (p Proxies) SyncedFor(families []corev1.IPFamily) bool {
	pending := func(family corev1.IPFamily) bool { return !slices.Contains(p.Families, family) }
	return p.Synced && (len(p.Families) == 0 || !slices.ContainsFunc(families, pending))
}

// Process is one kube-proxy.
type Process struct {
	PID      int
	PodUID   string // empty outside a pod
	NodeName string // empty when it goes by the host name
}

// Static tells a static pod by its UID, which is a bare hash where the API server's are UUIDs.
func (p Process) Static() bool { return p.PodUID != "" && !strings.ContainsAny(p.PodUID, "-_") }

// parseProxies reads the lines of proxies.sh.
func parseProxies(reply scripting.Reply) Proxies {
	p := Proxies{Mode: reply.Last("mode"), APIHosts: slices.Compact(reply["api-host"]), Unverifiable: scripting.ParseAbilities(reply).NoHTTP}
	for _, line := range reply["proxy"] {
		var process Process
		// A line that does not scan still counts as a process.
		_, _ = fmt.Sscan(line, &process.PID, &process.PodUID, &process.NodeName)
		process.PodUID = strings.Trim(process.PodUID, "-")
		process.NodeName = strings.Trim(process.NodeName, "-")
		// Between fork and exec, a child of kube-proxy's has its name.
		samePod := func(other Process) bool { return other.PodUID == process.PodUID }
		if process.PodUID == "" || !slices.ContainsFunc(p.Processes, samePod) {
			p.Processes = append(p.Processes, process)
		}
	}
	for _, line := range reply["metric"] {
		p.readMetric(line)
	}
	return p
}

var gitVersion = regexp.MustCompile(`git_version="([^"]*)"`)

func (p *Proxies) readMetric(line string) {
	value, _ := strconv.ParseFloat(line[strings.LastIndex(line, " ")+1:], 64) // a garbled one counts as 0
	version := gitVersion.FindStringSubmatch(line)
	switch {
	case version != nil:
		p.Version = version[1]
	case strings.Contains(line, "localhost_nodeports"):
		p.LocalhostConnections = int(value)
		p.CountsLocalhost = true
	case value > 0:
		// This is the time of the last sync. Nothing else proves one, since /healthz answers 200 before the first.
		p.Synced = true
		for _, family := range []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol} {
			if strings.Contains(line, string(family)) {
				p.Families = append(p.Families, family)
			}
		}
	}
}

// Embedded asks the default metrics port. The answer has a Mode if a proxy runs, and never a process.
func Embedded(ctx context.Context, host remote.Runner) (Proxies, error) {
	r, err := scripting.Call(ctx, host, script("embedded", nil, "proxies"))
	return parseProxies(r), err
}
