package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os/exec"
	"sync/atomic"
	"time"
)

// felixStart is how long it takes to program the data plane. The real one takes longer.
const felixStart = 2 * time.Second

// felixSettings are those at whose change Felix restarts.
type felixSettings struct {
	BPFEnabled                         bool
	BPFKubeProxyIptablesCleanupEnabled bool
	BPFConnectTimeLoadBalancing        string
	BPFDataIfacePattern                string
	// CannotLoad is no setting of Calico's. It makes the stand-in behave as Felix was seen to when the kernel refused its
	// programs: with eBPF on it never gets ready, and Services fail although kube-proxy has its rules.
	CannotLoad bool
}

func (a *agent) readFelixSettings(ctx context.Context) (felixSettings, error) {
	object, err := read[struct{ Spec json.RawMessage }](ctx, a, "/apis/crd.projectcalico.org/v1/felixconfigurations/default")
	if err != nil {
		return felixSettings{}, err
	}
	settings := felixSettings{BPFKubeProxyIptablesCleanupEnabled: true}
	err = json.Unmarshal(object.Spec, &settings)
	return settings, err
}

// failToLoad drops the node's traffic to ClusterIPs until the settings change.
func (a *agent) failToLoad(ctx context.Context, settings felixSettings) error {
	const drop = "add table ip standin-unloaded; " +
		"add chain ip standin-unloaded output { type filter hook output priority -300; }; " +
		"add rule ip standin-unloaded output ip daddr 10.96.0.0/16 drop"
	if err := exec.CommandContext(ctx, "nft", drop).Run(); err != nil {
		return err
	}
	for !a.settingsDiffer(ctx, settings) {
		time.Sleep(every)
	}
	return exec.CommandContext(ctx, "nft", "delete table ip standin-unloaded").Run()
}

func (a *agent) settingsDiffer(ctx context.Context, settings felixSettings) bool {
	now, err := a.readFelixSettings(ctx)
	return err == nil && now != settings
}

// felix returns when its settings change, to be started again.
func (a *agent) felix(ctx context.Context) error {
	settings, err := a.readFelixSettings(ctx)
	if err != nil {
		return err
	}
	var ready atomic.Bool
	err = answer("127.0.0.1:9099", func(w http.ResponseWriter, _ *http.Request) {
		if !ready.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintln(w, "| FelixStartup |")
		if settings.BPFEnabled {
			fmt.Fprintln(w, "| BPFEndpointManager |")
		}
	})
	if err != nil {
		return err
	}
	time.Sleep(felixStart)
	if settings.BPFEnabled && settings.CannotLoad {
		return a.failToLoad(ctx, settings)
	}
	if settings.BPFEnabled {
		go a.answerHealthChecks(ctx)
	}
	for holdsHealthPort := false; ; time.Sleep(every) {
		if err := a.program(ctx, settings.BPFEnabled); err != nil {
			log.Print(err)
			continue
		}
		ready.Store(true)
		holdsHealthPort = holdsHealthPort || settings.BPFEnabled && answer(healthPort, healthy) == nil
		if settings.BPFEnabled && settings.BPFKubeProxyIptablesCleanupEnabled {
			for _, chain := range []string{"KUBE-SERVICES", "KUBE-NODEPORTS"} {
				_ = exec.CommandContext(ctx, "xtables-nft-multi", "iptables", "-t", "nat", "-F", chain).Run() // there may be none
			}
		}
		if a.settingsDiffer(ctx, settings) {
			time.Sleep(time.Second)
			return nil
		}
	}
}
