package health

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// RestartLoop describes a container that keeps ending, until it has outlived its last life twice over.
func RestartLoop(pod *corev1.Pod, now time.Time) string {
	const slack, stable = 30 * time.Second, 10 * time.Minute // the kubelet too forgives a container after ten minutes
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		last, running := status.LastTerminationState.Terminated, status.State.Running
		if status.RestartCount < 2 || last == nil || last.Reason == endedByReboot || running == nil {
			continue
		}
		if life := last.FinishedAt.Sub(last.StartedAt.Time); life < stable && now.Sub(running.StartedAt.Time) < 2*life+slack {
			return fmt.Sprintf("container %s restarts in a loop: %d times so far, last after %s (%s, exit status %d); see its probes and limits",
				status.Name, status.RestartCount, life, last.Reason, last.ExitCode)
		}
	}
	return ""
}

const endedByReboot = "Unknown"

// Restarts counts those of all the pod's containers, unless the last was a reboot's.
func Restarts(pod *corev1.Pod) (count int) {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if last := status.LastTerminationState.Terminated; last == nil || last.Reason != endedByReboot {
			count += int(status.RestartCount)
		}
	}
	return count
}

// Pod is a proxy to ask through the API.
type Pod struct {
	kube.Ref
	Container  string
	HealthPort int             // 0 to leave it unasked
	Family     corev1.IPFamily // the node's primary one
	New        bool            // its whole log is worth reading
}

// Report is what a proxy's health port and log say.
type Report struct {
	Synced bool
	// Written is set when the health port shows rules that are younger than that sync of its caches. From 1.33 it can.
	Written         bool
	Mode            string
	PortErr, LogErr error

	starting, stuck bool
	syncedAt        time.Time
	nodeName        string // set only where the API knows no such Node
	watching        Verdict
}

var (
	syncedServices  = regexp.MustCompile(`Caches are synced.*service config`)
	syncedEndpoints = regexp.MustCompile(`Caches are synced.*endpoint slice config`)
	namedWait       = regexp.MustCompile(`Waiting for caches to sync.*config`)
	logOfAStart     = regexp.MustCompile(`Starting service config controller|Successfully retrieved node|Failed to retrieve node info|for node informer|Waiting for caches to sync`)
	modeInLog       = regexp.MustCompile(`Using (iptables|ipvs|nftables) Proxier`)
	unknownNode     = regexp.MustCompile(`nodes? \\*"([^"\\]+)\\*" not found`)
)

// Ask reads the start and the end of a proxy's log, and its health port, all through the API server.
func Ask(ctx context.Context, api kube.Reader, pod Pod) *Report {
	r := &Report{}
	logStart, logEnd := 32<<10, 100
	if pod.New {
		logStart = 16 << 20
	}
	log, err := api.Log(ctx, pod.Ref, url.Values{"container": {pod.Container}, "limitBytes": {strconv.Itoa(logStart)}})
	r.Synced, r.starting = showsSync(log), logOfAStart.MatchString(log)
	for line := range strings.Lines(log) {
		if syncedServices.MatchString(line) || syncedEndpoints.MatchString(line) {
			r.syncedAt, _ = timeOf(line) // zero proves nothing
		}
	}
	if match := modeInLog.FindStringSubmatch(log); match != nil {
		r.Mode = match[1]
	}
	if match := unknownNode.FindStringSubmatch(log); match != nil {
		r.nodeName = match[1]
	}
	if len(log) >= logStart {
		r.starting = false // a talkative proxy may have synced further on
		log, err = api.Log(ctx, pod.Ref, url.Values{"container": {pod.Container}, "tailLines": {strconv.Itoa(logEnd)}})
		r.Synced = r.Synced || showsSync(log)
	}
	r.LogErr = err
	r.watching = judgeLog(log, time.Now())
	if !r.Synced && r.starting && r.watching.Healthy() {
		r.watching = judgeStart(log, time.Now())
	}
	if pod.HealthPort != 0 {
		r.askPort(ctx, api, pod)
	}
	return r
}

// showsSync is the only proof without a shell: the health port answers alike before and after the first sync.
func showsSync(log string) bool {
	if strings.Contains(log, "Starting endpoint slice config") && !namedWait.MatchString(log) {
		waits := strings.Count(log, "Waiting for caches to sync") // a proxy that does not name its caches
		return waits > 1 && strings.Count(log, "Caches are synced") >= waits
	}
	return syncedServices.MatchString(log) && syncedEndpoints.MatchString(log)
}

func (r *Report) askPort(ctx context.Context, api kube.Reader, pod Pod) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second) // a firewall before the port gives no answer
	defer cancel()
	body, err := api.Through(ctx, pod.Ref, pod.HealthPort, "healthz")
	answer, decodeErr := kube.As[struct {
		CurrentTime  string
		NodeEligible *bool
		Status       map[corev1.IPFamily]struct {
			Healthy     bool
			LastUpdated time.Time
		}
	}](body)
	if decodeErr != nil || answer.CurrentTime == "" { // something other than a proxy has answered, or nothing
		r.PortErr = err
		return
	}
	family, named := answer.Status[pod.Family]
	r.Written = !r.syncedAt.IsZero() && family.LastUpdated.After(r.syncedAt)
	// The port also answers 503 on a node that is about to be deleted.
	leaving := answer.NodeEligible != nil && !*answer.NodeEligible
	r.stuck = named && !family.Healthy || err != nil && !leaving
}

func (r *Report) gaps() []string {
	if r.Synced {
		return []string{"the proxy's credential and rules (there is no SSH)"}
	}
	return []string{"whether the proxy has synced (there is no SSH, and the start of its log cannot be read)"}
}

func reportedByAPI(e Evidence) Verdict {
	r := e.API
	switch name := judgeName(r.nodeName, e.Node); {
	case !name.Healthy():
		return name
	case !r.watching.Healthy():
		return r.watching
	case r.starting && !r.Synced:
		return fault(Process, "kube-proxy runs but reports no sync")
	case r.stuck:
		return fault(Process, stuck)
	}
	return Verdict{}
}
