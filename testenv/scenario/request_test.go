package scenario

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/kballard/go-shellquote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// flagSample is a use of one flag in a run that changes every node.
type flagSample struct {
	value   string   // empty for a switch
	with    string   // the run's other arguments
	arrange []string // commands to run first
	world   func(*sim.World)
}

func flagSamples() map[string]flagSample {
	const static, none = "--to static", "--to none"
	cilium := (*sim.World).InstallCilium
	return map[string]flagSample{
		"to":            {value: "static"},
		"mode":          {value: "nftables"},
		"proxy-version": {value: "v1.33.1"},
		"set":           {value: "conntrack.maxPerCore=65536"},
		"prune":         {with: "--to static"},
		"change-mode":   {with: "-e kube_proxy_mode=nftables"},
		"restore-proxy": {world: cilium, arrange: []string{"run --to none"}},
		"hand-back":     {with: "--to daemonset", arrange: []string{"run --to static"}},

		"serial":                 {value: "1", with: static},
		"max-failures":           {value: "5%", with: static},
		"soak":                   {value: "40s", with: static},
		"pause":                  {with: static},
		"verify":                 {value: "true", with: static},
		"deadline":               {value: "2000-01-02T00:00:00Z", with: static},
		"on-failure":             {value: "rollback", with: static},
		"wait-for-control-plane": {value: "3m", with: static},
		"ipvs-drain-timeout":     {value: "30m", with: static},
		"reason":                 {value: "CHG-7", with: static},
		"forks":                  {value: "2", with: static},
		"wait-timeout":           {value: "25s", with: static},

		"enable-replacement":   {with: none, world: func(w *sim.World) { w.InstallCalico() }},
		"replacement":          {value: "other", with: none, world: cilium},
		"node-hook":            {value: "true", with: none, world: cilium},
		"cordon":               {with: static},
		"drain":                {with: none, world: cilium},
		"drain-timeout":        {value: "7m", with: static},
		"delete-emptydir-data": {with: static},

		"allow":         {value: "broken-services=shop/cart", with: static},
		"installer-off": {with: static},
		"force":         {with: static},
	}
}

// interrupted presses Ctrl-C as soon as the command labels a node, so that one more node is done, and returns the
// command that is printed to go on.
func (l *lab) interrupted(command string) string {
	l.t.Helper()
	ctx, stop := context.WithCancel(l.t.Context())
	defer stop()
	o := l.tryWith(ctx, func(write sim.Write) error {
		if write.Ref.Kind == kube.Nodes {
			stop()
		}
		return nil
	}, command+" --yes")
	require.Contains(l.t, o.String(), "Stopped, as asked", "kpmigrate %s\n%s", command, o.log())
	return l.advised(o)
}

// TestEveryFlagSurvives takes each row of the table through a run that ends early, a colleague's plain run, a saved
// plan and the CronJob. Each time the evidence is the command that the run prints, which is spelled from the request
// that it has followed.
func TestEveryFlagSurvives(t *testing.T) {
	for _, flag := range request.Table() {
		t.Run(flag.Name, func(t *testing.T) {
			sample, known := flagSamples()[flag.Name]
			require.True(t, known, "add a use of --%s to flagSamples", flag.Name)
			typed := strings.TrimSpace("--" + flag.Name + " " + sample.value)
			printed, givenAgain := typed, ""
			if flag.Secret {
				printed, givenAgain = "--"+flag.Name+" "+request.Masked, typed
			}
			keyboard, terminal, err := pty.Open()
			require.NoError(t, err)
			t.Cleanup(func() { _, _ = keyboard.Close(), terminal.Close() })

			within(t, sim.Options{Workers: 4}, func(l *lab) {
				l.terminal = terminal // for --pause
				l.ownTimeout = true
				if sample.world != nil {
					sample.world(l.World)
					l.settled()
				}
				for _, command := range sample.arrange {
					l.must(command + " --yes")
				}
				l.settled()
				saved, job := l.clone(), l.clone()

				again := l.interrupted("run " + typed + " " + sample.with)
				assert.Contains(l.t, again+" ", printed+" ", "the printed command")
				if flag.Secret {
					l.refused(again, "--"+flag.Name, "Put the command in its place")
					l.refused("run", "had a --"+flag.Name, "pass it again")
				}
				assert.Contains(l.t, l.interrupted("run "+givenAgain)+" ", printed+" ", "a plain run")

				file := filepath.Join(l.dir, "plan.json")
				saved.must("plan " + typed + " " + sample.with + " --out " + file)
				if flag.Secret {
					saved.refused("run "+file, "had a --"+flag.Name, "pass it again")
				}
				assert.Contains(l.t, saved.interrupted("run "+file+" "+givenAgain)+" ", printed+" ", "a saved plan")

				job.flagReachesTheJobOrIsRefused(flag, typed, sample.value)
			})
		})
	}
}

func (l *lab) flagReachesTheJobOrIsRefused(flag request.Flag, typed, value string) {
	l.t.Helper()
	if flag.Name == "deadline" {
		l.refused("cronjob --image example.test/kpmigrate:1 "+typed, "give a duration")
		typed = "--deadline 10m"
	}
	switch {
	case flag.Also&request.CronJob == 0:
		l.refused("cronjob --image example.test/kpmigrate:1 "+typed, "and not with cronjob")
	case flag.Part == request.Wish && !flag.IsBool():
		declared := value[strings.Index(value, "=")+1:]
		assert.Contains(l.t, l.cronJob(typed).inventory, declared, "the job's inventory")
	default:
		assert.Contains(l.t, l.cronJob(typed).command+" ", typed+" ", "the job's command")
	}
}

// nodeLog is a --verify command that notes each node, and a function that returns the notes so far.
func (l *lab) nodeLog() (command string, seen func() []string) {
	script, log := filepath.Join(l.dir, "verify"), filepath.Join(l.dir, "verified")
	require.NoError(l.t, os.WriteFile(script, []byte("#!/bin/sh\necho $KPMIGRATE_NODE >>"+log+"\n"), 0o700))
	require.NoError(l.t, os.WriteFile(log, nil, 0o600))
	return script, func() []string {
		text, err := os.ReadFile(log)
		require.NoError(l.t, err)
		return strings.Fields(string(text))
	}
}

func TestASavedPlanKeepsItsCheck(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		file := filepath.Join(l.dir, "plan.json")
		assert.Contains(l.t, l.must("plan --to static --verify false --out "+file).String(), "--verify '***' "+file)
		l.refused("run "+file, "had a --verify command")
		waived := l.clone()
		l.fails("run "+file+" --verify false", "w1: run the --verify command")
		l.expect("cp1=daemonset w1=daemonset w2=daemonset")
		waived.must("run " + file + " --verify=")
		waived.expect("cp1=static w1=static w2=static")
	})
}

func TestAColleagueGoesOnWithTheSameCare(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		verify, seen := l.nodeLog()
		l.interrupted("run --to static --deadline 1h --reason CHG-7 --verify " + verify)
		advised := l.advised(l.must("status"))
		assert.Equal(l.t, "run --verify ***", advised)
		for _, command := range []string{advised, "run", "run --to static"} {
			l.refused(command, "--verify")
		}

		late := l.clone()
		l.must("run --verify " + verify)
		assert.Equal(l.t, []string{"w1", "w2", "cp1"}, slices.Compact(seen()))
		assert.Equal(l.t, 2, strings.Count(l.must("history "+l.runIDs()[0]).String(), "CHG-7"), "both attempts have the reason")

		time.Sleep(time.Hour)
		late.refused("run --verify=", "not even one node could finish by the deadline", "--deadline ''")
		late.must("run --verify= --deadline=")
	})
}

func TestARetryIsNoWiderThanTheRunThatFailed(t *testing.T) {
	within(t, sim.Options{Workers: 8}, func(l *lab) {
		l.BreakProxies("w2", machine.Crash, func(p machine.Process) bool { return p.Form == machine.Static })
		again := l.advised(l.fails("run --to static --serial 1 --limit w*", "w2"))
		l.BreakProxies("w2", machine.Healthy, nil)
		for _, command := range []string{again, "run", "run --to static --limit w*"} {
			retry := l.clone()
			inFlight := 0
			for line := range strings.Lines(retry.must(command).stderr) {
				if strings.Contains(line, "kpmigrate.io/proxy=off") {
					inFlight++
				}
				if strings.Contains(line, "kpmigrate.io/proxy=static") {
					inFlight--
				}
				require.LessOrEqual(l.t, inFlight, 1, command)
			}
			assert.Regexp(l.t, `^cp1=daemonset( w\d=static){8}$`, retry.runs(), command)
		}
	})
}

func TestACanaryThatFailedItsCheckIsNotRetriedUnchecked(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		byFlag := l.clone()
		byFlag.fails("run --to static --verify false", "w1: run the --verify command")
		byFlag.refused("run --to static", "had a --verify command")
		byFlag.must("run")
		byFlag.expect(allDaemons)

		l.settings = []string{"kube_proxy_state: static"}
		l.fails("run --verify false --serial 1", "w1: run the --verify command")
		l.refused(l.advised(l.must("status")), "--verify")
		l.refused("run", "had a --verify command")
		reverted := l.clone()
		reverted.settings = nil
		reverted.must("run")
		assert.Contains(l.t, l.must("run --verify true").String(), "which was given `--serial 1`")
		l.expect(allStatic)
	})
}

func TestACanaryIsFinishedWithItsSecrets(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.must(`run --limit w1 --verify true -e {"kube_proxy_patches":[{"metadata":{"labels":{"a":"b"}}}]}`)
		finish := l.advised(l.must("status"))
		assert.Contains(l.t, finish, "--verify ***")
		assert.Contains(l.t, finish, "-e kube_proxy_patches=***")
	})
}

func TestOnlyANamedLossIsInherited(t *testing.T) {
	within(t, sim.Options{Workers: 3}, func(l *lab) {
		assert.Contains(l.t, l.interrupted("run --to static --allow broken-services,broken-services=shop/cart"), "--allow broken-services --allow broken-services=shop/cart")
		assert.Contains(l.t, l.must("plan").String(), "--allow broken-services held for that one command")
		again := strings.Fields(l.interrupted("run"))
		assert.Contains(l.t, again, "broken-services=shop/cart")
		assert.NotContains(l.t, again, "broken-services")
	})
}

func TestAVariableThatIsNotStoredIsAskedForAgain(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settings = []string{`kube_proxy_version: "{{ wanted | default('v1.33.2') }}"`}
		again := l.interrupted("run -e wanted=v1.33.1")
		l.refused(again, "-e wanted: *** stands for a value")
		assert.Equal(l.t, "run -e wanted=***", l.advised(l.must("status")))
		l.refused("run", "had -e for wanted", "-e '{}'")
		waived := l.clone()
		l.must("run -e wanted=v1.33.1")
		assert.Equal(l.t, "cp1=v1.33.1 w1=v1.33.1 w2=v1.33.1", l.versions())
		waived.must("run -e {}")
		assert.Equal(l.t, "cp1=v1.33.2 w1=v1.33.2 w2=v1.33.2", waived.versions())
	})
}

func TestPrintedCommandsAreQuotedPlainlyAndHoldNoMoreThanTheyNeed(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		const setting = `{"kube_proxy_config":{"configSyncPeriod":"9m"}}`
		l.BreakProxies("w2", machine.Crash, func(p machine.Process) bool { return p.Form == machine.Static })
		printed := printedCommand.FindAllStringSubmatch(l.fails("run --to static -u ops -e "+setting, "w2").log(), -1)
		require.Len(l.t, printed, 2)
		assert.Contains(l.t, printed[0][1], "-u ops -e '"+setting+"' --to static")
		rollback, err := shellquote.Split(printed[1][1])
		require.NoError(l.t, err)
		assert.Equal(l.t, []string{"rollback", "-i", filepath.Join(l.dir, "hosts.yaml"), "-u", "ops", l.runIDs()[0]}, rollback)
	})
}

func TestTheOperatorsCheckRunsThroughoutASoak(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		red := filepath.Join(l.dir, "red")
		check := filepath.Join(l.dir, "check")
		require.NoError(l.t, os.WriteFile(check, []byte("#!/bin/sh\n! cat "+red+" 2>/dev/null\n"), 0o700))
		time.AfterFunc(5*time.Minute, func() { assert.NoError(l.t, os.WriteFile(red, []byte("errors are rising"), 0o600)) })
		start := time.Now()
		l.fails("run --to static --soak 10m --verify "+check, "w1: run the --verify command", "errors are rising")
		assert.WithinRange(l.t, time.Now(), start.Add(5*time.Minute), start.Add(6*time.Minute))
		l.expect("cp1=daemonset w1=static w2=daemonset")
	})
}

func TestHistoryNamesTheAPIsUserAndOutlivesUninstall(t *testing.T) {
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		l.must("run --to static --reason CHG-7")
		assert.Contains(l.t, l.must("history").String(), " as kubernetes-admin: succeeded")
		l.Deny("create", "selfsubjectreviews")
		l.must("rollback")
		assert.Contains(l.t, l.must("uninstall --dry-run").String(), "--save-history FILE")

		l.refused("uninstall --yes --save-history "+filepath.Join(l.dir, "hosts.yaml"), "file exists", "nothing was removed")
		file := filepath.Join(l.dir, "history.json")
		l.must("uninstall --yes --save-history " + file)
		assert.Contains(l.t, l.must("history").String(), "No runs")
		text, err := os.ReadFile(file)
		require.NoError(l.t, err)
		var saved report.History
		require.NoError(l.t, json.Unmarshal(text, &saved))
		require.Len(l.t, saved.Runs, 2)
		run, rollback := saved.Runs[0].Attempts[0], saved.Runs[1].Attempts[0]
		assert.Equal(l.t, []string{"kubernetes-admin", "CHG-7", ""}, []string{run.APIUser, run.Reason, rollback.APIUser})
		assert.Len(l.t, run.Nodes, 2, "each node's outcome is saved too")
	})
}

func TestUninstallOffersToSaveTheHistory(t *testing.T) {
	keyboard, terminal, err := pty.Open()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = keyboard.Close(), terminal.Close() })
	_, err = keyboard.WriteString("y\nn\n")
	require.NoError(t, err)
	within(t, sim.Options{Workers: 1}, func(l *lab) {
		l.must("run --to static")
		l.must("rollback")
		l.terminal = terminal
		o := l.must("uninstall")
		assert.Regexp(l.t, `Save the history to kpmigrate-history-\S+\.json first\?`, o.stderr)
		assert.NotContains(l.t, o.stdout, "is saved in", "the answer was no")
	})
}
