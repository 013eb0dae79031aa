package scenario

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// job is the printed CronJob: its lab has the inventory of the ConfigMap.
type job struct {
	*lab
	command string
	verbs   []string // of its roles, as "verb resource"
}

func (l *lab) cronJob(flags string, settings ...string) job {
	operator := *l
	operator.settings = settings
	j := job{lab: &lab{World: l.World, t: l.t, dir: l.dir}}
	for _, object := range decode[struct{ Items []kube.Object }](&operator, "cronjob --image example.test/kpmigrate:1 "+flags).Items {
		switch *kube.MustAs[string](object.Field("kind")) {
		case "ConfigMap":
			j.inventory = kube.MustAs[corev1.ConfigMap](object).Data["hosts.yaml"]
		case "CronJob":
			args := kube.MustAs[batchv1.CronJob](object).Spec.JobTemplate.Spec.Template.Spec.Containers[0].Args
			j.command = strings.Join(slices.DeleteFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--inventory=") }), " ")
		case "Role", "ClusterRole":
			for _, rule := range kube.MustAs[rbacv1.Role](object).Rules {
				for _, verb := range rule.Verbs {
					j.verbs = append(j.verbs, verb+" "+rule.Resources[0])
				}
			}
		}
	}
	return j
}

func (l *lab) runIDs() (ids []string) {
	for _, run := range decode[report.History](l, "history").Runs {
		ids = append(ids, run.ID)
	}
	return ids
}

func TestTheJobKeepsWhatIsDeclared(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		settings := []string{"kube_proxy_version: v1.33.1", "kube_proxy_mode: nftables", "w1 kube_proxy_state: static"}
		check, j := l.cronJob("--check --change-mode", settings...), l.cronJob("--change-mode", settings...)
		unprivileged := check.clone()
		unprivileged.Deny("create", "daemonsets")
		assert.Equal(l.t, 2, unprivileged.try(check.command).code)
		assert.Equal(l.t, 2, check.try(check.command).code)
		assert.Empty(l.t, l.Writes())
		for _, right := range check.verbs {
			assert.Regexp(l.t, `^(get|list) |^(create|delete) pods(/exec)?$`, right)
		}
		j.must(j.command)
		l.expect("cp1=daemonset w1=static w2=daemonset")
		assert.Equal(l.t, "nftables", l.status("w2").Mode)
		l.Join(sim.Newcomer{Name: "w3"})
		l.settled()
		j.must(j.command)
		assert.Equal(l.t, "cp1=v1.33.1 w1=v1.33.1 w2=v1.33.1 w3=v1.33.1", l.versions())
		j.idle(j.command)
		check.idle(check.command)
	})
}

func TestTheJobRemovesOnlyWhatCameBack(t *testing.T) {
	within(t, sim.Options{Installer: sim.Kops}, func(l *lab) {
		ran()(l)
		j := l.cronJob("", "kube_proxy_state: none")
		j.refused(j.command, "starts no first removal")
		manifest := l.File("w1", sim.KopsManifest)
		l.must("run --to none --yes --installer-off")
		l.On("w1", func(m *machine.Machine) { m.Put(manifest) })
		l.expect("cp1= w1=static w2=")
		j.must(j.command)
		l.expect("cp1= w1= w2=")

		l.must("rollback --yes")
		l.expect("cp1=static w1=static w2=static")
		j.refused(j.command, "starts no first removal")
	})
}

func TestTheJobKeepsOutOfTheOperatorsHistory(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		start := l.settled()
		l.must("run --to static")
		mine := l.runIDs()[0]
		for period := range 22 {
			j := l.cronJob("", fmt.Sprintf("w1 kube_proxy_config: {configSyncPeriod: %dm}", 20+period))
			j.must(j.command)
		}
		ids := l.runIDs()
		require.Len(l.t, ids, 11)
		require.Contains(l.t, ids, mine)
		l.must("rollback")
		l.same(start)
	})
}

func TestTheJobDoesNotRedoWhatWasRolledBack(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		const setting = "kube_proxy_config: {configSyncPeriod: 9m}"
		j := l.cronJob("", setting)
		j.must(j.command)
		l.idle("rollback")
		l.must("rollback " + l.runIDs()[0])
		j.refused(j.command, "was rolled back")
		withMore := l.cronJob("", setting, "kube_proxy_version: v1.33.1")
		withMore.refused(withMore.command, "was rolled back")

		corrected := l.clone().cronJob("", "kube_proxy_config: {configSyncPeriod: 11m}")
		corrected.must(corrected.command)

		l.settings = []string{setting}
		l.must("run --limit w1")
		j.must(j.command)
	})
}

func TestTheJobLeavesTroubleToTheOperator(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		j := l.cronJob("", "kube_proxy_version: v1.33.1")
		l.BreakProxies("w1", machine.Crash, func(p machine.Process) bool { return p.Version == "v1.33.1" })
		for range 3 {
			j.fails(j.command, "w1")
		}
		j.refused(j.command, "has failed 3 times")

		l.settings = []string{"kube_proxy_version: v1.33.1"}
		l.fails("run", "w1")
		other := l.cronJob("", "kube_proxy_version: v1.33.2")
		other.refused(other.command, "leaves that to an operator")
	})
}
