package scenario

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

func TestHistoryIsEvidence(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{"kube_proxy_config: {iptables: {syncPeriod: 7s}}"}
		const command = "run --serial 1 --reason CHG-7 -e " + oldVersion + " -e ansible_password=hunter2"
		l.BreakProxies("w2", machine.Crash, func(p machine.Process) bool { return p.Version == "v1.33.1" })
		l.fails(command, "setting iptables.syncPeriod 30s -> 7s (kube_proxy_config in", "kube-proxy:v1.33.1 (kube_proxy_version")
		l.BreakProxies("w2", machine.Healthy, nil)
		l.must(command)

		id := decode[report.History](l, "history").Runs[0].ID
		attempts := decode[report.History](l, "history "+id).Runs[0].Attempts
		require.Len(l.t, attempts, 2)
		failed := attempts[0]
		require.Equal(l.t, []record.Outcome{record.Failed, record.Succeeded}, []record.Outcome{failed.Outcome, attempts[1].Outcome})
		require.Regexp(l.t, `^ops@\S* CHG-7 kpmigrate run -e kube_proxy_version=v1.33.1 -e 'ansible_password=\*\*\*' `, failed.By+" "+failed.Reason+" "+failed.Command)
		require.Contains(l.t, failed.Error, "CrashLoopBackOff")
		var told []string
		for _, n := range failed.Nodes {
			told = append(told, fmt.Sprint(n.Host, " ", n.Before.Version, " ", n.After.Version, " ", n.Error != ""))
		}
		require.Equal(l.t, []string{"cp1 v1.33.4 v1.33.4 false", "w1 v1.33.4 v1.33.1 false", "w2 v1.33.4 v1.33.4 true"}, told)
		w1 := failed.Nodes[1]
		require.Contains(l.t, w1.Changes, "setting iptables.syncPeriod 30s -> 7s")
		require.NotEmpty(l.t, w1.Checks)
		require.True(l.t, w1.Ended.After(w1.Started))
		require.Contains(l.t, l.must("history "+id).String(), "daemonset iptables v1.33.4 -> daemonset iptables v1.33.1: done")
		require.NotContains(l.t, string(l.Object(recordRef())), "hunter2")

		var events []string
		for _, ref := range l.Refs(kube.Events) {
			if event := kube.MustAs[corev1.Event](l.Object(ref)); event.Source.Component == "kpmigrate" {
				require.Contains(l.t, event.Message, id+" (CHG-7)")
				events = append(events, event.InvolvedObject.Name+" "+event.Type)
			}
		}
		require.ElementsMatch(l.t, []string{"w1 Normal", "w2 Warning", "w2 Normal", "cp1 Normal"}, events)
	})
}

func TestARoleWithoutEventsStillRuns(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.Deny("create", "events")
		require.Equal(l.t, 1, strings.Count(l.must("run --to static").String(), "no more Events"))
	})
}

func TestUninstallLeavesNoTrace(t *testing.T) {
	for name, installer := range map[string]sim.Installer{"kubeadm": sim.Kubeadm, "kops": sim.Kops} {
		t.Run(name, func(t *testing.T) {
			within(t, sim.Options{Installer: installer}, func(l *lab) {
				ran()(l)
				everything := func() string {
					text := fmt.Sprint(l.settled(), l.Refs(kube.Secrets), l.Refs(kube.ConfigMaps), l.Refs(kube.Leases))
					for _, ref := range l.Refs(kube.Events) {
						text += kube.MustAs[corev1.Event](l.Object(ref)).Source.Component
					}
					for _, ref := range l.Refs(kube.Pods) {
						text += l.Object(ref).Meta().Labels[layout.OwnerLabel]
					}
					for _, host := range l.Hosts() {
						l.On(host, func(m *machine.Machine) { text += m.Dirs()[hostscript.Home] })
					}
					return text
				}
				start := everything()
				l.idle("uninstall")
				l.must("run --limit w1 -e " + oldVersion)
				l.must("run --to none --yes")
				l.refused("uninstall --yes", "stays without a proxy only through our label")
				l.must(l.advised(l.fails("uninstall --yes")) + " --yes")

				l.refused("uninstall --yes --limit w1", "cp1, w2: was not read")
				l.refused("uninstall", "needs --yes")
				l.idle("uninstall --dry-run")
				l.must("uninstall --yes")
				require.Empty(l.t, sim.Diff(start, everything()))
				require.Empty(l.t, decode[report.Uninstall](l, "uninstall").Traces)
			})
		})
	}
}

func TestDrainFollowsKubectl(t *testing.T) {
	const pod = `{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: default, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]},
  spec: {nodeName: w1, containers: [{name: web, image: web}], volumes: [%s]}}`
	const command = "run --to none --yes --limit w1 --drain"
	within(t, sim.Options{}, func(l *lab) {
		ran()(l)
		plain, scratch := kube.Pods.In("default", "plain"), kube.Pods.In("default", "scratch")
		l.Apply(fmt.Sprintf(pod, plain.Name, ""))
		l.Apply(fmt.Sprintf(pod, scratch.Name, "{name: data, emptyDir: {}}"))
		l.fails(command, "pod default/scratch would lose the data in its emptyDir")
		require.Nil(l.t, l.Object(plain).Meta().DeletionTimestamp, "nothing is evicted unless all can be")

		began := time.Now()
		o := l.clone().tryWith(l.t.Context(), func(write sim.Write) error {
			if write.Ref != plain {
				return nil
			}
			return apierrors.NewInternalError(errors.New("this pod has more than one PodDisruptionBudget"))
		}, command+" --delete-emptydir-data")
		require.Contains(l.t, o.String(), "more than one PodDisruptionBudget")
		require.Less(l.t, time.Since(began), time.Minute, "an answer that will not change is not waited out")

		successor := kube.Pods.In("default", "successor")
		o = l.tryWith(l.t.Context(), once("eviction", func() { l.Apply(fmt.Sprintf(pod, successor.Name, "")) }), command+" --delete-emptydir-data")
		require.Zero(l.t, o.code, o.log())
		require.Nil(l.t, l.Object(scratch))
		require.NotNil(l.t, l.Object(successor), "a pod that tolerates the cordon is evicted once")
	})
}

func TestPlansAndStatusUsePlainWords(t *testing.T) {
	inner := regexp.MustCompile(`(?i)\b(gate|disarm|upkeep|park(ed)?|slot|retired?|wish|a run would)\b|cluster's record\)|as it is now`)
	for _, m := range migrations() {
		m.each(t, func(l *lab) {
			said := l.must(m.command+" --dry-run --diff -v").stdout + l.must("status").stdout
			l.must(m.command)
			said += l.must("rollback --dry-run --diff -v").stdout + l.must("history").stdout
			for line := range strings.Lines(said) {
				if !quotesAnObject.MatchString(line) {
					require.NotRegexp(l.t, inner, line)
				}
			}
		})
	}
}

// quotesAnObject matches a line of a diff: added, removed, or indented context.
var quotesAnObject = regexp.MustCompile(`^  ([+-]| +[\w-]+:( |$)| +- )`)

func TestStepsArePrintedOnceAfterWhatChanges(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.On("w2", func(m *machine.Machine) { m.RemoveAll(m.ManifestDir) })
		o := l.must("plan --to static -v -e " + oldVersion)
		require.Regexp(l.t, `^Cluster \S+ Kubernetes \S+ Services .* Changes cp1, w1, w2: daemonset -> static, as --to asks image .* then static iptables v1.33.1: cp1, w1, w2$`, o.String())
		require.Equal(l.t, 1, strings.Count(o.String(), "check the kubelet"))
		require.Regexp(l.t, `1\. First, on w2 \* make /etc/kubernetes/manifests .* 3\. On cp1, w1, w2 `, o.String())
	})
}
