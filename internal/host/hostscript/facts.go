package hostscript

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/util/cert"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Facts is what a host looks like.
type Facts struct {
	MachineID, BootID, Hostname string
	Abilities                   scripting.Abilities
	Addresses                   []Address // in the kernel's order; none where the host has no ip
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

// FactScript is the one script that planning runs on a host.
func FactScript(rules Rules) string { return factScripts()[rules] }

var factScripts = sync.OnceValue(func() map[Rules]string {
	texts := map[Rules]string{}
	for _, rules := range []Rules{RulesAlways, RulesIfAtRisk} {
		texts[rules] = scripting.Script("facts", scripting.Vars{"rules": string(rules)},
			examineCode(), netfilter.SurveyFunctions(), code()["findunits.sh"], code()["facts.sh"])
	}
	return texts
})

// Observe reads a host in one round trip.
func Observe(ctx context.Context, host remote.Runner, rules Rules) (*Facts, error) {
	reply, err := scripting.Call(ctx, host, FactScript(rules))
	if err != nil {
		return nil, err
	}
	return parseFacts(reply)
}

func parseFacts(reply scripting.Reply) (*Facts, error) {
	if err := reply.Whole(); err != nil {
		return nil, err
	}
	facts := &Facts{
		MachineID:   reply.Last("machine-id"),
		BootID:      reply.Last("boot-id"),
		Hostname:    reply.Last("hostname"),
		Abilities:   scripting.ParseAbilities(reply),
		Addresses:   parseAddresses(reply),
		K3s:         reply.Has("k3s"),
		Armed:       reply.Has("armed"),
		Proxies:     parseProxies(reply),
		Units:       parseUnits(reply),
		Exam:        parseExam(reply),
		Disguised:   cmp.Or(reply["disguised"]...),
		RulesUnread: reply.Has("rules-unread"),
	}
	var kubeletErr, manifestsErr, addonsErr, surveyErr error
	facts.Kubelet, kubeletErr = parseKubelet(reply)
	facts.Manifests, manifestsErr = parseFiles(reply["manifest"])
	facts.Addons, addonsErr = parseFiles(reply["addon"])
	facts.Netfilter, surveyErr = netfilter.ParseSurvey(reply["nf"])
	ourFilesErr := facts.readOurFiles(reply)
	if err := errors.Join(kubeletErr, manifestsErr, addonsErr, surveyErr, ourFilesErr); err != nil {
		return nil, err
	}
	return facts, nil
}

func parseKubelet(reply scripting.Reply) (Kubelet, error) {
	ca, err := scripting.Decode(reply.Last("ca"))
	return Kubelet{
		Running:           reply.Has("kubelet") || reply.Has("k3s"),
		NodeName:          reply.Last("node-name"),
		CA:                ca,
		ManifestDir:       reply.Last("manifest-dir"),
		ManifestDirExists: reply.Has("manifest-dir-exists"),
	}, err
}

func parseFiles(lines []string) (files []File, err error) {
	for _, line := range lines {
		fields := strings.Split(line, " ")
		if len(fields) != 4 {
			return nil, fmt.Errorf("the host's answer is garbled: a file's line has %d fields", len(fields))
		}
		path, pathErr := scripting.Decode(fields[0])
		data, dataErr := scripting.Decode(fields[3])
		if err := errors.Join(pathErr, dataErr); err != nil {
			return nil, err
		}
		// Copies, or each would keep its line, and so the file a second time.
		files = append(files, File{Path: string(path), Mode: strings.Clone(fields[1]), Owner: strings.Clone(fields[2]), Data: data})
	}
	slices.SortFunc(files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return files, nil
}

// readOurFiles fills in what is known of the files under Home.
func (f *Facts) readOurFiles(reply scripting.Reply) error {
	f.Specs, f.Digests = map[string][]byte{}, map[string]string{}
	for _, line := range reply["spec"] {
		id, content, _ := strings.Cut(line, " ")
		spec, err := scripting.Decode(content)
		if err != nil {
			return err
		}
		f.Specs[strings.Clone(id)] = spec
	}
	for _, line := range reply["file"] {
		digest, path, _ := strings.Cut(line, "  ")
		f.Digests[path] = digest
	}
	f.HasCredential = reply.Has("credential")
	pem, err := scripting.Decode(reply.Last("credential"))
	if certificates, parseErr := cert.ParseCertsPEM(pem); parseErr == nil {
		f.Certificate = &x509.Certificate{NotBefore: certificates[0].NotBefore, NotAfter: certificates[0].NotAfter}
	}
	return err
}
