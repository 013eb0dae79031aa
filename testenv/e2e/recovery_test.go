//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
)

const (
	// doomed gives the proxy a liveness probe that a test can cut off later.
	doomed = `--extra-vars={"kube_proxy_patches": [{"spec": {"containers": [{"name": "kube-proxy", "livenessProbe":
		{"httpGet": {"host": "127.0.0.9", "port": 10256, "path": "/livez"}, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 3, "initialDelaySeconds": 3}}]}}]}`
)

var printedCommand = regexp.MustCompile(`(?m)^  (?:\$ )?kpmigrate ((?:run|rollback|status|plan) .*)$`)

// obey runs the first command that was printed, as it was printed.
func (r result) obey() result {
	r.l.t.Helper()
	match := printedCommand.FindStringSubmatch(r.stdout + r.stderr)
	require.NotNil(r.l.t, match, "no command was printed")
	words, err := shellquote.Split(match[1])
	r.l.must(err)
	return r.l.command(words...).start().wait()
}

func (l *lab) awaitState(node, state string) {
	l.t.Helper()
	l.eventually(func() error {
		if got := l.status()[node].State; got != state {
			time.Sleep(2 * time.Second)
			return fmt.Errorf("%s is %s", node, got)
		}
		return nil
	})
}

func TestAdviceUndoesTheRunThatBrokeTheNodes(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.succeeds("run", "--limit", "w1", doomed)
	l.sh("w1", `nft "table ip doom { chain out { type filter hook output priority 0; ip daddr 127.0.0.9 tcp dport 10256 reject with tcp reset; }; }"`)
	t.Cleanup(func() { l.sh("w1", "nft delete table ip doom") })
	// After its first restart the proxy is healthy again for some seconds. Only the second makes a loop.
	l.eventually(func() error {
		reason := l.status()["w1"].Reason
		if !strings.Contains(reason, "restarts in a loop") {
			return fmt.Errorf("w1 is not yet in a loop: %q", reason)
		}
		return nil
	})
	status := l.succeeds("status")
	status.says("Not healthy: w1", "is broken, and was")
	status.obey().exits(0)
	l.runs(l.all(daemonSet))
	l.assertSame(start, l.contents())
}

func TestGoingOnAfterCtrlCKeepsTheOptions(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	stopped := l.start("run", "--change-mode", "-e", "kube_proxy_mode=nftables", "--reason", "CHG-7").until("w1: label the node").signal(syscall.SIGINT).wait().exits(1)
	stopped.says("Stopped, as asked", "failed: 0")
	l.start("plan", "--detailed-exitcode").wait().exits(2)
	l.succeeds("status").obey().exits(0)
	for node, status := range l.status() {
		assert.Equal(t, "nftables", status.Mode, node)
	}
	id := decode[struct{ Runs []struct{ ID string } }](l.succeeds("history", "-o", "json")).Runs[0].ID
	l.succeeds("history", id).says(": stopped", "reason: CHG-7", "--change-mode", "daemonset iptables", "-> daemonset nftables", ": succeeded")
	assert.Regexp(t, `KubeProxyChanged .* kpmigrate +iptables -> nftables, new settings: done, by tester@`, l.kubectl("describe", "node", "w1"))
	l.rollsBackTo(start)
}

func TestAVersionWithoutAnImageLeavesNoWish(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.fails("run", "-e", "kube_proxy_version=v1.33.1", "--wait-timeout", "20s")
	l.succeeds("status").says("left every proxy as it was")
	l.succeeds("run")
	l.assertSame(start, l.contents())
}

func TestTheInventoryIsHeardInBothDirections(t *testing.T) {
	l := sharedLab(t)
	l.startReplacement()
	l.succeeds("run", "--to", static, "--limit", "w1")
	l.succeeds("run", "--to", daemonSet)
	implied := []string{"-e", "kube_proxy_remove=true", "--replacement=other"}
	l.start("plan", append(implied, "--detailed-exitcode")...).wait().exits(2)
	l.storesNothing(func() { l.fails("run", append(implied, "--yes")...).says("only implied") })
	l.succeeds("run", append(implied, "--yes", "--to", none)...)
	l.runs(l.all(none))

	status := l.succeeds("status", "-e", "kube_proxy_remove=false")
	status.says("says that it is to run")
	status.obey().exits(0)
	l.runs(l.all(daemonSet))
}

func TestACanaryIsUndoneWithItsCompletion(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.succeeds("run", "--to", static, "--limit", "w1")
	l.succeeds("run", "--to", static)
	l.rollsBackTo(start)
	l.storesNothing(func() { l.succeeds("rollback").says("Nothing to roll back") })
}

func TestRollbackGoesOnPastADeadKubelet(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	t.Cleanup(func() { l.must(l.StartKubelet(l.ctx, "w2")) })
	failed := l.start("run", "--to", static, "--serial", "1", "--on-failure=rollback", "--wait-timeout", "25s").
		at("w2: wait until the old proxy has exited", func() { l.must(l.StopKubelet(l.ctx, "w2")) }).wait().exits(1)
	l.runs(forms{"w1": daemonSet})
	l.must(l.StartKubelet(l.ctx, "w2"))
	failed.obey().exits(0)
	l.runs(l.all(daemonSet))
	l.assertSame(start, l.contents())
}

func TestANodeThatRegistersAgain(t *testing.T) {
	l := sharedLab(t)
	node := l.join()
	l.succeeds("run", "--to", static)
	l.must(l.StopKubelet(l.ctx, node))
	l.kubectl("delete", "node", node)
	l.must(l.StartKubelet(l.ctx, node))
	l.eventually(func() error {
		if pods := l.proxyPods(node); len(pods) < 2 {
			return fmt.Errorf("the DaemonSet has not reached %s", node)
		}
		return nil
	})
	l.succeeds("rollback")
	l.runs(l.all(daemonSet))
}

// mirror is a webhook that spells each DaemonSet's registry another way, under which the nodes know the image too.
func (l *lab) mirror() {
	l.t.Helper()
	image := l.kubectl("-n", system, "get", "daemonset/kube-proxy", "-o", "jsonpath={.spec.template.spec.containers[0].image}")
	mirrored := "mirror.example.test/" + path.Base(image)
	for _, node := range l.Nodes() {
		l.sh(node, `ctr -n k8s.io images tag --force "$1" "$2"`, image, mirrored)
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		assert.NoError(l.t, json.NewDecoder(r.Body).Decode(&review))
		review.Response = &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
			Patch: fmt.Appendf(nil, `[{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": %q}]`, mirrored),
		}
		assert.NoError(l.t, json.NewEncoder(w).Encode(review))
	}))
	l.must(server.Listener.Close())
	var err error
	server.Listener, err = l.Listen("cp1", "127.0.0.1:0")
	l.must(err)
	server.StartTLS()
	l.t.Cleanup(server.Close)
	ca := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	l.create(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: mirror}, webhooks: [{
  name: mirror.example.test, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: %q, caBundle: %s},
  rules: [{apiGroups: [apps], apiVersions: [v1], resources: [daemonsets], operations: [CREATE, UPDATE]}]}]}`, server.URL, ca))
	l.eventually(func() error {
		if !strings.Contains(l.kubectl("-n", system, "patch", "daemonset/kube-proxy", "-p", `{"spec": {"minReadySeconds": 1}}`, "--dry-run=server", "-o", "json"), mirrored) {
			return errors.New("the webhook is not in force")
		}
		return nil
	})
}

func TestWhatTheServerMakesOfOurWritesIsNoEdit(t *testing.T) {
	l := sharedLab(t)
	l.step("dropped zero values", func(l *lab) {
		start := l.contents()
		l.succeeds("run", `--extra-vars={"kube_proxy_patches": [{"spec": {"containers": [{"name": "kube-proxy", "stdin": false, "env": [{"name": "EMPTY", "value": ""}]}]}}]}`)
		l.rollsBackTo(start)
	})
	l.step("a webhook", func(l *lab) {
		l.mirror()
		others := l.proxies()["w2"]
		l.succeeds("run", l.hostVars("w1: {kube_proxy_state: static}"))
		l.isSettled()
		l.succeeds("rollback")
		l.runs(l.all(daemonSet))
		assert.Equal(l.t, others, l.proxies()["w2"], "a node that the run left alone")
	})
}

func TestARemovalOutlastsItsRecord(t *testing.T) {
	l := sharedLab(t)
	l.startReplacement()
	l.succeeds("run", "--to", static, "--limit", "w1")
	older := l.kubectl("-n", system, "get", "configmap/kpmigrate", "-o", `jsonpath={"{"}"data": {.data}{"}"}`)
	l.succeeds("run", removal()...)
	l.step("an older record is restored", func(l *lab) {
		l.kubectl("-n", system, "patch", "configmap/kpmigrate", "-p", older)
		l.succeeds("status").says("older than the cluster")
		l.storesNothing(func() { l.fails("rollback").says("--restore-proxy") })
		l.succeeds("run")
	})
	l.step("the journals are deleted", func(l *lab) {
		l.kubectl("-n", system, "delete", "secrets", "-l", "kpmigrate.io/run")
		l.succeeds("status").says("is lost")
		l.isSettled()
	})
	l.step("and the record too", func(l *lab) {
		l.kubectl("-n", system, "delete", "configmap/kpmigrate")
		l.succeeds("run")
		l.kubectl("get", "validatingadmissionpolicy/kpmigrate", "validatingadmissionpolicybinding/kpmigrate")
		l.fails("run", "--to", daemonSet).says("--restore-proxy")
		l.runs(l.all(none))
	})
}

func TestADeadNodeInAPendingRollout(t *testing.T) {
	l := sharedLab(t)
	t.Cleanup(func() { l.must(l.Reboot(l.ctx, "w2")) })
	l.must(l.PowerOff(l.ctx, "w2"))
	l.kubectl("wait", "node/w2", "--for=condition=Ready=Unknown", "--timeout", patience.String())
	l.kubectl("-n", system, "rollout", "restart", "daemonset/kube-proxy")
	l.succeeds("run", "--to", static, "--limit", "w1").says("held up by w2")
	l.awaitForms(forms{"w1": static, "cp1": daemonSet})
}

func TestDrainLosesNoDataUnasked(t *testing.T) {
	l := sharedLab(t)
	l.startReplacement()
	l.create(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: scratch}, spec: {selector: {matchLabels: {app: scratch}}, template: {metadata: {labels: {app: scratch}},
  spec: {terminationGracePeriodSeconds: 1, nodeSelector: {kubernetes.io/hostname: w1}, tolerations: [{operator: Exists}],
    containers: [{name: scratch, image: "example.test/busybox:1"}], volumes: [{name: data, emptyDir: {}}]}}}}`)
	l.kubectl("rollout", "status", "deployment/scratch", "--timeout", patience.String())
	args := removal("--limit", "w1", "--drain", "--drain-timeout", "2m")
	l.fails("run", args...).says("emptyDir")
	args = append(args, "--delete-emptydir-data")
	l.step("two budgets", func(l *lab) {
		for _, name := range []string{"one", "two"} {
			l.create(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: ` + name + `}, spec: {maxUnavailable: 1, selector: {matchLabels: {app: scratch}}}}`)
		}
		failed := l.fails("run", args...)
		failed.says("more than one PodDisruptionBudget")
		assert.NotContains(l.t, failed.stderr, "timed out")
	})
	l.succeeds("run", args...) // although the pod comes straight back
}
