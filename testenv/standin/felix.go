package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os/exec"
	"sync/atomic"
	"time"
)

// felixStart is how long it takes to program the data plane. The real one takes longer.
const felixStart = 2 * time.Second

type felixSettings struct{ BPFEnabled, BPFKubeProxyIptablesCleanupEnabled bool }

func (a *agent) readFelixSettings(ctx context.Context) (felixSettings, error) {
	object, err := read[struct{ Spec map[string]any }](ctx, a, "/apis/crd.projectcalico.org/v1/felixconfigurations/default")
	return felixSettings{object.Spec["bpfEnabled"] == true, object.Spec["bpfKubeProxyIptablesCleanupEnabled"] != false}, err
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
		if fmt.Fprintln(w, "| FelixStartup |"); settings.BPFEnabled {
			fmt.Fprintln(w, "| BPFEndpointManager |")
		}
	})
	if err != nil {
		return err
	}
	time.Sleep(felixStart)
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
		if now, err := a.readFelixSettings(ctx); err == nil && now != settings {
			time.Sleep(time.Second)
			return nil
		}
	}
}
