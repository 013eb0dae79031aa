package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/cli"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// simulated is the in-memory world as a stage.
type simulated struct {
	world          *sim.World
	inventory      string
	stdout, stderr io.Writer
}

func newSimulated(dir string, stdout, stderr io.Writer) (*simulated, error) {
	s := &simulated{sim.New(sim.Options{Workers: 2, Lagging: true}), filepath.Join(dir, "hosts.yaml"), stdout, stderr}
	return s, os.WriteFile(s.inventory, []byte(s.world.Inventory()), 0o600)
}

func (s *simulated) kpmigrate(ctx context.Context, args []string) (int, error) {
	client := s.world.Client(nil)
	return cli.Main(ctx, cli.System{
		Args:  append([]string{"kpmigrate", "-i", s.inventory}, args...),
		Stdin: strings.NewReader(""), Stdout: s.stdout, Stderr: s.stderr, Getenv: os.Getenv,
		OpenHost: client.OpenHost,
		Outside:  client,
		API:      client.Config(),
	}), nil
}

func (s *simulated) running(context.Context) (string, error) {
	var hosts []string
	for _, host := range s.world.Hosts() {
		var forms []string
		for _, process := range s.world.Processes(host) {
			forms = append(forms, string(process.Form))
		}
		hosts = append(hosts, host+"="+strings.Join(forms, "+"))
	}
	return strings.Join(hosts, " "), nil
}

func (s *simulated) fingerprint(context.Context) (string, error) {
	return fmt.Sprint(len(s.world.Writes()), " writes"), nil
}

func (s *simulated) stallKubelet(_ context.Context, stalled bool) error {
	state := machine.Running
	if stalled {
		state = machine.Frozen
	}
	s.world.SetKubelet(failingNode, state)
	return nil
}

func (s *simulated) addShop(context.Context) error {
	s.world.Apply(shopService)
	s.world.Apply(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{port: 8080}],
  metadata: {name: shop, namespace: default, labels: {kubernetes.io/service-name: shop}}, endpoints: [{addresses: [10.244.1.2], nodeName: w1}]}`)
	s.world.Patch(kube.Services.In("default", "shop"), shopStatus)
	return nil
}

func (s *simulated) lose(loss machine.Loss) {
	for _, host := range s.world.Hosts() {
		s.world.On(host, func(m *machine.Machine) { m.Loss = loss })
	}
}

func (s *simulated) mendReplacement(context.Context) error {
	s.lose(machine.LosesNothing)
	return nil
}

func (s *simulated) startReplacement(context.Context) (string, error) {
	s.lose(machine.ReplacementLacksBalancers)
	s.world.InstallCilium()
	time.Sleep(time.Second) // for its pods to be ready
	return "", nil
}

func (s *simulated) reinstallAddon(context.Context) error {
	s.world.KubesprayUpgrade("")
	if s.world.Object(kube.DaemonSets.In(kube.System, "kube-proxy")) == nil {
		return errors.New("the add-on did not come back")
	}
	time.Sleep(time.Second) // a simulated pod that is admitted has its process after 300 ms
	return nil
}

func (s *simulated) checkTraffic(context.Context) (string, error) {
	return "not checked: a simulated cluster carries no traffic", nil
}
