package main

import (
	"context"
	"fmt"
	"io"
	"strings"
)

// failingNode is the second to have its turn, so that the failed run has something to roll back.
const failingNode = "w2"

// shopService is served by the pods of the Service web. shopStatus is what a load balancer's controller would write.
const (
	shopService = `{apiVersion: v1, kind: Service, metadata: {name: shop, namespace: default}, spec: {type: LoadBalancer, clusterIP: 10.96.0.90,
  externalTrafficPolicy: Local, healthCheckNodePort: 30091, selector: {app: web}, ports: [{port: 80, targetPort: 8080, nodePort: 30090}]}}`
	shopStatus = `{"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}}`
)

// stage is a cluster of cp1, w1 and w2 that starts with kubeadm's DaemonSet.
type stage interface {
	// kpmigrate runs a command on the stage's inventory, and shows its output.
	kpmigrate(ctx context.Context, args []string) (exitCode int, err error)
	// running is the form of each proxy process, as seen without kpmigrate: "cp1=static w1=daemonset w2=".
	running(ctx context.Context) (string, error)
	// fingerprint changes when a proxy restarts or something is stored.
	fingerprint(ctx context.Context) (string, error)
	// stallKubelet makes the failing node's kubelet answer nothing, or lets it go on.
	stallKubelet(ctx context.Context, stalled bool) error
	// addShop creates the LoadBalancer Service of shopService, and gives it its address.
	addShop(ctx context.Context) error
	// startReplacement starts one that lacks the addresses of load balancers. It returns the flags that a removal then needs.
	startReplacement(ctx context.Context) (flags string, err error)
	// mendReplacement makes it serve those too.
	mendReplacement(ctx context.Context) error
	// reinstallAddon returns once the DaemonSet is back and has tried to start its pods.
	reinstallAddon(ctx context.Context) error
	// checkTraffic describes Service traffic since its last call, and fails if a request did.
	checkTraffic(ctx context.Context) (string, error)
}

// story stops at its first error, so that it can be told without a check after each line.
type story struct {
	ctx   context.Context
	stage stage
	out   io.Writer
	err   error
}

func tell(ctx context.Context, stage stage, out io.Writer) error {
	const daemonSets, staticPods, nothing = "cp1=daemonset w1=daemonset w2=daemonset", "cp1=static w1=static w2=static", "cp1= w1= w2="
	s := &story{ctx: ctx, stage: stage, out: out}

	s.chapter("1. A plan changes nothing")
	s.expect(daemonSets)
	s.changesNothing("plan --to static")

	s.chapter("2. A run moves each node from the DaemonSet to a static pod")
	s.kpmigrate(0, "run --to static --yes")
	s.expect(staticPods)

	s.chapter("3. A second run has nothing to do")
	s.changesNothing("run --to static --yes")

	s.chapter("4. On the way back, " + failingNode + "'s kubelet hangs: the run stops, and no proxy is lost")
	s.do(func() error { return stage.stallKubelet(ctx, true) })
	s.kpmigrate(1, "run --to daemonset --yes")
	s.do(func() error { return stage.stallKubelet(ctx, false) })
	s.expect("cp1=static w1=daemonset w2=static")

	s.chapter("5. A rollback returns to where that run started")
	s.kpmigrate(0, "rollback --yes")
	s.expect(staticPods)
	s.traffic()

	s.chapter("6. A typo would close every NodePort. The plan refuses it; if you insist, the first node is put back and no other is touched")
	const typo = `run --yes -e {"kube_proxy_config":{"nodePortAddresses":["10.78.0.0/24"]}}`
	s.kpmigrate(1, typo)
	s.kpmigrate(1, typo+" --allow broken-services=default/web")
	s.expect(staticPods)
	s.changesNothing("status")

	s.chapter("7. A replacement lacks the addresses of load balancers. The probe names the Service, and the first node is put back")
	var flags string
	s.do(func() error { return stage.addShop(ctx) })
	s.changesNothing("check")
	s.do(func() (err error) { flags, err = stage.startReplacement(ctx); return err })
	s.kpmigrate(1, "run --to none --yes"+flags)
	s.expect(staticPods)

	s.chapter("8. The replacement is mended and takes over, and kube-proxy is removed")
	s.do(func() error { return stage.mendReplacement(ctx) })
	s.kpmigrate(0, "run --to none --yes"+flags)
	s.expect(nothing)
	s.traffic()

	s.chapter("9. kubeadm puts its add-on back, and no proxy starts")
	s.do(func() error { return stage.reinstallAddon(ctx) })
	s.expect(nothing)
	s.kpmigrate(2, "plan --detailed-exitcode"+flags)
	s.kpmigrate(0, "run --yes"+flags)
	s.changesNothing("plan --detailed-exitcode" + flags)
	s.expect(nothing)
	s.kpmigrate(0, "history")

	s.chapter("Every outcome was as expected")
	return s.err
}

func (s *story) do(action func() error) {
	if s.err == nil {
		s.err = s.ctx.Err()
	}
	if s.err == nil {
		s.err = action()
	}
}

func (s *story) say(format string, args ...any) {
	if s.err == nil {
		fmt.Fprintf(s.out, format+"\n", args...)
	}
}

func (s *story) chapter(title string) { s.say("\n%s\n%s", title, strings.Repeat("=", len(title))) }

func (s *story) kpmigrate(want int, command string) {
	s.say("\n$ kpmigrate %s -i hosts.yaml", command)
	s.do(func() error {
		code, err := s.stage.kpmigrate(s.ctx, strings.Fields(command))
		if err == nil && code != want {
			err = fmt.Errorf("kpmigrate %s exited %d, not %d", command, code, want)
		}
		return err
	})
}

func (s *story) expect(want string) {
	s.do(func() error {
		running, err := s.stage.running(s.ctx)
		if err == nil && running != want {
			err = fmt.Errorf("the nodes run %q, not %q", running, want)
		}
		return err
	})
	s.say("\nchecked: the nodes' processes are %s", strings.TrimSpace(strings.ReplaceAll(want+" ", "= ", "=none ")))
}

func (s *story) changesNothing(command string) {
	var before string
	s.do(func() (err error) { before, err = s.stage.fingerprint(s.ctx); return err })
	s.kpmigrate(0, command)
	s.do(func() error {
		after, err := s.stage.fingerprint(s.ctx)
		if err == nil && after != before {
			err = fmt.Errorf("kpmigrate %s changed something; before:\n%s\nafter:\n%s", command, before, after)
		}
		return err
	})
	s.say("\nchecked: no proxy restarted, and nothing was stored")
}

func (s *story) traffic() {
	s.do(func() error {
		summary, err := s.stage.checkTraffic(s.ctx)
		if err == nil {
			s.say("%s", summary)
		}
		return err
	})
}
