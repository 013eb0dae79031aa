package machine

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// configuration is what a proxy read when it started.
type configuration struct {
	NodePortAddresses []string
	json              string // empty for one that has only flags
}

func (m *Machine) examine(out *output, api API) {
	out.line("interpreter perl")
	node := api.Node(m.Name)
	if node != nil && len(node.Status.Addresses) > 0 {
		out.line("address lo 127.0.0.1/8 772")
		out.line("address", m.nic(), node.Status.Addresses[0].Address+"/24", "1")
	}
	if m.Floating.IsValid() {
		out.line("address", m.nic(), m.Floating.String()+"/32", "1")
	}
	i := slices.IndexFunc(m.workloads, func(w workload) bool { return w.process.PID != 0 })
	if i < 0 {
		return
	}
	w := m.workloads[i]
	if w.form == K3s {
		out.line("disguised whatever answers as one on port 10249")
		return
	}
	if slices.Contains(m.kernel.modes, w.process.Mode) {
		out.line("rules IPv4 present OUTPUT KUBE-SERVICES")
	} else {
		out.line("rules IPv4 missing OUTPUT KUBE-SERVICES")
	}
	if w.pod == nil {
		return
	}
	settings := kube.Object(w.config.json)
	primary := slices.Equal(w.config.NodePortAddresses, []string{"primary"}) || len(w.config.NodePortAddresses) == 0 && w.process.Mode == "nftables"
	if node != nil && primary {
		settings = settings.With([]string{node.Status.Addresses[0].Address + "/32"}, "nodePortAddresses")
	}
	if w.config.json != "" {
		out.line("settings", `{"kubeproxy.config.k8s.io":`+string(settings)+`}`)
	}
	if w.process.Stale {
		for _, ago := range []time.Duration{time.Minute, time.Second} {
			out.line("log", time.Now().Add(-ago).UTC().Format(time.RFC3339Nano), `stderr F "Failed to watch" err="Unauthorized"`)
		}
		out.line("now", fmt.Sprint(time.Now().Unix()))
	}
	// The script reads the files as they are now, and the process only did so at its start.
	c, _ := findProxy(m, api, w.pod)
	credential, err := c.configure(new(Process), new(configuration))
	if err != nil {
		return
	}
	session, err := api.Login(m.Name, credential)
	if err == nil {
		err = api.Allowed(session)
	}
	answer := "0 200 0.001"
	for text, curls := range map[string]string{"refused": "7 000 0", "x509": "60 000 0.001", "401": "0 401 0.001", "forbidden": "0 403 0.001"} {
		if err != nil && strings.Contains(err.Error(), text) {
			answer = curls
		}
	}
	out.line("api", answer, "https://the-proxys-server")
}

// Log is that of a pod's proxy, as the API serves it.
func (m *Machine) Log(pod *corev1.Pod) string {
	w := m.named(pod)
	if w == nil || w.process.PID == 0 {
		return ""
	}
	lines := []string{`"Using ` + w.process.Mode + ` Proxier"`, `"Starting service config controller"`, m.log}
	if w.process.Synced {
		lines = append(lines[:2], `"Caches are synced" controller="service config"`, `"Caches are synced" controller="endpoint slice config"`)
	}
	return time.Now().UTC().Format(time.RFC3339Nano) + " " + strings.Join(lines, "\n") + "\n"
}

// lifetime is 0 unless the container has a liveness probe on a port that no proxy serves.
func lifetime(c *corev1.Container) time.Duration {
	probe := c.LivenessProbe
	if probe == nil || probe.HTTPGet == nil || slices.Contains([]int{10249, 10256}, probe.HTTPGet.Port.IntValue()) {
		return 0
	}
	return time.Duration(probe.InitialDelaySeconds+3*max(1, probe.PeriodSeconds)) * time.Second
}

// KillProxies ends the container of each proxy that runs in a pod.
func (m *Machine) KillProxies() {
	for i, w := range m.workloads {
		if w.pod != nil && w.process.PID != 0 {
			m.kill(&m.workloads[i])
		}
	}
}

// kill ends a container, which the kubelet then starts again.
func (m *Machine) kill(w *workload) {
	w.restarts++
	w.ended = &corev1.ContainerStateTerminated{Reason: "Error", ExitCode: 2, StartedAt: w.started, FinishedAt: metav1.Now()}
	w.process, w.session, w.phase, w.due, w.killAt = Process{}, nil, starting, m.now+m.Lag.Start+time.Second, 0
}
