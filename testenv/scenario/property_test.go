package scenario

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

var seeds = flag.Int("seeds", 60, "how many random stories to try")

// story is a random life of a cluster, with what the operator is entitled to expect of it.
type story struct {
	*lab
	random  *rand.Rand
	kops    bool
	minor   int
	told    []string
	removed map[string]bool // hosts whose removal has completed
}

// TestWhatAlwaysHolds checks the promises listed in docs/architecture.md after every event of random stories.
// Every fourth goes through pods.
func TestWhatAlwaysHolds(t *testing.T) {
	// Few stories reach these: kops starts a proxy on a node that joins after a removal, or an upgrade on a labelled one;
	// a run takes a canary back, and retires the installer for another reason.
	for _, seed := range seedsAnd(50, 142, 149, 743, 874, 988) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := newStory(seed, 0)
			s.live(t, func() {
				if seed%4 == 1 {
					s.usePods()
				}
				for range 8 {
					[]func(){s.migrate, s.migrate, s.migrate, s.migrate, s.join, s.upgrade, s.reboot}[s.random.IntN(7)]()
				}
			})
		})
	}
}

func seedsAnd(rare ...int) []int {
	for seed := range *seeds {
		rare = append(rare, seed)
	}
	return slices.Compact(slices.Sorted(slices.Values(rare)))
}

func newStory(seed int, series uint64) *story {
	return &story{random: rand.New(rand.NewPCG(uint64(seed), series)), removed: map[string]bool{}}
}

// live plays events on a random cluster, and tells them if the test fails.
func (s *story) live(t *testing.T, events func()) {
	s.kops, s.minor = s.chance(4), 31+s.random.IntN(3)
	options := sim.Options{
		Installer: pick(s.kops, sim.Kops, sim.Kubeadm), Version: fmt.Sprintf("v1.%d.2", s.minor),
		Mode: s.oneOf("", "ipvs", "nftables"), Workers: 1 + s.random.IntN(3),
	}
	within(t, options, func(l *lab) {
		s.lab = l
		defer func() {
			if l.t.Failed() {
				l.t.Logf("the story, on %+v:\n%s", options, strings.Join(s.told, "\n"))
			}
		}()
		ran()(l)
		events()
	})
}

func (s *story) chance(oneIn int) bool          { return s.random.IntN(oneIn) == 0 }
func (s *story) oneOf(choices ...string) string { return choices[s.random.IntN(len(choices))] }
func (s *story) tell(format string, args ...any) {
	s.told = append(s.told, fmt.Sprintf(format, args...))
}

func (s *story) record() (r record.Record) {
	stored := s.Object(recordRef()).Field("data", "record.json")
	_ = json.Unmarshal([]byte(*kube.MustAs[string](stored)), &r) // there may be none yet
	return r
}

func (s *story) pids() map[string][]int {
	pids := map[string][]int{}
	for _, host := range s.Hosts() {
		for _, process := range s.Processes(host) {
			pids[host] = append(pids[host], process.PID)
		}
	}
	return pids
}

// ask invents an inventory and a command, and returns the state that each host in the limit is asked for.
func (s *story) ask() (command string, asked map[string]string) {
	command, asked, s.settings = "run --yes", map[string]string{}, nil
	hosts, everywhere := s.Hosts(), s.oneOf("", "daemonset", "static", "none")
	if everywhere != "" {
		command += " --to " + everywhere
	}
	if s.chance(3) {
		hosts = []string{s.oneOf(hosts...)}
		command += " --limit " + hosts[0]
	}
	for _, host := range hosts {
		asked[host] = everywhere
		if everywhere == "" {
			asked[host] = s.oneOf("", "", "daemonset", "static", "none")
			if asked[host] != "" {
				s.settings = append(s.settings, host+" kube_proxy_state: "+asked[host])
			}
		}
	}
	if s.chance(5) {
		s.settings = append(s.settings, s.oneOf(hosts...)+" kube_proxy_config: {configSyncPeriod: "+s.oneOf("9m", "11m")+"}")
	}
	if s.chance(2) {
		command += " --restore-proxy"
	}
	return command, asked
}

func (s *story) migrate() {
	command, asked := s.ask()
	s.tell("%s %v", command, s.settings)
	start, pids, runs := s.settled(), s.pids(), len(s.record().Runs)
	// A proxy that an upgrade had slipped in is not put back, so only a sound start can be compared.
	if slices.ContainsFunc(s.Hosts(), func(host string) bool { return len(pids[host]) > pick(s.removed[host], 0, 1) }) {
		start = ""
	}

	if s.chance(4) {
		s.unknownIsNotAbsent(command, asked)
	}
	writes := len(s.Writes())
	dry := s.try(command + " --dry-run -o json")
	if dry.code != 0 && strings.Contains(dry.String(), request.TrapOutsideRun) {
		s.tell("  accepts that a second proxy stops outside the limit")
		command += " --allow=" + request.TrapOutsideRun
		dry = s.try(command + " --dry-run -o json")
	}
	require.Empty(s.t, s.Writes()[writes:], "a dry run stores nothing")
	for host, state := range asked {
		if s.removed[host] && state != "" && state != "none" && !strings.Contains(command, "--restore-proxy") {
			require.Equal(s.t, 1, dry.code, "removed stays removed")
		}
	}
	if dry.code != 0 {
		s.tell("  refused")
		// On kops, the control plane's address for the API is loopback, and no worker may be there to give another.
		require.Regexp(s.t, "--restore-proxy|holds only on this node", dry.String(), "nothing else is wrong with this cluster")
		return
	}
	var plan report.Run
	require.NoError(s.t, json.Unmarshal([]byte(dry.stdout), &plan))
	raced := s.clone()
	s.clone().rulesWouldChangeNothing(command+" --dry-run -o json", dry)
	s.clone().rulesWouldChangeNothing("status -o json", s.try("status -o json"))

	unaccounted := slices.ContainsFunc(s.Hosts(), func(host string) bool {
		_, inLimit := asked[host]
		return !inLimit && s.Object(kube.Node(host)).Meta().Labels[layout.SlotLabel] == ""
	})
	othersTokens := slices.DeleteFunc(s.Refs(kube.Secrets), func(ref kube.Ref) bool {
		node := s.Object(ref).Meta().Annotations[layout.TokenLabel]
		_, inLimit := asked[node]
		return inLimit || node == ""
	})
	s.ResetStats()
	o := s.runWithFault(command)
	s.startStateComesFirst()
	for _, write := range s.Writes() {
		// Our account is shared only by those who hold a token of it, and the API knows them all.
		ownToken := strings.HasPrefix(write.Ref.Name, proxy.ServiceAccount+"-") && !slices.Contains(othersTokens, write.Ref)
		ownAccount := write.Ref.Name == proxy.ServiceAccount && len(othersTokens) == 0
		shared := write.Host == "" && !write.Record() && !ownToken && !ownAccount && slices.Contains(layout.ManagedKinds(), write.Ref.Kind)
		require.False(s.t, unaccounted && shared && write.Verb == "delete", "%s while a node outside the limit is unaccounted for", write)
	}
	planIsTheRun(s.t, plan, o)
	if s.chance(3) {
		raced.othersChangesSurvive(command)
	}
	if o.code != 0 && len(s.record().Runs) > runs && s.chance(2) {
		s.tell("  rollback")
		s.rollsBackTo(start)
		return
	}
	if o.code != 0 {
		s.tell("  again")
		s.must(command)
	}
	s.settled()
	restores := strings.Contains(command, "--restore-proxy")
	for _, host := range s.Hosts() {
		processes, stats := s.Processes(host), s.Stats(host)
		require.Zero(s.t, stats.Evictions, host)
		state, inLimit := asked[host]
		switch {
		case !inLimit && len(pids[host]) == 1 && !s.removed[host]:
			require.Equal(s.t, pids[host], s.pids()[host], "%s is outside the limit", host)
		case !inLimit:
		case state == "none" || state == "" && s.removed[host] && !restores:
			require.Empty(s.t, processes, host)
			require.Empty(s.t, s.modes(host), host)
			s.removed[host] = true
		case state != "" || restores || len(pids[host]) == 1 && len(processes) > 0:
			require.Len(s.t, processes, 1, host)
			require.True(s.t, processes[0].Synced && (state == "" || string(processes[0].Form) == state), "%s runs %+v", host, processes[0])
			delete(s.removed, host)
			if len(pids[host]) == 1 {
				require.Less(s.t, stats.LongestGap, 8*time.Second, "traffic flows on %s", host)
			}
		}
	}
	s.idle(command)
	if len(s.record().Runs) > runs {
		back := *s
		back.lab = s.clone()
		back.rollsBackTo(start)
	}
}

func (s *story) runWithFault(command string) outcome {
	var hook sim.Hook
	switch host := s.oneOf(s.Hosts()...); s.random.IntN(4) {
	case 0:
		n, after := 1+s.random.IntN(40), s.chance(2)
		s.tell("  killed at write %d (after: %t)", n, after)
		hook = sim.KillAt(n, after)
	case 1:
		s.tell("  the first new proxy on %s crashes", host)
		first := ""
		s.BreakProxies(host, machine.Crash, func(p machine.Process) bool {
			if first == "" {
				first = p.PodUID
			}
			return p.PodUID == first && p.PodUID != ""
		})
		defer s.BreakProxies(host, machine.Healthy, nil)
	}
	return s.tryWith(s.t.Context(), hook, command)
}

// rollsBackTo undoes the last run alone, even where that has completed a canary.
func (s *story) rollsBackTo(start string) {
	o := s.must("rollback --yes --allow=version-skew " + s.record().LastInEffect().ID)
	if start != "" {
		s.same(start, o.log())
	}
}

func (s *story) unknownIsNotAbsent(command string, asked map[string]string) {
	host := s.oneOf(s.Hosts()...)
	cut := s.clone()
	cut.SetUnreachable(host, true)
	if s.viaPods {
		cut.SetKubelet(host, machine.Frozen)
	}
	require.Equal(s.t, layout.Unknown, cut.status(host).State)
	if _, inLimit := asked[host]; inLimit {
		cut.refused(command, host+": cannot be read")
	}
}

// rulesWouldChangeNothing proves that no plan lacks the rules that it left unread.
func (l *lab) rulesWouldChangeNothing(command string, without outcome) {
	for _, host := range l.Hosts() {
		l.On(host, func(m *machine.Machine) { m.AlwaysListsRules = true })
	}
	require.Equal(l.t, without.stdout, l.try(command).stdout)
}

// othersChangesSurvive edits the installer's DaemonSet between the plan and the first step.
func (l *lab) othersChangesSurvive(command string) {
	edited := false
	l.tryWith(l.t.Context(), once("configmap kpmigrate", func() {
		edited = l.Object(installers()) != nil
		if edited {
			l.Patch(installers(), "{spec: {revisionHistoryLimit: 3}}")
		}
	}), command)
	if edited {
		require.JSONEq(l.t, "3", string(l.Object(installers()).Field("spec", "revisionHistoryLimit")), "a step checks before it acts")
	}
}

func (s *story) startStateComesFirst() {
	journal, header := false, false
	for _, write := range s.Writes() {
		require.True(s.t, write.Record() || journal && header, "%s came before the start state was stored", write)
		journal, header = journal || write.Ref.Kind == kube.Secrets, header || write.Ref.Kind == kube.ConfigMaps
	}
}

var changedLine = regexp.MustCompile(`(?m)^\S+ changed (\S+): (.*?)(?: \([\d.]+s\))?$`)

func planIsTheRun(t *testing.T, plan report.Run, o outcome) {
	remaining := map[string][]report.Step{"(cluster)": slices.Concat(plan.Prepare, plan.Finish)}
	for _, host := range plan.Hosts {
		remaining[host.Host] = host.Steps
	}
	lines := changedLine.FindAllStringSubmatch(o.stderr, -1)
	if strings.Contains(o.stdout, "RECAP") || len(lines) > 0 { // through pods, a kill can come before there is a plan
		require.Contains(t, o.stdout, fmt.Sprintf("\nchanged: %d,", len(lines)), "the pattern must find every change")
	}
	for _, line := range lines {
		if host, action := line[1], line[2]; !strings.HasPrefix(action, "undo: ") {
			i := slices.IndexFunc(remaining[host], func(step report.Step) bool { return step.Action == action })
			require.GreaterOrEqual(t, i, 0, "%s did %q, which was not in the plan or not in that order", host, action)
			remaining[host] = remaining[host][i+1:]
		}
	}
}

func (s *story) join() {
	host := fmt.Sprint("w", len(s.Hosts()))
	s.tell("%s joins", host)
	wanted := s.record().Wanted
	s.Join(sim.Newcomer{Name: host})
	s.settled()
	switch processes := len(s.Processes(host)); {
	case wanted.Default == layout.None && !s.kops && s.Object(layout.Policy()) != nil:
		require.Zero(s.t, processes, "a node that joins after a removal gets no proxy")
		s.removed[host] = true
	case wanted.Default == layout.None:
		s.removed[host] = true // kops's writer is still on; the next run removes its proxy
	default:
		require.Equal(s.t, 1, processes, "a node that joins gets one proxy")
	}
}

func (s *story) upgrade() {
	if s.kops || s.minor == 34 {
		return
	}
	s.minor++
	protected, before := s.Object(layout.Policy()) != nil, s.runs()
	s.tell("upgrade to 1.%d", s.minor)
	pick(s.chance(2), s.Upgrade, s.KubesprayUpgrade)(fmt.Sprintf("v1.%d.2", s.minor))
	time.Sleep(10 * time.Second)
	if protected {
		require.Equal(s.t, before, s.runs(), "an upgrade starts nothing")
	}
}

// reboot also proves that all a proxy needs is still there, whatever a run with --limit has deleted.
func (s *story) reboot() {
	host, before := s.oneOf(s.Hosts()...), s.runs()
	s.tell("%s reboots", host)
	s.Reboot(host)
	require.Equal(s.t, before, s.runs())
}
