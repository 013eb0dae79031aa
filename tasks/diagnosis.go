package tasks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// diagnosis notices a proxy that will never sync, long before the deadline. It takes a closer look once a second.
type diagnosis struct {
	env     *Env
	awaited AwaitSync
	began   time.Time // by the node's clock
	next    time.Time // of the next look

	looks   int
	strikes int    // looks in a row that found trouble
	trouble string // what the last one found
	stopped string // the container that we stopped ourselves
	apiDown bool   // we could not use the API either, at some time
	log     string
}

func newDiagnosis(env *Env, awaited AwaitSync) *diagnosis {
	const slack = 2 * time.Second // Events and the node's clock count whole seconds
	now := time.Now()
	return &diagnosis{env: env, awaited: awaited, began: now.Add(env.clockAhead - slack), next: now.Add(time.Second)}
}

func (d *diagnosis) isDue() bool { return time.Now().After(d.next) }

// judge waits on for a proxy that has not synced, unless a closer look is due and shows that it never will.
func (d *diagnosis) judge(ctx context.Context, seen string, beat hostscript.Beat, due bool) error {
	const certain = 3 // a pod's status can be stale for a moment
	if due {
		d.examine(ctx, beat)
	}
	if d.strikes < certain {
		return wait.Pendingf("%s", seen)
	}
	err := errors.New(seen + ": " + d.trouble)
	if d.awaited.PutBack {
		return wait.Pending(err)
	}
	return err
}

func (d *diagnosis) examine(ctx context.Context, beat hostscript.Beat) {
	// A slow API must not hold up the pulses, or the watchdog would fire.
	ctx, cancel := context.WithTimeout(ctx, hostscript.WatchdogQuiet/2)
	defer cancel()
	d.next = time.Now().Add(time.Second)
	d.log = beat.Log
	d.looks++
	var err error
	d.trouble, err = d.findTrouble(ctx, beat)
	if err != nil {
		d.apiDown = true
	}
	if d.trouble == "" {
		d.strikes = 0
	} else {
		d.strikes++
	}
}

func (d *diagnosis) findTrouble(ctx context.Context, beat hostscript.Beat) (string, error) {
	const kubeletRestartLooks = 5
	api := d.env.API.Within(0)
	trouble, err := d.podTrouble(ctx, api)
	if err != nil || trouble != "" {
		return trouble, err
	}
	if len(beat.Processes) > 0 {
		if !d.apiDown && health.CannotUseAPI(beat.Log) {
			return "it cannot use the API server", nil
		}
		return "", nil
	}
	if d.looks > kubeletRestartLooks {
		kubelet, err := hostscript.CheckKubelet(ctx, d.env.Host, "")
		if err == nil && kubelet.Trouble != "" {
			return kubelet.Trouble, nil
		}
	}
	if !d.awaited.Static {
		return "", nil
	}
	return d.kubeletWarning(ctx, api)
}

func (d *diagnosis) podTrouble(ctx context.Context, api kube.Reader) (string, error) {
	pods, err := d.env.proxyPods(ctx, api)
	for _, pod := range pods {
		summary := facts.Summarise(pod)
		if summary.Mirror != d.awaited.Static || summary.Leaving {
			continue
		}
		// A manifest that is used again keeps its mirror, which shows the container that we stopped until the next starts.
		if d.awaited.Reused && d.looks == 1 {
			d.stopped = summary.Exited
		}
		outdated := summary.Exited != "" && summary.Exited == d.stopped
		if summary.Trouble != "" && !outdated {
			return summary.Trouble, nil
		}
	}
	return "", err
}

// kubeletWarning finds what the kubelet has said of a static proxy, which has no mirror pod when it was refused. Events
// have no index, so this makes the API read them all.
func (d *diagnosis) kubeletWarning(ctx context.Context, api kube.Reader) (string, error) {
	harmless := []string{"MissingClusterDNS", "DNSConfigForming", "Unhealthy"}
	query := kube.Query{Kind: kube.Events, Namespace: kube.System, Fields: "type=Warning,involvedObject.name=kube-proxy-" + d.env.Node}
	events, err := kube.List[corev1.Event](ctx, api, query)
	for _, event := range events {
		if !slices.Contains(harmless, event.Reason) && !event.LastTimestamp.Time.Before(d.began) {
			return fmt.Sprintf("the kubelet says %s: %s", event.Reason, event.Message), nil
		}
	}
	return "", err
}
