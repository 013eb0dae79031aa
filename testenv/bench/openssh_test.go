//go:build bench && linux

package bench

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/testenv/fleet"
)

type contestant struct {
	name      string
	run       func()
	wall, cpu []time.Duration
}

// spent is the CPU time of this process, of the clients that it ran, and of the hosts.
func spent(b *testing.B, f *fleet.Fleet) time.Duration {
	total, err := f.AwaitLogouts(b.Context())
	require.NoError(b, err)
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(who, &usage))
		total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return total
}

func (c *contestant) race(b *testing.B, f *fleet.Fleet) {
	before, start := spent(b, f), time.Now()
	c.run()
	c.wall = append(c.wall, time.Since(start))
	c.cpu = append(c.cpu, spent(b, f)-before)
}

// bare is the least that a client can do: log in, run one command, and check the end of its output.
func bare(b *testing.B, f *fleet.Fleet, command, input, ending string) {
	var group errgroup.Group
	group.SetLimit(*forks)
	for _, login := range f.Logins() {
		group.Go(func() error {
			client, err := ssh.Dial("tcp", login.Address, &ssh.ClientConfig{
				User: fleet.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(login.Key)}, HostKeyCallback: ssh.FixedHostKey(login.HostKey),
			})
			if err != nil {
				return err
			}
			defer client.Close()
			session, err := client.NewSession()
			if err != nil {
				return err
			}
			session.Stdin = strings.NewReader(input)
			out, err := session.Output(command)
			if err == nil && !strings.HasSuffix(string(out), ending) {
				err = fmt.Errorf("%s said: %s", login.Name, out)
			}
			return err
		})
	}
	require.NoError(b, group.Wait())
}

// BenchmarkNoChange races a run with nothing to do against its rivals, on real OpenSSH.
func BenchmarkNoChange(b *testing.B) {
	binary, width := build(b), strconv.Itoa(*forks)
	f := startFleet(b, fleet.Options{Hosts: *opensshHosts, OpenSSH: true})
	status := &contestant{name: "kpmigrate status", run: func() {
		nodes := execute(b, onFleet(b, binary, f, "status", "-o", "json", "-f", width, "-T", "120")).stdout
		require.Equal(b, *opensshHosts, strings.Count(nodes, `"state": "daemonset"`), nodes)
		require.Equal(b, *opensshHosts, strings.Count(nodes, `"leftovers": 0`), nodes)
	}}
	status.run()

	script := "export LC_ALL=C\n" + hostscript.FactScript(hostscript.RulesIfAtRisk)
	floor := &contestant{name: "bare client, true", run: func() { bare(b, f, "true", "", "") }}
	root := &contestant{name: "bare client, sudo true", run: func() { bare(b, f, "sudo -n true", "", "") }}
	facts := &contestant{name: "bare client, fact script", run: func() { bare(b, f, "sudo -n /bin/sh", script, "\nend\n") }}
	tool := &contestant{name: "kpmigrate run", run: func() {
		require.Contains(b, execute(b, onFleet(b, binary, f, "run", "--to", "daemonset", "-f", width, "-T", "120")).stdout, "Nothing to change")
	}}
	rival := func(name, strategy string) *contestant {
		return &contestant{name: name, run: func() {
			playbook(b, exec.CommandContext, strategy, "check.yaml", "-f", width, "-i", f.Inventory(), "-e", "kubectl="+f.Kubectl(), "-e", "kubeconfig="+f.Kubeconfig())
		}}
	}
	ansible, withMitogen := rival("Ansible", plain), rival("Ansible with Mitogen", mitogen)
	var quick []*contestant
	for range *rounds {
		quick = append(quick, floor, root, facts, tool, status)
	}
	order := quick
	for range *ansibleRounds {
		order = append(append(append(append(order, ansible), quick...), withMitogen), quick...)
	}
	for _, c := range order {
		if c.race(b, f); c == ansible || c == withMitogen {
			fmt.Printf("%s took %.1f s (load average %s)\n", c.name, c.wall[len(c.wall)-1].Seconds(), load())
		}
	}

	fmt.Printf("\nNo change on %d OpenSSH hosts at %d forks (medians; load average %s)\n", *opensshHosts, *forks, load())
	for _, c := range []*contestant{floor, root, facts, tool, status, ansible, withMitogen} {
		if len(c.wall) > 0 {
			fmt.Printf("  %-26s %7.2f s, and %7.2f s of CPU on both ends (%d runs)\n", c.name, median(c.wall).Seconds(), median(c.cpu).Seconds(), len(c.wall))
		}
	}
	compare := func(judge func(string, float64, float64), a, b *contestant, limit float64) {
		judge(a.name+" / "+b.name, ratio(median(a.wall), median(b.wall)), limit)
		fmt.Printf("  %-58s %8.2f\n", "  the same in CPU time", ratio(median(a.cpu), median(b.cpu)))
	}
	if *ansibleRounds > 0 {
		compare(atLeast, ansible, tool, 20)
		compare(atLeast, withMitogen, tool, 15)
	}
	compare(atMost, tool, facts, 1.15)
	compare(atMost, tool, floor, 2)
}
