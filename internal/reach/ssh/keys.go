package ssh

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

const (
	passphraseTries  = 3
	agentListTimeout = 3 * time.Second
	agentSignTimeout = time.Minute // the agent may wait for a touch or a click
)

// identity is a key or certificate to offer.
type identity struct {
	label  string
	signer ssh.Signer
}

// identities returns what to offer, in order: configured keys, the agent's, the default files, and last the keys that
// need a passphrase. Each key's certificates come before it.
func (a *authenticator) identities() []identity {
	r, d := a.route, a.dialer
	inAgent := d.agentIdentities(r)
	configured := r.Get("IdentityFile") != ""
	certPaths := r.Paths("CertificateFile")
	var files, locked []identity
	for _, path := range r.Paths("IdentityFile", "~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa") {
		file := d.keyFiles.Get(path, func() *keyFile { return loadKeyFile(path) })
		certPaths = append(certPaths, strings.TrimSuffix(path, ".pub")+"-cert.pub")
		switch held := withKey(inAgent, file.public); {
		case file.signer != nil:
			files = append(append(files, identity{path, file.signer}), held...)
		case len(held) > 0:
			files = append(files, held...)
		case file.encrypted == nil:
			if configured || !errors.Is(file.err, fs.ErrNotExist) {
				a.notes = append(a.notes, fmt.Sprintf("not %s (%v)", path, file.err))
			}
		case !a.hasTerminal():
			a.notes = append(a.notes, fmt.Sprintf("not %s (it needs a passphrase and there is no terminal; load it with ssh-add)", path))
		case file.public != nil: // ask only once a host has accepted the key
			locked = append(locked, identity{path, lazySigner{file.public, a.signWith(file)}})
		case configured || len(inAgent) == 0: // old formats hide even the public key
			if signer, err := a.unlock(file); err == nil {
				locked = append(locked, identity{path, signer})
			}
		}
	}
	switch {
	case r.Bool("IdentitiesOnly", false):
		return a.withCertificates(slices.Concat(files, locked), certPaths)
	case configured && len(inAgent) > keysBeforePassword: // a full agent would use up the tries
		return a.withCertificates(slices.Concat(files, locked, inAgent), certPaths)
	case configured:
		return a.withCertificates(slices.Concat(files, inAgent, locked), certPaths)
	}
	return a.withCertificates(slices.Concat(inAgent, files, locked), certPaths)
}

// withKey returns the identities that are the key or a certificate for it.
func withKey(identities []identity, key ssh.PublicKey) []identity {
	return slices.DeleteFunc(slices.Clone(identities), func(id identity) bool {
		return key == nil || !sameKey(plainKey(id.signer.PublicKey()), key)
	})
}

func plainKey(key ssh.PublicKey) ssh.PublicKey {
	if cert, ok := key.(*ssh.Certificate); ok {
		return cert.Key
	}
	return key
}

func sameKey(a, b ssh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }

// withCertificates puts certificates before their keys and drops duplicates.
func (a *authenticator) withCertificates(keys []identity, paths []string) []identity {
	var all []identity
	seen := map[string]bool{}
	add := func(id identity) {
		if blob := string(id.signer.PublicKey().Marshal()); !seen[blob] {
			seen[blob] = true
			all = append(all, id)
		}
	}
	for _, key := range keys {
		for _, path := range paths {
			if cert := a.dialer.certs.Get(path, func() *ssh.Certificate {
				cert, _ := readPublicKey(path).(*ssh.Certificate)
				return cert
			}); cert != nil {
				if signer, err := ssh.NewCertSigner(cert, key.signer); err == nil {
					add(identity{path, signer})
				}
			}
		}
		add(key)
	}
	return all
}

func readPublicKey(path string) ssh.PublicKey {
	data, _ := os.ReadFile(path)
	key, _, _, _, _ := ssh.ParseAuthorizedKey([]byte(text.Decode(data)))
	return key
}

// keyFile is an IdentityFile. Even if it cannot sign, its public key may pick one of the agent's.
type keyFile struct {
	path      string
	public    ssh.PublicKey
	signer    ssh.Signer
	encrypted []byte
	err       error

	unlockOnce sync.Once
	unlocked   ssh.Signer
	unlockErr  error
}

func loadKeyFile(path string) *keyFile {
	file := &keyFile{path: path}
	data, err := os.ReadFile(path)
	if err == nil {
		file.signer, err = ssh.ParsePrivateKey([]byte(text.Decode(data)))
	}
	file.err = err
	if err == nil {
		file.public = file.signer.PublicKey()
		return file
	}
	if missing, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok {
		file.encrypted, file.public = []byte(text.Decode(data)), missing.PublicKey
	}
	if file.public == nil {
		file.public = readPublicKey(strings.TrimSuffix(path, ".pub") + ".pub")
	}
	return file
}

// unlock asks for the passphrase once for all hosts.
func (a *authenticator) unlock(file *keyFile) (ssh.Signer, error) {
	defer a.clock.pause()()
	file.unlockOnce.Do(func() {
		for range passphraseTries {
			var passphrase string
			passphrase, file.unlockErr = a.dialer.prompt("Passphrase for " + file.path + ": ")
			if file.unlockErr != nil {
				return
			}
			file.unlocked, file.unlockErr = ssh.ParsePrivateKeyWithPassphrase(file.encrypted, []byte(passphrase))
			if passphrase == "" || !errors.Is(file.unlockErr, x509.IncorrectPasswordError) {
				return
			}
		}
	})
	if file.unlockErr != nil {
		a.notes = append(a.notes, fmt.Sprintf("could not unlock %s (%v)", file.path, file.unlockErr))
	}
	return file.unlocked, file.unlockErr
}

type signFunc func(random io.Reader, data []byte, algorithm string) (*ssh.Signature, error)

func (a *authenticator) signWith(file *keyFile) signFunc {
	return func(random io.Reader, data []byte, algorithm string) (*ssh.Signature, error) {
		signer, err := a.unlock(file)
		if err != nil {
			return nil, err
		}
		if chooser, ok := signer.(ssh.AlgorithmSigner); ok {
			return chooser.SignWithAlgorithm(random, data, algorithm)
		}
		return signer.Sign(random, data)
	}
}

// lazySigner is a key whose private half is not at hand.
type lazySigner struct {
	public ssh.PublicKey
	sign   signFunc
}

func (s lazySigner) PublicKey() ssh.PublicKey { return s.public }

func (s lazySigner) Sign(random io.Reader, data []byte) (*ssh.Signature, error) {
	return s.sign(random, data, "")
}

func (s lazySigner) SignWithAlgorithm(random io.Reader, data []byte, algorithm string) (*ssh.Signature, error) {
	return s.sign(random, data, algorithm)
}

// agentIdentities lists the agent's keys, once. A dead agent is worth only a warning.
func (d *Dialer) agentIdentities(r *route) []identity {
	sockets := r.Paths("IdentityAgent", "SSH_AUTH_SOCK")
	if len(sockets) == 0 {
		return nil
	}
	socket := sockets[0]
	if socket == "SSH_AUTH_SOCK" || strings.HasPrefix(socket, "$") {
		socket = os.Getenv(strings.TrimPrefix(socket, "$"))
		if socket == "" {
			return nil
		}
	}
	return d.agents.Get(socket, func() []identity {
		identities, err := (&keyAgent{socket: socket}).list()
		if err != nil {
			d.warn("ssh-agent at %s does not answer, so its keys are not used: %v", socket, err)
		}
		return identities
	})
}

// keyAgent connects for each request, so that an agent that restarts or stalls once does not spoil the rest of a run.
type keyAgent struct {
	socket string
	mu     sync.Mutex
}

func (k *keyAgent) call(timeout time.Duration, request func(agent.ExtendedAgent) error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	conn, err := net.DialTimeout("unix", k.socket, timeout) //nolint:noctx // bounded by the timeout
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	return request(agent.NewClient(conn))
}

func (k *keyAgent) list() (identities []identity, err error) {
	err = k.call(agentListTimeout, func(client agent.ExtendedAgent) error {
		keys, err := client.List()
		for _, key := range keys {
			if public, err := ssh.ParsePublicKey(key.Blob); err == nil {
				label := "agent key " + cmp.Or(remote.Printable(key.Comment), ssh.FingerprintSHA256(public))
				identities = append(identities, identity{label, lazySigner{public, k.signWith(public)}})
			}
		}
		return err
	})
	return identities, err
}

func (k *keyAgent) signWith(key ssh.PublicKey) signFunc {
	return func(_ io.Reader, data []byte, algorithm string) (signature *ssh.Signature, err error) {
		flags := map[string]agent.SignatureFlags{
			ssh.KeyAlgoRSASHA256: agent.SignatureFlagRsaSha256,
			ssh.KeyAlgoRSASHA512: agent.SignatureFlagRsaSha512,
		}[algorithm]
		err = k.call(agentSignTimeout, func(client agent.ExtendedAgent) error {
			signature, err = client.SignWithFlags(key, data, flags)
			return err
		})
		return signature, err
	}
}
