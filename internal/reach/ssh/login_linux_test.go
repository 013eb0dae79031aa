package ssh

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

func TestKeyFiles(t *testing.T) {
	o := newOperator(t)
	s := o.sshd()
	o.sh("rm id_ed25519")
	for i, flags := range []string{"-t ed25519", "-t ecdsa -b 384", "-t rsa -b 2048", "-t ecdsa -m PEM", "-t ecdsa -m PKCS8"} {
		o.sh(`ssh-keygen -q %s -N '' -f 'my key%d'; cat 'my key%[2]d.pub' >>authorized_keys; sed -i 's/$/\r/' 'my key%[2]d'`, flags, i)
		target := s.target("free")
		target.KeyFile = fmt.Sprintf("~/.ssh/my key%d", i)
		assert.Equal(t, "free", o.whoami(target), flags)
	}
	o.refused(o.dialer().To(s.target("free", "-i", "~/typo")), "typo", "no such file")

	host := o.dialer().To(s.target("free", "-i", "~/.ssh/host"))
	o.refused(host, "free@127.0.0.1", "login was refused", ".ssh/host")
	connections := s.logged("Connection from")
	o.refused(host, "login was refused")
	assert.Equal(t, connections, s.logged("Connection from"), "a refusal is final")
}

func TestEncryptedKeys(t *testing.T) {
	for _, flags := range []string{"-t ed25519 -a 1", "-t rsa -b 2048 -a 1", "-t ecdsa -m PEM"} {
		o := newOperator(t)
		s := o.sshd()
		o.sh("ssh-keygen -q %s -N 'open sesame' -f locked; cat locked.pub >>authorized_keys; rm locked.pub", flags)
		target := s.target("free", "-i", "~/.ssh/locked")
		require.NoError(t, errors.Join(o.together(o.dialer("typo", "open sesame"), 4, target)...), flags)
		assert.Len(t, o.questions, 2)
		o.refused(o.dialer().To(target), "needs a passphrase", "ssh-add")
		o.refused(o.dialer("typo").To(target), "could not unlock")
	}
}

func TestPassphraseIsAskedOnlyIfNeededAndWithoutHurry(t *testing.T) {
	o := newOperator(t)
	s := o.sshd()
	o.sh("ssh-keygen -qt ed25519 -a 1 -N phrase -f locked")
	target := s.target("free", "-i", "~/.ssh/locked")
	o.refused(o.dialer("phrase").To(target), "login was refused")
	assert.Empty(t, o.questions)

	o.sh("cp locked.pub authorized_keys")
	target.Timeout = 2 * time.Second
	d := NewDialer(Options{Prompt: func(string) (string, error) { time.Sleep(target.Timeout); return "phrase", nil }})
	defer d.Close()
	o.run(d.To(target), "true")
}

func TestAgent(t *testing.T) {
	o := newOperator(t)
	s := o.sshd("TrustedUserCAKeys ~/host.pub")
	socket := o.dir + "/agent"
	t.Setenv("SSH_AUTH_SOCK", socket)
	assert.Equal(t, "free", o.whoami(s.target("free")), "a dead agent is no error")
	assert.Len(t, o.warnings, 1)

	o.background("ssh-agent", "-D", "-a", socket)
	require.Eventually(t, func() bool { _, err := os.Stat(socket); return err == nil }, time.Minute, time.Millisecond)
	o.sh("rm id_ed25519; ssh-keygen -qt rsa -b 2048 -N '' -f rsa; cp rsa.pub authorized_keys; ssh-add rsa")
	assert.Equal(t, "free", o.whoami(s.target("free")))
	o.refused(o.dialer().To(s.target("free", "-o", "IdentityAgent=none")), "login was refused")
	o.refused(o.dialer().To(s.target("free", "-o", "IdentitiesOnly=yes")), "login was refused")

	o.sh(": >authorized_keys; ssh-keygen -qs host -I test -n free rsa.pub; ssh-add rsa; rm rsa-cert.pub")
	assert.Equal(t, "free", o.whoami(s.target("free")), "a certificate in the agent")

	o.sh(`ssh-add -D; for n in 1 2 3 4 5 6 7; do ssh-keygen -qt ed25519 -N '' -f k$n; ssh-add k$n; done
		cp k7.pub authorized_keys; ssh-keygen -qp -a 1 -N phrase -f k7`)
	o.refused(o.dialer().To(s.target("free")), "Too many authentication failures", "IdentityFile")
	assert.Equal(t, "free", o.whoami(s.target("free", "-i", "~/.ssh/k7")))
	t.Setenv("SSH_AUTH_SOCK", "")
	assert.Equal(t, "free", o.whoami(s.target("free", "-i", "~/.ssh/k7.pub", "-o", "IdentityAgent=~/.ssh/agent")))
	target := s.target("free", "-o", "IdentityAgent=~/.ssh/agent")
	target.Password = password
	assert.Equal(t, "free", o.whoami(target), "a full agent leaves room for the password")
}

func TestUserCertificates(t *testing.T) {
	o := newOperator(t)
	s := o.sshd("TrustedUserCAKeys ~/host.pub", "AuthorizedKeysFile none")
	o.sh("ssh-keygen -qs host -I test -n free id_ed25519.pub")
	assert.Equal(t, "free", o.whoami(s.target("free")))
	o.refused(o.dialer().To(s.target("asked")), "id_ed25519-cert.pub")
	o.sh("ssh-keygen -qt rsa -b 2048 -a 1 -N phrase -f rsa; ssh-keygen -qs host -I test -n asked rsa.pub; mv rsa-cert.pub signed")
	o.run(o.dialer("phrase").To(s.target("asked", "-i", "~/.ssh/rsa", "-o", "CertificateFile=~/.ssh/signed")), "true")
}

func TestPasswords(t *testing.T) {
	o := newOperator(t)
	for _, settings := range [][]string{
		{"PubkeyAuthentication no"},
		{"PubkeyAuthentication no", "PasswordAuthentication no", "KbdInteractiveAuthentication yes"},
		{"PubkeyAuthentication no", "KbdInteractiveAuthentication yes"},
		{"AuthenticationMethods publickey,password"},
		{"AuthenticationMethods keyboard-interactive,publickey", "KbdInteractiveAuthentication yes"},
	} {
		s := o.sshd(settings...)
		target := s.target("free")
		o.refused(o.dialer().To(target), "login was refused", "-k")
		target.Password = password
		assert.Equal(t, "free", o.whoami(target), settings)
		target.Password = "wrong"
		o.refused(o.dialer().To(target), "login was refused")
		assert.Eventually(t, func() bool { return s.logged("Failed password")+s.logged("Failed keyboard") == 1 }, 5*time.Second, time.Millisecond, settings)
	}
}

func TestHostKeyTypes(t *testing.T) {
	o := newOperator(t)
	o.sh("for bits in 256 384 521; do ssh-keygen -qt ecdsa -b $bits -N '' -f host$bits; done; ssh-keygen -qt rsa -b 2048 -N '' -f hostrsa")
	s := o.sshd("HostKey ~/host256", "HostKey ~/host384", "HostKey ~/host521", "HostKey ~/hostrsa")
	for _, key := range []string{"host", "host256", "host384", "host521", "hostrsa"} {
		o.sh(`printf '\357\273\277[127.0.0.1]:%d %%s\r\n' "$(cat %s.pub)" >known_hosts`, s.port, key)
		assert.Equal(t, "free", o.whoami(s.target("free")), key)
		o.sh(`echo "[127.0.0.1]:%d $(cat %s.pub)" >known_hosts; ssh-keygen -Hf known_hosts`, s.port, key)
		assert.Equal(t, "free", o.whoami(s.target("free")), "hashed "+key)
		o.sh(`for n in $(seq %d); do echo "other$n $(cat id_ed25519.pub)"; done >>known_hosts; ssh-keygen -Hf known_hosts`, fewHashedLines)
		assert.Equal(t, "free", o.whoami(s.target("free")), "one of many hashed "+key)
	}
	assert.Empty(t, o.warnings)
}

func TestHostKeyChecking(t *testing.T) {
	o := newOperator(t)
	s := o.sshd()
	target, acceptNew := s.target("free"), s.target("free", "-o", "StrictHostKeyChecking=accept-new", "-o", "HashKnownHosts=yes")
	for _, names := range []string{"127.0.0.1", "other,[127.0.0.?]:*"} {
		o.sh(`(echo broken; echo "%s $(cat host.pub)") >known_hosts`, names)
		assert.Equal(t, "free", o.whoami(target), names)
	}
	assert.Contains(t, o.warnings[0], "known_hosts:1")
	o.sh(`echo "alias $(cat host.pub)" >elsewhere; printf '%%s' "*,!*127.0.0.1* $(cat host.pub)" >known_hosts`)
	assert.Equal(t, "free", o.whoami(s.target("free", "-o", "UserKnownHostsFile=/none ~/.ssh/elsewhere", "-o", "HostKeyAlias=alias")))
	accepted := s.logged("Accepted publickey for")
	o.refused(o.dialer().To(target), "unknown host key", "SHA256:")
	assert.Contains(t, o.warnings[len(o.warnings)-1], "accept-new")
	assert.Equal(t, accepted, s.logged("Accepted publickey for"))

	require.NoError(t, errors.Join(o.together(o.dialer(), 4, acceptNew)...))
	assert.Equal(t, "1\n", o.sh(`ssh-keygen -f known_hosts -F '[127.0.0.1]:%d' | grep -c '^|1|'`, s.port))
	assert.Equal(t, "free", o.whoami(target))

	o.sh(`echo "@revoked * $(cat host.pub)" >>known_hosts`)
	o.refused(o.dialer().To(acceptNew), "revoked", "known_hosts:3")

	for _, others := range []int{0, fewHashedLines} {
		o.sh(`(echo "[127.0.0.1]:%d $(cat id_ed25519.pub)"; echo "127.0.0.1 $(cat host.pub)"
			for n in $(seq %d); do echo "other$n $(cat host.pub)"; done) >known_hosts; ssh-keygen -Hf known_hosts`, s.port, others)
		o.refused(o.dialer().To(target), "has changed", "known_hosts:1", "ssh-keygen")
		o.refused(o.dialer().To(acceptNew), "has changed")
	}

	o.warnings, target.SkipHostKeyCheck = nil, true
	require.NoError(t, errors.Join(o.together(o.dialer(), 2, target)...))
	require.Len(t, o.warnings, 1)
	assert.Contains(t, o.warnings[0], "host key checking is off")
}

func TestNoPasswordGoesToAChangedKeyThoughCheckingIsOff(t *testing.T) {
	o := newOperator(t)
	s := o.sshd()
	byKey, byPassword := s.target("free"), s.target("asked", "-o", "PubkeyAuthentication=no")
	byKey.SkipHostKeyCheck, byPassword.SkipHostKeyCheck = true, true
	byKey.Password, byPassword.Password = password, password
	o.sh(`: >known_hosts`)
	assert.Equal(t, "asked", o.whoami(byPassword), "an unknown host gets it")
	for _, others := range []int{0, fewHashedLines} {
		o.sh(`(echo "[127.0.0.1]:%d $(cat id_ed25519.pub)"
			for n in $(seq %d); do echo "other$n $(cat host.pub)"; done) >known_hosts; ssh-keygen -Hf known_hosts`, s.port, others)
		o.refused(o.dialer().To(byPassword), "no password", "has changed", "ssh-keygen")
		assert.Equal(t, "free", o.whoami(byKey))
	}
	assert.Equal(t, 1, s.logged("password for asked"))
}

func TestNoSudoPasswordGoesToAChangedKeyThoughCheckingIsOff(t *testing.T) {
	o := newOperator(t)
	s := o.sshd()
	trusting := func(user string) remote.Target {
		target := become(s.target(user), password)
		target.SkipHostKeyCheck = true
		return target
	}
	o.sh(`: >known_hosts`)
	assert.Equal(t, "root", o.whoami(trusting("asked")), "an unknown host gets it")

	o.sh(`echo "[127.0.0.1]:%d $(cat id_ed25519.pub)" >known_hosts`, s.port)
	for _, user := range []string{"asked", "ttyasked"} {
		o.refused(o.dialer().To(trusting(user)), "sudo wants a password and gets none", "has changed", "ssh-keygen")
	}
	assert.Equal(t, "root", o.whoami(trusting("free")), "a host that needs no password is still reached")
}

func TestHostCertificates(t *testing.T) {
	o := newOperator(t)
	o.sh("ssh-keygen -qt ed25519 -N '' -f ca")
	for flags, problem := range map[string]string{
		"-n 127.0.0.1": "", "-n other": "not in the set of valid principals", "-n 127.0.0.1 -V 20200101:20200102": "expired",
	} {
		o.sh("ssh-keygen -qs ca -h -I test %s host.pub", flags)
		s := o.sshd("HostCertificate ~/host-cert.pub")
		assert.Equal(t, "free", o.whoami(s.target("free")), "the plain key still counts")
		o.sh(`echo "@cert-authority 127.0.0.* $(cat ca.pub)" >known_hosts`)
		if problem != "" {
			o.refused(o.dialer().To(s.target("free")), "certificate is not valid", problem)
			continue
		}
		assert.Equal(t, "free", o.whoami(s.target("free")))
		o.sh(`echo "@revoked * $(cat ca.pub)" >>known_hosts`)
		o.refused(o.dialer().To(s.target("free")), "revoked")
		o.sh(`echo "@cert-authority * $(cat id_ed25519.pub)" >known_hosts`)
		o.refused(o.dialer().To(s.target("free")), "unknown host key")
	}
}

func TestAlgorithms(t *testing.T) {
	o := newOperator(t)
	s := o.sshd("Ciphers aes128-cbc")
	o.refused(o.dialer().To(s.target("free")), "aes128-cbc", "ssh_config")
	o.refused(o.dialer().To(s.target("free", "-c", "rot13")), "Ciphers allows nothing")
	assert.Equal(t, "free", o.whoami(s.target("free", "-o", "Ciphers=+aes128-cbc")))
}

func TestConfigFileWithoutAnSSHClient(t *testing.T) {
	o := newOperator(t)
	s := o.sshd()
	o.sh(`mkdir conf.d; mv id_ed25519 key-free; echo "[node.example.test]:%d $(cat host.pub)" >>known_hosts`, s.port)
	o.write("config", "Include conf.d/*\nMatch originalhost node* exec \"test %p = "+fmt.Sprint(s.port)+"\"\n User free\n IdentityFile %d/.ssh/key-%r\n")
	o.write("conf.d/nodes", fmt.Sprintf("Port %d\nHost node1\n HostName 127.0.0.1\nHost node\n CanonicalizeHostname yes\n CanonicalDomains example.test\n", s.port))
	o.write("other", "Host *\n HostName 127.0.0.1\n User asked\n")
	t.Setenv("PATH", "/nowhere")
	assert.Equal(t, "free", o.whoami(remote.Target{Address: "node1"}))
	assert.Equal(t, "free", o.whoami(remote.Target{Address: "node"}))
	args := []string{"-C", "-o", "ControlMaster=auto", "-F", "~/.ssh/other", "-i", "~/.ssh/key-free", "-p", fmt.Sprint(s.port)}
	assert.Equal(t, "asked", o.whoami(remote.Target{Address: "x", SSHArgs: args}))
	assert.Equal(t, "once", o.whoami(remote.Target{Address: "x", SSHArgs: append(args, "-l", "once")}))
	assert.Equal(t, "root", o.whoami(remote.Target{Address: "x", User: "root", SSHArgs: append(args, "-l", "once")}))
	o.refused(o.dialer().To(s.target("free", "-o", "ProxyCommand=nc", "%h")), `"%h" is not an option`)
}
