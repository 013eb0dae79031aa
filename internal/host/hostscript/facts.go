package hostscript

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/host/shell"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Facts is what a host looks like.
type Facts struct {
	MachineID, BootID, Hostname string
	Kubelet                     Kubelet
	K3s                         bool
	Manifests                   []File            // those that mention kube-proxy, in the kubelet's order
	Addons                      []File            // the addon manager's kube-proxy manifests
	Specs                       map[string][]byte // the stored spec in each of our proxy directories
	Digests                     map[string]string // of the files in those directories and of the credential, by path
	HasCredential               bool
	Certificate                 *x509.Certificate // only its dates; nil unless the first release gave the node one
	Armed                       bool
	Proxies                     Proxies
	Units                       Units
	Exam                        Exam
	Disguised                   string // what runs a proxy under another name
	Netfilter                   netfilter.Survey
	RulesUnread                 bool // a glance found no leftovers, and Netfilter is empty
}

// Rules says when a host's netfilter rules are read. That costs more than all other facts together, and grows with
// the Services.
type Rules string

const (
	// RulesAlways is for whatever may count or clean leftovers.
	RulesAlways Rules = "always"
	// RulesIfAtRisk reads them where no proxy runs, where a glance finds leftovers, or where a restart could delete
	// someone else's IPVS servers.
	RulesIfAtRisk Rules = "if-at-risk"
)

// Kubelet is read from the running process, or from kubeadm's files when there is none.
type Kubelet struct {
	Running           bool
	NodeName          string
	CA                []byte
	ManifestDir       string // empty when static pods are switched off
	ManifestDirExists bool
}

// Proxies describes the kube-proxy processes. With several, the metrics are of whichever holds the port.
type Proxies struct {
	Processes     []Process
	Synced        bool
	Families      []corev1.IPFamily // those that have synced; before 1.33, kube-proxy does not say
	Mode, Version string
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

// FactScript is the one script that planning runs on a host.
func FactScript(rules Rules) string { return factScripts()[rules] }

var factScripts = sync.OnceValue(func() map[Rules]string {
	texts := map[Rules]string{}
	for _, rules := range []Rules{RulesAlways, RulesIfAtRisk} {
		texts[rules] = script("facts", shell.Vars{"rules": string(rules)}, "proxies", "examine", "services") + netfilter.SurveyScript() + "\necho end\n"
	}
	return texts
})

// Observe reads a host in one round trip.
func Observe(ctx context.Context, host remote.Runner, rules Rules) (*Facts, error) {
	r, err := shell.Call(ctx, host, FactScript(rules))
	if err != nil {
		return nil, err
	}
	return parseFacts(r)
}

func parseFacts(r shell.Reply) (*Facts, error) {
	// Half an answer would make a proxy look absent.
	if !r.Has("end") {
		return nil, fmt.Errorf("the host's answer was cut short: %w", remote.ErrInterrupted)
	}
	var failure error
	must := func(text string) []byte {
		data, err := shell.Decode(text)
		if err != nil {
			failure = err
		}
		return data
	}
	// Cloning lets the host's whole answer be freed.
	word := func(key string) string { return strings.Clone(r.Last(key)) }
	f := &Facts{
		MachineID: word("machine-id"), BootID: word("boot-id"), Hostname: word("hostname"),
		Kubelet: Kubelet{
			Running: r.Has("kubelet") || r.Has("k3s"), NodeName: word("node-name"), CA: must(r.Last("ca")),
			ManifestDir: word("manifest-dir"), ManifestDirExists: r.Has("manifest-dir-exists"),
		},
		K3s: r.Has("k3s"), Armed: r.Has("armed"), HasCredential: r.Has("credential"), RulesUnread: r.Has("rules-unread"),
		Specs: map[string][]byte{}, Digests: map[string]string{},
		Proxies: parseProxies(r), Units: parseUnits(r), Exam: parseExam(r), Disguised: strings.Clone(cmp.Or(r["disguised"]...)),
	}
	for key, files := range map[string]*[]File{"manifest": &f.Manifests, "addon": &f.Addons} {
		for _, line := range r[key] {
			fields := strings.Split(line, " ")
			if len(fields) != 4 {
				return nil, fmt.Errorf("the host's answer is garbled: a %s line has %d fields", key, len(fields))
			}
			*files = append(*files, File{Path: string(must(fields[0])), Mode: strings.Clone(fields[1]), Owner: strings.Clone(fields[2]), Data: must(fields[3])})
		}
		slices.SortFunc(*files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	}
	for _, line := range r["spec"] {
		id, content, _ := strings.Cut(line, " ")
		f.Specs[strings.Clone(id)] = must(content)
	}
	for _, line := range r["file"] {
		digest, path, _ := strings.Cut(strings.Clone(line), "  ")
		f.Digests[path] = digest
	}
	if certificates, err := cert.ParseCertsPEM(must(r.Last("credential"))); err == nil {
		f.Certificate = &x509.Certificate{NotBefore: certificates[0].NotBefore, NotAfter: certificates[0].NotAfter}
	}
	if failure != nil {
		return nil, failure
	}
	var err error
	f.Netfilter, err = netfilter.ParseSurvey(r["nf"])
	return f, err
}

var gitVersion = regexp.MustCompile(`git_version="([^"]*)"`)

func parseProxies(r shell.Reply) Proxies {
	p := Proxies{Mode: strings.Clone(r.Last("mode")), Unverifiable: r.Has("no-http-client")}
	for _, line := range r["proxy"] {
		var process Process
		// A line that does not scan still counts as a process.
		_, _ = fmt.Sscan(line, &process.PID, &process.PodUID, &process.NodeName)
		process.PodUID, process.NodeName = strings.Trim(process.PodUID, "-"), strings.Trim(process.NodeName, "-")
		// Between fork and exec, a child of kube-proxy's has its name.
		if process.PodUID == "" || !slices.ContainsFunc(p.Processes, func(other Process) bool { return other.PodUID == process.PodUID }) {
			p.Processes = append(p.Processes, process)
		}
	}
	for _, line := range r["metric"] {
		value, _ := strconv.ParseFloat(line[strings.LastIndex(line, " ")+1:], 64)
		if match := gitVersion.FindStringSubmatch(line); match != nil {
			p.Version = strings.Clone(match[1])
		} else if strings.Contains(line, "localhost_nodeports") {
			p.LocalhostConnections = int(value)
			p.CountsLocalhost = true
		} else if value > 0 {
			// /healthz answers 200 before the first sync; only this timestamp proves one.
			p.Synced = true
			for _, family := range []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol} {
				if strings.Contains(line, string(family)) {
					p.Families = append(p.Families, family)
				}
			}
		}
	}
	return p
}
