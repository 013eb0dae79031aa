// Package machine simulates one Kubernetes host: its files, its kubelet, its kube-proxy processes, and the answers
// that our scripts would give there. It starts no goroutine and reads no clock; its owner calls Sync.
package machine

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
)

// API is what a host needs of its cluster. Objects are shared and must not be changed. Missing ones are nil.
type API interface {
	Node(name string) *corev1.Node
	// Pods lists the pods bound to a node, mirrors included, in a stable order.
	Pods(node string) []*corev1.Pod
	ConfigMap(namespace, name string) *corev1.ConfigMap
	// PutPod stores a pod's status, or creates a mirror pod.
	PutPod(*corev1.Pod)
	// AgentSettings is what a network plugin's agent would read now.
	AgentSettings(*corev1.Pod) AgentSettings
	Services() []*corev1.Service
	// RemovePod deletes a pod with no grace period.
	RemovePod(*corev1.Pod)
	Warn(pod *corev1.Pod, reason, message string)
	// Login connects from a node. The session says, at any later time, why it may no longer watch Services.
	Login(node string, with Credential) (Session, error)
	Allowed(Session) error
	// Serves says whether the node with this address, if there is one, answers on NodePorts.
	Serves(netip.Addr) (serves, isNode bool)
	// Health is what a health port of some node answers.
	Health(netip.AddrPort) probe.Answer
}

// Credential is what a client presents: a service account's name, a token or a certificate.
type Credential struct {
	Server                    string // empty means the kubernetes Service
	CA, Certificate, Key      []byte
	Token                     string
	Namespace, ServiceAccount string
}

// Session is an authenticated client.
type Session struct {
	User, UID string
	Token     string
	Expires   time.Time
}

// Lag is how long things take. The zero value makes everything happen at once.
type Lag struct {
	Exit, Start, Sync time.Duration
	Watch             time.Duration // until the kubelet notices a manifest directory that was missing
}

// Kubelet is the state of the kubelet's process.
type Kubelet int

// A frozen or stopped kubelet leaves its containers running.
const (
	Running Kubelet = iota
	Frozen
	Stopped
)

// Replacement is the state of another Service implementation on the host.
type Replacement int

// A broken replacement looks ready in the API and carries no traffic.
const (
	NoReplacement Replacement = iota
	WorkingReplacement
	BrokenReplacement
)

// Stats is what the host's proxies went through.
type Stats struct {
	Starts       int
	Fallbacks    int // manifests that the watchdog has installed
	MostAtOnce   int
	Unserved     time.Duration // in total, without a synced proxy
	LongestGap   time.Duration
	RulesDeleted int // times that the replacement deleted a proxy's rules
	Evictions    int // pods that the kubelet ended to admit a critical one
}

// Machine is not safe for concurrent use. Call Sync after changing a field.
type Machine struct {
	Name        string // of the host and of its Node
	ManifestDir string // empty when static pods are switched off
	CA          []byte
	Lag         Lag
	Kubelet     Kubelet
	DiskFull    bool // all but /run
	StaleWatch  bool // the kubelet hears of no new pod from the API
	// NoCRIClient is set on a host with neither crictl nor curl, where only the kubelet can remove a dead container.
	NoCRIClient bool
	Replacement Replacement
	AgentHangs  bool       // the replacement's agent never gets ready to serve
	NIC         string     // the name of its interface; eth0 by default
	Floating    netip.Addr // a second address on that, if it has one
	// AgentCannotLoad is the same for a Felix that has taken the old data plane down first, so that nothing is served.
	AgentCannotLoad bool
	// AgentCutsOff is a Felix that says it is ready, and has attached programs that drop every packet. Only the firing of
	// the lifeline is simulated: the host stays within reach, and kube-proxy's rules serve it.
	AgentCutsOff bool
	// AgentLosesTunnel is a Felix that cannot reach other nodes' pods after it has changed its data plane, until its pod is replaced.
	AgentLosesTunnel bool
	FilterRules      string // the host's own, as iptables -S prints them
	// LocalhostConnections is what an iptables-mode proxy has counted of connections to NodePorts on 127.0.0.1.
	LocalhostConnections int
	Loss                 Loss
	// AlwaysListsRules makes the facts hold them even when they were not asked for.
	AlwaysListsRules bool
	// Fault decides the fate of proxies that have not synced yet. Nil leaves them healthy.
	Fault func(Process) Fault
	// Command answers scripts that are not ours, such as a node hook. Nil refuses them.
	Command       func(m *Machine, script string) ([]byte, error)
	Stats         Stats
	Unit          Unit   // that runs a proxy, if one does
	InstallerUnit string // k3s's or RKE2's

	files        map[string]*file
	dirs         map[string]string // permissions by path
	workloads    []workload
	lifeline     lifeline
	kernel       kernel
	images       []string
	k3s          bool
	fence        fence
	watchdog     watchdog
	restarts     map[uid]restart
	agent        agent
	healthChecks healthChecks
	log          string
	boots        int
	lastPID      int
	serving      bool

	now, gap, watchAt time.Duration
	nameFreeAt        time.Duration // of a static proxy's pod, which ends after its process
}

// New returns a host with a running kubelet and an empty manifest directory.
func New(name string, ca []byte) *Machine {
	m := &Machine{
		Name: name, CA: ca, ManifestDir: "/etc/kubernetes/manifests",
		files: map[string]*file{}, dirs: map[string]string{"/": "755"}, lastPID: 1000,
	}
	m.mkdir(m.ManifestDir, "755")
	m.mkdir("/var/lib", "755")
	return m
}

// Clone returns an independent copy.
func (m *Machine) Clone() *Machine {
	c := *m
	c.files, c.dirs, c.workloads = maps.Clone(m.files), maps.Clone(m.dirs), slices.Clone(m.workloads)
	c.restarts = maps.Clone(m.restarts)
	c.kernel.live = nil
	return &c
}

// MachineID is the content of /etc/machine-id.
func (m *Machine) MachineID() string { return hash(m.Name) }

// BootID changes with every Reboot.
func (m *Machine) BootID() string { return uuid(hash(fmt.Sprint(m.Name, " boot ", m.boots))) }

func hash(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))[:32] }

func uuid(h string) string {
	return h[:8] + "-" + h[8:12] + "-" + h[12:16] + "-" + h[16:20] + "-" + h[20:]
}

// Next is the time of the next thing that will happen unprompted.
func (m *Machine) Next() (at time.Duration, found bool) {
	consider := func(t time.Duration) {
		if t > m.now && (!found || t < at) {
			at, found = t, true
		}
	}
	consider(m.watchAt)
	consider(m.watchdog.tick)
	consider(m.agent.exitAt)
	consider(m.agent.readyAt)
	for _, w := range m.workloads {
		consider(w.due)
		consider(w.killAt)
	}
	return at, found
}

// Sync moves the host's clock, which may count from any origin, and reacts to the cluster as it is.
func (m *Machine) Sync(api API, now time.Duration) {
	for at, found := m.Next(); found && at < now; at, found = m.Next() {
		m.step(api, at)
	}
	m.step(api, max(now, m.now))
}

func (m *Machine) step(api API, now time.Duration) {
	if !m.serving {
		m.gap += now - m.now
		m.Stats.Unserved += now - m.now
		m.Stats.LongestGap = max(m.Stats.LongestGap, m.gap)
	}
	m.now = now
	m.tickWatchdog()
	m.runKubelet(api)
	m.serving = false
	for i := range m.workloads {
		w := &m.workloads[i]
		m.runProxy(api, w)
		m.serving = m.serving || w.process.Synced && !w.process.Stale
	}
	if m.serving {
		m.gap = 0
	}
	m.runAgent(api)
	m.passHealthChecks(api)
	m.report(api)
}

// ResetStats counts from now.
func (m *Machine) ResetStats() { m.Stats, m.gap = Stats{MostAtOnce: len(m.Processes())}, 0 }

// Reboot loses the processes, the kernel's rules, the mounts and /run.
func (m *Machine) Reboot() {
	m.boots++
	m.wakeStandby()
	m.restarts = nil
	m.agent = agent{}
	m.workloads = slices.DeleteFunc(m.workloads, func(w workload) bool { return w.pod != nil })
	for i := range m.workloads {
		m.workloads[i].process.Synced = false
	}
	m.kernel, m.fence, m.watchdog, m.Kubelet = kernel{}, fence{}, watchdog{}, Running
	m.lifeline = lifeline{}
}

// RestartKubelet gives rejected static pods another chance, and leaves containers running.
func (m *Machine) RestartKubelet() {
	m.Kubelet = Running
	m.workloads = slices.DeleteFunc(m.workloads, func(w workload) bool { return w.phase == rejected && w.form == Static })
}

// Serves reports whether a connection to a Service would succeed. Rules outlive the proxy that wrote them.
func (m *Machine) Serves() bool {
	if m.AgentCannotLoad && m.agent.Serves {
		return false
	}
	return m.Replacement == WorkingReplacement || len(m.kernel.modes) > 0
}
