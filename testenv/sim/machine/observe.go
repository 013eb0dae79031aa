package machine

import (
	"bytes"
	"cmp"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

const (
	kubeletPID    = "700"
	proxyDir      = hostscript.Home + "/proxy"
	credentialDir = hostscript.Home + "/credential"
)

func (m *Machine) facts(out *output, api API, s Script) {
	report := func(key, name string) {
		f := m.files[name]
		out.line(key, encode(name), f.Mode, f.Owner, encode(f.Data))
	}
	out.line("machine-id", m.MachineID())
	out.line("boot-id", m.BootID())
	out.line("hostname", m.Name)
	if m.k3s {
		out.line("k3s")
	} else {
		if m.Kubelet != Stopped {
			out.line("kubelet", kubeletPID)
		}
		out.line("ca", encode(m.CA))
	}
	if !m.k3s && m.ManifestDir != "" {
		out.line("manifest-dir", m.ManifestDir)
		if m.isDir(m.ManifestDir) {
			out.line("manifest-dir-exists")
		}
		for _, name := range m.visible(m.ManifestDir) {
			if data := m.files[name].Data; bytes.Contains(data, []byte("kube-proxy")) {
				report("manifest", name)
			}
		}
	}
	const addons = "/etc/kubernetes/addons"
	for _, name := range append(m.visible(addons+"/kube-proxy"), m.visible(addons)...) {
		if strings.HasPrefix(name, addons+"/kube-proxy") && strings.HasSuffix(name, ".yaml") {
			report("addon", name)
		}
	}
	for _, dir := range children(m.dirs, proxyDir) {
		out.line("spec", path.Base(dir), encode(m.File(dir+"/spec.json").Data))
	}
	for _, f := range append(m.Files(proxyDir), m.Files(credentialDir)...) {
		out.line("file", m.files[f.Path].digest, "", f.Path)
	}
	if m.isDir(credentialDir) {
		out.line("credential", encode(certificates(m.File(credentialDir+"/client.pem").Data)))
	}
	m.reportUnits(out)
	if m.watchdog.armed() || m.exists(standbyRecord) {
		out.line("armed")
	}
	m.examine(out, api)
	// Its kernel has IPVS.
	if mode := m.reportProxies(out); mode == "iptables" && m.kernel.node().OnlyMode(mode) && hostscript.Rules(s.vars["rules"]) != hostscript.RulesAlways && !m.AlwaysListsRules {
		out.line("rules-unread")
	} else {
		*out = append(*out, m.Rules()...)
	}
	out.line("end")
}

func certificates(pem []byte) (found []byte) {
	inside := false
	for line := range bytes.Lines(pem) {
		inside = inside || bytes.Contains(line, []byte("BEGIN CERTIFICATE"))
		if inside {
			found = append(found, line...)
			inside = !bytes.Contains(line, []byte("END CERTIFICATE"))
		}
	}
	return found
}

func (m *Machine) reportProxies(out *output) (mode string) {
	processes := slices.DeleteFunc(m.Processes(), func(p Process) bool { return p.Form == K3s })
	for _, p := range processes {
		out.line("proxy", strconv.Itoa(p.PID), cmp.Or(p.PodUID, "-"), cmp.Or(p.NodeName, "-"))
	}
	if len(processes) == 0 {
		return ""
	}
	// The oldest holds the port.
	p := processes[0]
	out.line("mode", p.Mode)
	const lastSync = `kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family=%q} 9.466848e+08`
	if p.Synced {
		out.line("metric", fmt.Sprintf(lastSync, "IPv4"))
	} else if m.fault(p) == OnlyIPv6 {
		out.line("metric", fmt.Sprintf(lastSync, "IPv6"))
	}
	if p.Mode == "iptables" && !skew.OlderThan(p.Version, 31) {
		out.line("metric", fmt.Sprint("kubeproxy_iptables_localhost_nodeports_accepted_packets_total ", m.LocalhostConnections))
	}
	out.line("metric", fmt.Sprintf("kubernetes_build_info{git_version=%q} 1", p.Version))
	if server, err := url.Parse(p.Server); err == nil && server.Host != "" {
		out.line("api-host", server.Host)
	}
	return p.Mode
}

func (m *Machine) read(out *output, s Script) {
	for name := range strings.FieldsSeq(s.vars["paths"]) {
		if f := m.File(string(decode(name))); f.Data != nil {
			out.line("content", name, encode(f.Data))
		}
	}
}

func (m *Machine) pulse(out *output, s Script) {
	m.watchdog.beat = m.watchdog.armed()
	if m.watchdog.fired != "" {
		out.line("fired")
	}
	m.reportProxies(out)
	if s.vars["names"] != "" && (m.now < m.nameFreeAt || slices.ContainsFunc(m.Processes(), func(p Process) bool { return p.Form == Static })) {
		out.line("name-taken")
	}
	if s.vars["logs"] != "" && m.log != "" {
		out.line("log", encode(m.log+"\n"))
	}
}

func (m *Machine) checkKubelet(out *output, s Script) {
	switch dir := s.vars["dir"]; {
	case m.Kubelet == Stopped:
		out.line("trouble the kubelet is not running")
	case m.Kubelet == Frozen:
		out.line("trouble the kubelet (process " + kubeletPID + ") is frozen")
	case m.isDir(dir) && (dir != m.ManifestDir || m.watchAt > m.now):
		out.line("unwatched")
	}
	if m.isDir(s.vars["dir"]) && m.hasDeadContainers() {
		out.line("back-off")
	}
}

func (m *Machine) reach(api API, s Script) error {
	session, err := api.Login(m.Name, Credential{Server: s.vars["server"], CA: m.File(credentialDir + "/ca.crt").Data, Token: string(m.File(credentialDir + "/token").Data)})
	if err == nil {
		err = api.Allowed(session)
	}
	if err != nil {
		return &remote.ExitError{Status: 22, Stderr: "curl: (22) " + err.Error() + "\n"}
	}
	return nil
}
