package ssh

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

func TestJumpHostIsShared(t *testing.T) {
	o := newOperator(t)
	node, bastion := o.sshd(), o.sshd("MaxStartups 1", "MaxSessions 0")
	hop := fmt.Sprintf("asked@127.0.0.1:%d", bastion.port)
	o.write("jump", fmt.Sprintf("Host gate\n HostName 127.0.0.1\n Port %d\n User asked\nHost * !gate\n ProxyJump gate\n", bastion.port))
	inventory, jump := node.target("free"), bastion.target("asked")
	inventory.Jump = &jump
	t.Setenv("PATH", "/nowhere")
	for name, target := range map[string]remote.Target{
		"inventory":  inventory,
		"-J":         node.target("free", "-J", hop),
		"ProxyJump":  node.target("free", "-oProxyJump=ssh://"+hop),
		"ssh_config": node.target("free", "-F", "~/.ssh/jump"),
		"ProxyCommand": node.target("free", "-o", fmt.Sprintf(
			"ProxyCommand=ssh -F /dev/null -o ControlMaster=auto -W [%%h]:%%p -qp %d asked@127.0.0.1 -i ~/.ssh/id_ed25519", bastion.port)),
	} {
		before := bastion.logged("Accepted publickey for asked")
		require.NoError(t, errors.Join(o.together(o.dialer(), 5, target)...), name)
		assert.Equal(t, before+1, bastion.logged("Accepted publickey for asked"), name)
	}
	inventory.SSHArgs = []string{"-o", "ProxyJump=none"}
	assert.Equal(t, "free", o.whoami(inventory))
	assert.Equal(t, 5, bastion.logged("Accepted publickey for"))
}

func TestJumpChain(t *testing.T) {
	o := newOperator(t)
	node := o.sshd()
	second := o.sshd(fmt.Sprintf("PermitOpen 127.0.0.1:%d", node.port))
	first := o.sshd(fmt.Sprintf("PermitOpen 127.0.0.1:%d", second.port))
	assert.Equal(t, "free", o.whoami(node.target("free", "-J", fmt.Sprintf("asked@127.0.0.1:%d,once@127.0.0.1:%d", first.port, second.port))))
	assert.Equal(t, []int{1, 1}, []int{first.logged("Accepted publickey for asked"), second.logged("Accepted publickey for once")})
	o.refused(o.dialer().To(node.target("free", "-J", fmt.Sprintf("127.0.0.1:%d", first.port))), "PermitOpen")
	o.write("config", "ProxyJump gate\n")
	o.refused(o.dialer().To(node.target("free")), "its own jump host")
}

func TestJumpHostLogin(t *testing.T) {
	o := newOperator(t)
	node, bastion := o.sshd("PubkeyAuthentication no"), o.sshd("AuthenticationMethods keyboard-interactive", "KbdInteractiveAuthentication yes")
	target := become(node.target("asked", "-J", fmt.Sprintf("free@127.0.0.1:%d", bastion.port)), password)
	for _, err := range o.together(o.dialer(), 5, target) {
		require.ErrorContains(t, err, "jump host")
	}
	assert.Equal(t, 1, bastion.logged("Connection from"))
	target.Password = password
	assert.Equal(t, "root", o.whoami(target))

	require.NoError(t, errors.Join(o.together(o.dialer(password), 3, o.sshd().target("free", target.SSHArgs...))...))
	assert.Len(t, o.questions, 1)

	o.sh("sed -i /:%d/d known_hosts", bastion.port)
	o.refused(o.dialer().To(target), "jump host", "unknown host key")
	target.SkipHostKeyCheck = true
	assert.Equal(t, "root", o.whoami(target))
	o.write("config", "Match user free\n StrictHostKeyChecking yes\n")
	o.refused(o.dialer().To(target), "jump host", "unknown host key")
}

func TestJumpHostFaults(t *testing.T) {
	o := newOperator(t)
	node, bastion := o.sshd(), o.sshd().relay(0)
	d := o.dialer()
	target := node.target("free", "-J", fmt.Sprintf("127.0.0.1:%d", bastion.port))
	host := d.To(target)
	o.run(host, "true")

	target.Port, target.Timeout = portOf(listen(t)), 300*time.Millisecond
	_, err := d.To(target).Run(t.Context(), "true")
	require.ErrorContains(t, err, "no login within")
	o.run(host, "true")

	bastion.cutAfter.Store(1)
	_, err = host.Run(t.Context(), "true")
	require.ErrorIs(t, err, remote.ErrInterrupted)
	o.run(host, "true")
}

func TestLoginsThroughAJumpHostAreBounded(t *testing.T) {
	o := newOperator(t)
	bastion, hanging := o.sshd(), listen(t).(*net.TCPListener)
	target := bastion.target("free", "-J", fmt.Sprintf("127.0.0.1:%d", bastion.port))
	target.Port = portOf(hanging)
	d := o.dialer()
	var group sync.WaitGroup
	group.Go(func() { o.together(d, 2*bastionHandshakes, target) })
	for range bastionHandshakes {
		conn, err := hanging.Accept()
		require.NoError(t, err)
		defer conn.Close()
	}
	require.NoError(t, hanging.SetDeadline(time.Now().Add(300*time.Millisecond)))
	_, err := hanging.Accept()
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, d.Close())
	group.Wait()
}

func TestProxyCommand(t *testing.T) {
	o := newOperator(t)
	s := o.sshd()
	checkRunner(t, o.dialer().To(s.target("free", "-o", "ProxyCommand=busybox nc %h %p")), "free")
	assert.Equal(t, "free", o.whoami(s.target("free", "-o", fmt.Sprintf(
		"ProxyCommand=env ssh -F none -i %[1]s/id_ed25519 -o UserKnownHostsFile=%[1]s/known_hosts -W %%h:%%p -p %%p asked@%%h", o.dir))))
	_, err := o.dialer().To(s.target("free", "-o", "ProxyCommand=no-such-tunnel %h")).Run(t.Context(), "true")
	require.ErrorContains(t, err, "no-such-tunnel: not found")

	target := s.target("free", "-o", "ProxyCommand=busybox nc %h %p")
	target.Address = "a;b"
	o.refused(o.dialer().To(target), "not safe")
}
