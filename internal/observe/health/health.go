// Package health gives the one verdict on a node, from what it does now. Status, plans, handovers and rollbacks all
// use it. Judge is a pure function; the rest of the package gathers evidence for it.
package health

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
)

// Kind says what could mend a fault.
type Kind int

const (
	// Process is a fault of the running proxy, which a restart may mend.
	Process Kind = iota + 1
	// Connection is one that an outage of the API also causes, and that then passes by itself.
	Connection
	// Traffic is a Service that fails for no cause that we can name. A restart may mend it.
	Traffic
	// Settings is one that the same proxy would have again.
	Settings
	// Permission is an account that may not read Services. A restart would also end the watches that still work.
	Permission
)

// Verdict is healthy when it is zero.
type Verdict struct {
	Kind  Kind
	Fault string

	lost *lostWays // nil unless the fault is about certain ways into Services
}

// Healthy reports whether no fault was found.
func (v Verdict) Healthy() bool { return v.Kind == 0 }

// SurvivesRestart reports whether a restart is of no use.
func (v Verdict) SurvivesRestart() bool { return v.Kind == Settings || v.Kind == Permission }

// Acceptable reports whether an operator could mean to live with the fault.
func (v Verdict) Acceptable() bool { return v.Kind == Settings || v.Kind == Traffic }

func fault(kind Kind, format string, args ...any) Verdict {
	return Verdict{Kind: kind, Fault: fmt.Sprintf(format, args...)}
}

// Evidence is what was seen of a node that should run one proxy. Either Host or API is set.
type Evidence struct {
	Node      string
	Addresses []netip.Addr // one for each IP family, the primary first
	Host      *hostscript.Facts
	API       *Report
	Restarts  string          // from RestartLoop
	Failing   []probe.Finding // from GlanceAtServices
}

// Judge returns the first fault, with causes before their effects.
func Judge(e Evidence) Verdict {
	checks := []func(Evidence) Verdict{restarts, reportedByAPI}
	if e.Host != nil {
		checks = []func(Evidence) Verdict{restarts, runs, logsIn, hasSynced, keepsWatching, hasItsName, hasRules, servesNodePorts}
	}
	for _, check := range append(checks, carriesTraffic) {
		if verdict := check(e); !verdict.Healthy() {
			return verdict
		}
	}
	return Verdict{}
}

// Unchecked lists what the verdict had to leave out.
func Unchecked(e Evidence) (gaps []string) {
	if e.Host == nil {
		return e.API.gaps()
	}
	exam := e.Host.Exam
	add := func(what, reason string) { gaps = append(gaps, fmt.Sprintf("%s (%s)", what, reason)) }
	if e.Host.Proxies.Unverifiable {
		add("whether the proxy has synced", "that takes "+scripting.HTTPClients)
	}
	if exam.Login.Server == "" || exam.Login.Unchecked != "" {
		add("the proxy's credential", cmp.Or(exam.Login.Unchecked, "the host did not try it"))
	}
	if len(exam.Links.Families) == 0 || exam.Links.Unchecked != "" {
		add("the proxy's rules", cmp.Or(exam.Links.Unchecked, "its mode is not known"))
	}
	if exam.HealthPortSilent {
		add("whether the proxy can write its rules", "its health port does not answer")
	}
	if len(e.Host.Addresses) == 0 && len(e.NodePortRanges()) > 0 {
		add("whether nodePortAddresses matches an address of the node", "that takes the program ip")
	}
	return gaps
}

func restarts(e Evidence) Verdict {
	if e.Restarts != "" {
		return fault(Process, "%s", e.Restarts)
	}
	return Verdict{}
}

func runs(e Evidence) Verdict {
	if len(e.Host.Proxies.Processes) == 0 {
		return fault(Process, "no kube-proxy process runs")
	}
	return Verdict{}
}

func logsIn(e Evidence) Verdict {
	login := e.Host.Exam.Login
	switch {
	case login.Status == http.StatusUnauthorized:
		return fault(Process, "the API refuses kube-proxy's credential, which has expired or was revoked, so Services go stale")
	case login.Status == http.StatusForbidden:
		return fault(Permission, "kube-proxy's account may not list Services: bind it to the ClusterRole system:node-proxier")
	case login.Unreachable:
		return fault(Connection, "kube-proxy cannot connect to the API at %s, so Services go stale", login.Server)
	case login.Untrusted && e.Host.Exam.Disconnected:
		return fault(Process, "kube-proxy does not trust the certificate of the API at %s, so Services go stale", login.Server)
	}
	return Verdict{}
}

func hasSynced(e Evidence) Verdict {
	proxies := e.Host.Proxies
	switch {
	case proxies.Unverifiable || proxies.SyncedFor(Families(e.Addresses)[:min(1, len(e.Addresses))]):
		return Verdict{}
	case proxies.Mode == "":
		return fault(Process, "kube-proxy runs but reports no sync: its metrics port does not answer")
	}
	return fault(Process, "kube-proxy runs but reports no sync")
}

// keepsWatching covers a process whose files are right while its memory is not. One that has only lost its connection,
// as all do when an API server restarts, is healthy if it could log in again.
func keepsWatching(e Evidence) Verdict {
	exam := e.Host.Exam
	if verdict := judgeLog(exam.Log, exam.Now); !verdict.Healthy() {
		return verdict
	}
	if exam.Disconnected && exam.Login.Status != http.StatusOK {
		return fault(Connection, "kube-proxy has no connection to the API, so Services go stale")
	}
	return Verdict{}
}

func hasItsName(e Evidence) Verdict {
	return judgeName(strings.ToLower(cmp.Or(e.Host.Proxies.Processes[0].NodeName, e.Host.Hostname)), e.Node)
}

func judgeName(name, node string) Verdict {
	if name != "" && name != node {
		return fault(Settings, "kube-proxy takes itself for node %q, not %q, so it does not find local endpoints: set --hostname-override with kube_proxy_patches", name, node)
	}
	return Verdict{}
}

const stuck = "kube-proxy says that it cannot write its rules, so Services go stale"

func hasRules(e Evidence) Verdict {
	for i, family := range Families(e.Addresses) {
		served := i == 0 || slices.Contains(e.Host.Proxies.Families, family)
		links := e.Host.Exam.Links.Families[family]
		switch {
		case !served || len(links.Lost) == 0:
		case links.Present == 0:
			return fault(Process, "kube-proxy's %s rules are gone from the kernel", family)
		default:
			return fault(Process, "some of kube-proxy's %s rules are gone from the kernel: %s", family, display.Phrases(links.Lost))
		}
	}
	if e.Host.Exam.Stuck {
		return fault(Process, stuck)
	}
	return Verdict{}
}

func carriesTraffic(e Evidence) Verdict { return JudgeTraffic(e.Failing) }

// Families names the IP family of each address.
func Families(addresses []netip.Addr) []corev1.IPFamily {
	families := make([]corev1.IPFamily, len(addresses))
	for i, address := range addresses {
		families[i] = corev1.IPv4Protocol
		if address.Is6() {
			families[i] = corev1.IPv6Protocol
		}
	}
	return families
}
