//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kballard/go-shellquote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// w1Begins is the line of progress after which Ctrl-C leaves w1 done, and the others as they were.
const w1Begins = "w1: label the node kpmigrate.io/proxy=off"

// printed returns the first line of the output that is the named command, without its comment.
func (r result) printed(command string) string {
	r.l.t.Helper()
	match := regexp.MustCompile(`(?m)^  (?:\$ )?kpmigrate (` + command + ` .*?)(  # .*)?$`).FindStringSubmatch(r.stdout + r.stderr)
	require.NotNil(r.l.t, match, "no %s command is printed", command)
	return match[1]
}

// paste runs a printed command as a shell would split it.
func (l *lab) paste(line string) result {
	l.t.Helper()
	words, err := shellquote.Split(line)
	l.must(err)
	return l.command(words...).start().wait()
}

func TestTheRequestSurvives(t *testing.T) {
	l := sharedLab(t)
	start, canaryOnly := l.contents(), forms{"w1": static, "w2": daemonSet, "cp1": daemonSet}
	l.step("a saved plan", func(l *lab) {
		saved := filepath.Join(l.t.TempDir(), "plan.json")
		l.succeeds("plan", "--to", static, "--verify", "false", "--out", saved)
		l.storesNothing(func() { l.fails("run", saved).says("had a --verify command") })
		l.fails("run", saved, "--verify", "false").says("w1: run the --verify command", "put back")
		l.runs(l.all(daemonSet))
		l.rollsBackTo(start)
	})
	l.step("an interruption", func(l *lab) {
		seen := l.file("seen", "")
		verify := "echo $KPMIGRATE_NODE >>" + seen
		l.start("run", "--to", static, "--verify", verify, "--deadline", "1h", "--reason", "CHG-7", "--serial", "1").
			until(w1Begins).signal(syscall.SIGINT).wait().exits(1)
		l.runs(canaryOnly)
		advised := l.succeeds("status").printed("run")
		l.storesNothing(func() {
			l.paste(advised).exits(1).says("--verify: *** stands for a command")
			l.fails("run").says("had a --verify command")
		})
		l.paste(strings.Replace(advised, "'***'", shellquote.Join(verify), 1)).exits(0).says("--to static --serial 1 --deadline 20", "--reason CHG-7")
		l.runs(l.all(static))
		nodes, err := os.ReadFile(seen)
		l.must(err)
		assert.Equal(l.t, "w1\nw2\ncp1\n", string(nodes))
		history := decode[struct {
			Runs []struct {
				Attempts []struct{ Reason, APIUser string }
			}
		}](l.succeeds("history", "-o", "json"))
		attempts := history.Runs[len(history.Runs)-1].Attempts
		require.Len(l.t, attempts, 2)
		assert.Equal(l.t, "CHG-7", attempts[1].Reason)
		assert.Equal(l.t, strings.TrimSpace(l.kubectl("auth", "whoami", "-o", "jsonpath={.status.userInfo.username}")), attempts[1].APIUser)
		l.rollsBackTo(start)
	})
	l.step("a failure", func(l *lab) {
		const setting = `{"kube_proxy_config":{"configSyncPeriod":"9m"}}`
		failed := l.fails("run", "-e", setting, "--serial", "1", "--ipvs-drain-timeout", "30m", "--verify", `[ $KPMIGRATE_NODE != w2 ]`)
		assert.Contains(l.t, failed.printed("run"), "-e '"+setting+"' --serial 1 --verify '***' --ipvs-drain-timeout 30m")
		l.succeeds("plan", "--verify", "").says("which was given `--serial 1 --ipvs-drain-timeout 30m -e '" + setting + "'`")
		back := failed.printed("rollback")
		assert.NotContains(l.t, back, "kube_proxy_config")
		l.paste(back).exits(0)
		l.assertSame(start, l.contents())
	})
}

func TestWhatAFlagAskedForStays(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	l.succeeds("run", "--mode", "nftables", "--set", "nftables.syncPeriod=41s")
	assert.Equal(t, `"41s"`, string(l.configz("w1")["SyncPeriod"]))
	assert.Equal(t, "nftables", l.status()["w1"].Mode)
	status := l.succeeds("status")
	status.says("Nothing to do")
	assert.NotContains(t, status.stdout, "kpmigrate run")
	l.isSettled("--prune", "--change-mode")
	l.rollsBackTo(start)
}

// asTheJob prints the CronJob for some variables, and starts its command with its inventory from here.
func (l *lab) asTheJob(variables string) result {
	l.t.Helper()
	declared := l.file("declared.yaml", `all: {vars: {`+variables+`}, hosts: {rest: {kube_node_selector: "*"}}}`)
	printed := l.command("cronjob", "-i", declared, "--image", jobImage, "-o", "json").start().wait().exits(0)
	var args []string
	var inventory string
	for _, object := range decode[struct{ Items []kube.Object }](printed).Items {
		switch *kube.MustAs[string](object.Field("kind")) {
		case "ConfigMap":
			inventory = l.file("hosts.yaml", kube.MustAs[corev1.ConfigMap](object).Data["hosts.yaml"])
		case "CronJob":
			args = kube.MustAs[batchv1.CronJob](object).Spec.JobTemplate.Spec.Template.Spec.Containers[0].Args
		}
	}
	args = slices.DeleteFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--inventory=") })
	return l.command(append(args, "-i", inventory, "--kubeconfig", l.Kubeconfig())...).start().wait()
}

func TestTheJobFollowsItsInventoryAndNoFurther(t *testing.T) {
	l := sharedLab(t)
	const declared = "kube_proxy_config: {iptables: {syncPeriod: 41s}}"
	period := func() string { return string(l.configz("w2")["SyncPeriod"]) }
	l.asTheJob(declared).exits(0)
	assert.Equal(t, `"41s"`, period())
	l.asTheJob(declared).exits(0).says("1 host")

	l.succeeds("run", "--set", "iptables.syncPeriod=42s")
	l.asTheJob(declared).exits(1).says("an operator changed its iptables.syncPeriod")
	assert.Equal(t, `"42s"`, period())

	l.asTheJob("kube_proxy_config: {iptables: {syncPeriod: 42s}}").exits(0)
	l.asTheJob("").exits(0)
	assert.Equal(t, `"30s"`, period())
}
