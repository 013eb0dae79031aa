package scenario

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

var printedCommand = regexp.MustCompile(`(?m)^  (?:\$ )?kpmigrate ((?:run|rollback|status|plan) .*)$`)

// advised is the first command in an output, as the lab takes it.
func (l *lab) advised(o outcome) string {
	l.t.Helper()
	match := printedCommand.FindStringSubmatch(o.log())
	require.NotNil(l.t, match, "no command is printed:\n%s", o.log())
	command, _, _ := strings.Cut(match[1], "  # ")
	words, err := shellquote.Split(command)
	require.NoError(l.t, err)
	return strings.Join(slices.Delete(words, 1, 3), " ") // the lab adds -i by itself
}

// obey is an operator who only ever runs what is printed, and agrees when asked. A command that fails prints the next
// one, or else status does. It returns the commands that led to a cluster with nothing to do.
func (l *lab) obey(last outcome, most int) (commands []string) {
	l.t.Helper()
	for log := last.log(); ; log += last.log() {
		l.settled()
		if last.code == 0 || !printedCommand.MatchString(last.log()) {
			last = l.must("status")
			last.stdout, _, _ = strings.Cut(last.stdout, "\nnote: ") // a note's command is an offer
			log += last.log()
			if !printedCommand.MatchString(last.log()) {
				return commands
			}
		}
		require.Less(l.t, len(commands), most, "after %q there is still more to do:\n%s", commands, log)
		commands = append(commands, l.advised(last))
		last = l.try(commands[len(commands)-1] + " --yes")
	}
}

func (l *lab) loseJournals() {
	for _, ref := range l.Refs(kube.Secrets) {
		if strings.HasPrefix(ref.Name, "kpmigrate-run-") {
			l.Delete(ref)
		}
	}
}

// TestPrintedAdviceLeadsOut brings a cluster with a random past into a failed, killed or drifted state, lifts the
// fault, and leaves the rest to that operator.
func TestPrintedAdviceLeadsOut(t *testing.T) {
	rare := []int{
		403, 447, 747, // the journals are lost in mid-rollback, and before one node is restored
		353, 850, // a change begins beside a removed proxy
		126, // a proxy comes back on the canary of a removal
		939, // the inventory stops declaring a change that it began
	}
	for _, seed := range seedsAnd(rare...) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := newStory(seed, 1)
			s.live(t, func() {
				if s.chance(4) {
					s.tell("a webhook moves images to a mirror")
					s.SetMirror("mirror.example.test")
				}
				for range s.random.IntN(3) {
					command, _ := s.ask()
					s.tell("%s %v: exit %d", command, s.settings, s.try(command).code)
				}
				last := s.mishap()
				if s.chance(2) {
					last = outcome{} // someone else takes over, who has only status
				}
				s.tell("obeyed %q", s.obey(last, 3))
				s.everyNodeIsHealthy()
			})
		})
	}
}

// mishap returns what the operator last saw.
func (s *story) mishap() (last outcome) {
	command, _ := s.ask()
	if s.chance(5) {
		command += " -e kube_proxy_mode=" + s.oneOf("iptables", "nftables") + " --change-mode"
	}
	if s.chance(5) {
		command = "rollback --yes"
	}
	host := s.oneOf(s.Hosts()...)
	s.tell("%s %v", command, s.settings)
	ctx, stop := context.WithCancel(s.t.Context())
	defer stop()
	at := func(what string, do func()) sim.Hook {
		n := 1 + s.random.IntN(30)
		s.tell("  at write %d: %s", n, what)
		return func(write sim.Write) error {
			if write.N == n && write.Done {
				do()
			}
			return nil
		}
	}
	switch s.random.IntN(7) {
	case 0:
		last = s.tryWith(ctx, at("Ctrl-C", stop), command)
	case 1:
		last = s.tryWith(ctx, at("the kubelet of "+host+" stops", func() { s.SetKubelet(host, machine.Stopped) }), command)
		s.SetKubelet(host, machine.Running)
	case 2:
		last = s.tryWith(ctx, at(host+" is cut off", func() { s.SetUnreachable(host, true) }), command)
		s.SetUnreachable(host, false)
	case 3:
		last = s.tryWith(ctx, at("proxies crash on "+host, func() { s.BreakProxies(host, machine.Crash, nil) }), command)
		s.BreakProxies(host, machine.Healthy, nil)
	case 4:
		last = s.tryWith(ctx, at("the API goes away", func() { s.SetAPIDown(true) }), command)
		s.SetAPIDown(false)
	default:
		n := 1 + s.random.IntN(40)
		s.tell("  killed at write %d", n)
		s.tryWith(ctx, sim.KillAt(n, s.chance(2)), command)
	}
	time.Sleep(time.Minute)
	drifts := []func(){
		func() { s.tell("%s registers again", host); s.Reregister(host) },
		func() { s.tell("the journals are lost"); s.loseJournals() },
		func() { s.tell("%s reboots", host); s.Reboot(host) },
		func() {
			s.tell("kubespray writes its add-on")
			if !s.kops {
				s.KubesprayUpgrade("")
			}
		},
	}
	if i := s.random.IntN(2 * len(drifts)); i < len(drifts) {
		drifts[i]()
		return outcome{} // what was printed before is about another state
	}
	return last
}

// everyNodeIsHealthy goes by the hosts: each has one synced proxy, or else none by design and none of its rules.
func (s *story) everyNodeIsHealthy() {
	s.settled()
	wanted := s.record().Wanted.States(s.Hosts())
	for _, host := range s.Hosts() {
		if processes := s.Processes(host); len(processes) == 0 {
			require.Equal(s.t, layout.None, wanted[host], "%s has no proxy\n%s", host, s.must("status").log())
			require.Empty(s.t, s.modes(host), host)
		} else {
			require.True(s.t, len(processes) == 1 && processes[0].Synced && !processes[0].Stale, "%s runs %+v\n%s", host, processes, s.must("status").log())
		}
	}
}
