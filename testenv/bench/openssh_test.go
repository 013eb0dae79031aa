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

// proxysLogin is the one check that needs TLS on the host. No design can do without it, so it marks the floor.
const proxysLogin = `server=$(sed -n 's/^server: //p' /var/lib/kube-proxy/kubeconfig)
read -r token </run/token
echo "header = \"Authorization: Bearer $token\"" |
  curl -q -K - -s -o /dev/null -w '%{http_code}' --cacert /etc/kubernetes/pki/ca.crt "$server/api/v1/services?limit=1"
`

// BenchmarkNoChange races a run with nothing to do against its rivals, on real OpenSSH.
func BenchmarkNoChange(b *testing.B) {
	binary := build(b)
	for _, state := range []string{"daemonset", "static", "none"} {
		b.Run(state, func(b *testing.B) { noChange(b, binary, state) })
	}
}

// looksClosely runs a command on the OpenSSH hosts, and fails unless each got its whole verdict and its probe.
func looksClosely(b *testing.B, f *fleet.Fleet, binary string, args ...string) outcome {
	const questionsPerProbe = 16
	before := f.Census().Questions
	o := execute(b, onFleet(b, binary, f, append(args, "-f", strconv.Itoa(*forks), "-T", "120")...))
	require.NotContains(b, o.stdout+o.stderr, "not checked")
	require.GreaterOrEqual(b, f.Census().Questions-before, questionsPerProbe*len(f.Logins()), "questions that reached the DNS Service")
	return o
}

func noChange(b *testing.B, binary, state string) {
	const services = 50
	f := startFleet(b, fleet.Options{Hosts: *opensshHosts, Services: services})
	run := []string{"run", "--to", state, "--replacement", "other", "--yes"}
	execute(b, onFleet(b, binary, f, run...))
	require.NoError(b, f.UseOpenSSH(b.Context()))

	running := func(name, program string) *contestant {
		return &contestant{name: name, run: func() { require.Contains(b, looksClosely(b, f, program, run...).stdout, "Nothing to change") }}
	}
	floor := &contestant{name: "bare client, true", run: func() { bare(b, f, "true", "", "") }}
	tool := running("kpmigrate run", binary)
	quick := []*contestant{floor, tool, {name: "bare client, sudo true", run: func() { bare(b, f, "sudo -n true", "", "") }}}
	if state != "none" {
		quick = append(quick, &contestant{name: "bare client, proxy's login", run: func() { bare(b, f, "sudo -n /bin/sh", proxysLogin, "200") }})
	}
	if *otherBinary != "" {
		quick = append(quick, running("the other kpmigrate", *otherBinary))
	}
	var playbooks []*contestant
	if state == "daemonset" {
		for _, command := range []string{"status", "check"} {
			quick = append(quick, &contestant{name: "kpmigrate " + command, run: func() { looksClosely(b, f, binary, command) }})
		}
		for _, strategy := range strings.Fields(*strategies) {
			playbooks = append(playbooks, &contestant{name: "Ansible, " + strategy, run: func() {
				playbook(b, exec.CommandContext, strategy, "check.yaml", "-f", strconv.Itoa(*forks), "-i", f.Inventory(),
					"-e", "kubectl="+f.Kubectl(), "-e", "kubeconfig="+f.Kubeconfig())
			}})
		}
	}
	for _, c := range append(slices.Repeat(quick, *rounds), playbooks...) {
		c.race(b, f)
	}
	fmt.Printf("\nNo change on %d OpenSSH hosts: %s, %d Services, %d forks (medians; load average %s)\n", *opensshHosts, state, services, *forks, load())
	for _, c := range append(quick, playbooks...) {
		fmt.Printf("  %-26s %7.2f s, and %7.2f s of CPU on both ends (%d runs)\n", c.name, median(c.wall).Seconds(), median(c.cpu).Seconds(), len(c.wall))
	}
	atMost(tool.name+" / "+floor.name, ratio(median(tool.wall), median(floor.wall)), 2)
	for _, c := range playbooks {
		atLeast(c.name+" / "+tool.name, ratio(median(c.wall), median(tool.wall)), 13)
	}
}
