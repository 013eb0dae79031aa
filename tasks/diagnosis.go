package tasks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// diagnosis notices a proxy that will never sync, long before the deadline.
type diagnosis struct {
	env            *Env
	reused         bool
	static         bool
	began          time.Time // by the node's clock, with slack for events that count whole seconds
	next           time.Time
	looks, strikes int
	stopped        string
	apiDown        bool
	log            string
}

// judge waits on for a proxy that has not synced, unless a closer look is due and shows that it never will.
func (d *diagnosis) judge(ctx context.Context, seen string, beat hostscript.Beat, due bool) error {
	if due {
		if trouble := d.examine(ctx, beat); trouble != "" {
			return errors.New(seen + ": " + trouble)
		}
	}
	return wait.Pendingf("%s", seen)
}

// examine returns the trouble once it has been seen three times running, since a status can be stale for a moment.
func (d *diagnosis) examine(ctx context.Context, beat hostscript.Beat) string {
	// A slow API must not hold up the pulses, or the watchdog would fire.
	ctx, cancel := context.WithTimeout(ctx, hostscript.WatchdogQuiet/2)
	defer cancel()
	d.next, d.log, d.looks = time.Now().Add(time.Second), beat.Log, d.looks+1
	trouble, err := d.trouble(ctx, beat)
	d.apiDown = d.apiDown || err != nil
	if d.strikes++; trouble == "" {
		d.strikes = 0
	}
	if d.strikes < 3 {
		return ""
	}
	return trouble
}

func (d *diagnosis) trouble(ctx context.Context, beat hostscript.Beat) (string, error) {
	api := d.env.API.Within(0)
	pods, err := d.env.pods(ctx, api, kube.System)
	if err != nil {
		return "", err
	}
	for _, pod := range pods {
		summary := facts.Summarise(pod)
		if !proxy.Runs(&pod.Spec) || summary.Mirror != d.static || summary.Leaving {
			continue
		}
		// A manifest that is put back keeps its mirror, which shows the container that we stopped until the next starts.
		if d.reused && d.looks == 1 {
			d.stopped = summary.Exited
		}
		if stale := summary.Exited != "" && summary.Exited == d.stopped; summary.Trouble != "" && !stale {
			return summary.Trouble, nil
		}
	}
	if len(beat.Processes) > 0 {
		if !d.apiDown && health.CannotUseAPI(beat.Log) {
			return "it cannot use the API server", nil
		}
		return "", nil
	}
	if kubelet, err := hostscript.CheckKubelet(ctx, d.env.Host, ""); err == nil && kubelet.Trouble != "" && d.looks > 5 {
		return kubelet.Trouble, nil
	}
	// Events have no index, so the API reads them all.
	if !d.static {
		return "", nil
	}
	events, err := d.env.warnings(ctx, api)
	for _, event := range events {
		harmless := slices.Contains([]string{"MissingClusterDNS", "DNSConfigForming", "Unhealthy"}, event.Reason)
		if !harmless && !event.LastTimestamp.Time.Before(d.began) {
			return fmt.Sprintf("the kubelet says %s: %s", event.Reason, event.Message), nil
		}
	}
	return "", err
}

// warnings lists what the kubelet has said of a static proxy, which has no mirror pod when it was refused.
func (e *Env) warnings(ctx context.Context, api kube.Reader) ([]*corev1.Event, error) {
	return kube.List[corev1.Event](ctx, api, kube.Query{Kind: kube.Events, Namespace: kube.System, Fields: "type=Warning,involvedObject.name=kube-proxy-" + e.Node})
}
