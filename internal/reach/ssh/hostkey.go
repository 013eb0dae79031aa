package ssh

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/crypto/ssh"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/ssh/sshconfig"
)

// fewHashedLines is as many as are cheaper to search than a handshake with the wrong key type.
const fewHashedLines = 256

// errOtherKeyType asks for a new handshake, now that the type of the host's known key has been found.
var errOtherKeyType = errors.New("the host is known by another type of key")

func hostKeyAlgorithms() []string {
	return []string{
		ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521,
		ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256,
		ssh.CertAlgoED25519v01, ssh.CertAlgoECDSA256v01, ssh.CertAlgoECDSA384v01, ssh.CertAlgoECDSA521v01,
		ssh.CertAlgoRSASHA512v01, ssh.CertAlgoRSASHA256v01,
	}
}

// hostKeyCheck decides whether a host is the one it claims to be.
type hostKeyCheck struct {
	dialer *Dialer
	route  *route
	host   string        // the principal that a certificate must name
	names  []string      // as in OpenSSH: with the port, then without
	files  []*knownHosts // the user's come first
	record *knownHosts   // where new hosts go
	// searched is set once every hashed line has been tried, before a handshake or for the next one.
	searched bool
	// doubt is why the key would have been refused, had checking been on. OpenSSH then sends no password.
	doubt error
}

func (d *Dialer) hostKeyCheck(r *route) *hostKeyCheck {
	c := &hostKeyCheck{dialer: d, route: r, host: strings.ToLower(cmp.Or(r.Get("HostKeyAlias"), r.HostName()))}
	if r.trusting {
		d.warn("host key checking is off, so another machine could pose as a host; StrictHostKeyChecking=accept-new is safer")
		if r.password == "" && !r.sudoHasPassword && !r.isJump {
			return c // no password is at stake
		}
	}
	if r.Port() != 22 && r.Get("HostKeyAlias") == "" {
		c.names = append(c.names, fmt.Sprintf("[%s]:%d", c.host, r.Port()))
	}
	c.names = append(c.names, c.host)
	own := r.Paths("UserKnownHostsFile", "~/.ssh/known_hosts", "~/.ssh/known_hosts2")
	hashed := 0
	for _, path := range append(own, r.Paths("GlobalKnownHostsFile", "/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2")...) {
		file := d.loadKnownHosts(path)
		c.files = append(c.files, file)
		for _, count := range file.hashedTypes {
			hashed += count
		}
	}
	if len(own) > 0 {
		c.record = c.files[0]
	}
	if hashed <= fewHashedLines {
		c.searchAll()
	}
	return c
}

func (c *hostKeyCheck) searchAll() {
	c.searched = true
	for _, file := range c.files {
		for _, name := range c.names {
			file.revealAll(name)
		}
	}
}

func (c *hostKeyCheck) lookup(name string) []*knownKey {
	var keys []*knownKey
	for _, file := range c.files {
		keys = append(keys, file.lookup(name)...)
	}
	return keys
}

// known returns the lines that may vouch for the host. A key recorded without a port counts only if none has the port.
func (c *hostKeyCheck) known() (keys []*knownKey, exact bool) {
	for i, name := range c.names {
		keys = append(keys, c.lookup(name)...)
		if slices.ContainsFunc(keys, func(key *knownKey) bool { return !key.authority }) {
			return keys, i == 0
		}
	}
	return keys, false
}

// putKnownFirst sorts algorithms so that the host presents a key that can be checked.
func (c *hostKeyCheck) putKnownFirst(algorithms []string) {
	const certain = 1 << 30
	known, _ := c.known()
	weights := map[string]int{}
	for _, file := range c.files {
		for keyType, count := range file.hashedTypes {
			if !c.searched { // guess the commonest
				weights[keyType] += count
			}
		}
	}
	for _, key := range known {
		if key.authority {
			weights["certificate"] = certain + 1
		} else {
			weights[key.keyType] = certain
		}
	}
	weight := func(algorithm string) int {
		switch {
		case strings.Contains(algorithm, "-cert-"):
			return weights["certificate"]
		case strings.HasPrefix(algorithm, "rsa-sha2-"):
			return weights[ssh.KeyAlgoRSA]
		}
		return weights[algorithm]
	}
	slices.SortStableFunc(algorithms, func(a, b string) int { return cmp.Compare(weight(b), weight(a)) })
}

// verify is the library's HostKeyCallback.
func (c *hostKeyCheck) verify(_ string, _ net.Addr, presented ssh.PublicKey) error {
	err := c.check(presented)
	if c.route.trusting && !errors.Is(err, errOtherKeyType) {
		c.doubt = err
		return nil
	}
	return err
}

func (c *hostKeyCheck) check(presented ssh.PublicKey) error {
	if len(c.names) == 0 {
		return nil
	}
	key := plainKey(presented)
	blobs := []string{string(key.Marshal())}
	cert, _ := presented.(*ssh.Certificate)
	if cert != nil {
		blobs = append(blobs, string(cert.SignatureKey.Marshal()))
	}
	for _, file := range c.files {
		for _, blob := range blobs {
			if line := file.revoked[blob]; line != nil {
				return refused("the host key is revoked at %s; give the host a new key", line.origin())
			}
			file.reveal(c.names[0], blob)
		}
	}
	// A line for the name without the port must wait for the full search, which may find one with the port.
	if c.vouches(c.lookup(c.names[0]), blobs[0], cert) {
		return nil
	}
	guessed := !c.searched
	if guessed {
		c.searchAll()
	}
	known, exact := c.known()
	switch {
	case c.vouches(known, blobs[0], cert):
		return nil
	case guessed && len(known) > 0 && !slices.ContainsFunc(known, func(k *knownKey) bool { return !k.authority && k.keyType == key.Type() }):
		return refusal{errOtherKeyType}
	case exact:
		return c.changed(key, known)
	}
	if cert != nil && slices.ContainsFunc(known, func(k *knownKey) bool { return k.authority && k.blob == blobs[1] }) {
		return refused("the host certificate is not valid (%v); have it signed again", c.checkCert(cert))
	}
	return c.unknown(key)
}

func (c *hostKeyCheck) vouches(known []*knownKey, blob string, cert *ssh.Certificate) bool {
	return slices.ContainsFunc(known, func(line *knownKey) bool {
		if line.authority {
			return cert != nil && line.blob == string(cert.SignatureKey.Marshal()) && c.checkCert(cert) == nil
		}
		return line.blob == blob
	})
}

func (c *hostKeyCheck) checkCert(cert *ssh.Certificate) error {
	if cert.CertType != ssh.HostCert {
		return errors.New("it is a user's certificate")
	}
	principal := c.host
	for _, pattern := range cert.ValidPrincipals {
		if sshconfig.MatchList([]string{pattern}, c.host) {
			principal = pattern
		}
	}
	return new(ssh.CertChecker).CheckCert(principal, cert)
}

func (c *hostKeyCheck) changed(key ssh.PublicKey, known []*knownKey) error {
	line := known[slices.IndexFunc(known, func(k *knownKey) bool { return !k.authority })]
	for _, other := range known {
		if !other.authority && other.keyType == key.Type() {
			line = other
		}
	}
	return refused("the host key has changed: %s %s is not the key at %s. Another machine may be posing as the host; "+
		"if it was reinstalled, run ssh-keygen -f %s -R %s and add the new key",
		key.Type(), ssh.FingerprintSHA256(key), line.origin(), remote.Quote(line.path), remote.Quote(c.names[0]))
}

func (c *hostKeyCheck) unknown(key ssh.PublicKey) error {
	name := c.names[0]
	if c.route.trusting {
		return nil
	}
	if !c.route.Is("StrictHostKeyChecking", "accept-new") {
		c.dialer.warn("some hosts are not in known_hosts: log in to each once with ssh, to check and record its key, " +
			"or add -o StrictHostKeyChecking=accept-new to ansible_ssh_common_args")
		return refused("unknown host key %s %s", key.Type(), ssh.FingerprintSHA256(key))
	}
	if strings.ContainsAny(name, ",*?!#|@") || strings.ContainsFunc(name, unicode.IsSpace) {
		return refused("the name %q cannot be recorded in known_hosts; use a plain name", name)
	}
	if c.record == nil {
		return nil
	}
	added, err := c.record.add(name, key, c.route.Bool("HashKnownHosts", false))
	if !added {
		return c.changed(key, c.lookup(name))
	}
	if err != nil {
		c.dialer.warn("new host keys are accepted but cannot be recorded: %v", err)
	} else {
		c.dialer.warn("the keys of new hosts are accepted and recorded in %s", c.record.path)
	}
	return nil
}
