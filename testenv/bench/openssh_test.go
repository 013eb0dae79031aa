//go:build bench && linux

package bench

import (
	"fmt"
	"os/exec"
	"slices"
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
	binary, fewest := build(b), map[string]time.Duration{}
	for _, c := range []struct {
		state    string
		services int
	}{{"daemonset", 50}, {"static", 50}, {"none", 50}, {"daemonset", 5000}, {"none", 5000}} {
		b.Run(fmt.Sprint(c.state, "-", c.services), func(b *testing.B) {
			took := noChange(b, binary, c.state, c.services)
			if few, timed := fewest[c.state]; timed {
				atMost("kpmigrate run / the same with 50 Services", ratio(took, few), 1.5)
			} else {
				fewest[c.state] = took
			}
		})
	}
}

func noChange(b *testing.B, binary, state string, services int) time.Duration {
	f := startFleet(b, fleet.Options{Hosts: *opensshHosts, Services: services})
	width := strconv.Itoa(*forks)
	run := func() string {
		return execute(b, onFleet(b, binary, f, "run", "--to", state, "--replacement", "other", "--yes", "-f", width, "-T", "120")).stdout
	}
	run()
	require.NoError(b, f.UseOpenSSH(b.Context()))

	script := "export LC_ALL=C\n" + hostscript.FactScript(hostscript.RulesIfAtRisk)
	floor := &contestant{name: "bare client, true", run: func() { bare(b, f, "true", "", "") }}
	tool := &contestant{name: "kpmigrate run", run: func() { require.Contains(b, run(), "Nothing to change") }}
	quick := []*contestant{
		floor,
		{name: "bare client, sudo true", run: func() { bare(b, f, "sudo -n true", "", "") }},
		{name: "bare client, fact script", run: func() { bare(b, f, "sudo -n /bin/sh", script, "\nend\n") }},
		tool,
	}
	var rivals []*contestant
	if state == "daemonset" && services == 50 && *withAnsible {
		for _, strategy := range []string{plain, mitogen} {
			rivals = append(rivals, &contestant{name: "Ansible, " + strategy, run: func() {
				playbook(b, exec.CommandContext, strategy, "check.yaml", "-f", width, "-i", f.Inventory(), "-e", "kubectl="+f.Kubectl(), "-e", "kubeconfig="+f.Kubeconfig())
			}})
		}
	}
	for _, c := range append(slices.Repeat(quick, *rounds), rivals...) {
		c.race(b, f)
	}
	fmt.Printf("\nNo change on %d OpenSSH hosts: %s, %d Services, %d forks (medians; load average %s)\n", *opensshHosts, state, services, *forks, load())
	for _, c := range append(quick, rivals...) {
		fmt.Printf("  %-26s %7.2f s, and %7.2f s of CPU on both ends (%d runs)\n", c.name, median(c.wall).Seconds(), median(c.cpu).Seconds(), len(c.wall))
	}
	atMost(tool.name+" / "+floor.name, ratio(median(tool.wall), median(floor.wall)), 2)
	return median(tool.wall)
}
