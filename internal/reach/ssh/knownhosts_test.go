package ssh

import (
	"crypto/ed25519"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

func TestHashedKnownHostsCostOneHashPerHost(t *testing.T) {
	const hosts = 5000
	path := filepath.Join(t.TempDir(), "known_hosts")
	var file strings.Builder
	keys := make([]ssh.PublicKey, hosts)
	for i := range keys {
		var err error
		keys[i], err = ssh.NewPublicKey(ed25519.PublicKey(fmt.Sprintf("%032d", i)))
		require.NoError(t, err)
		fmt.Fprintln(&file, knownhosts.Line([]string{knownhosts.HashHostname(fmt.Sprint("node", i))}, keys[i]))
	}
	require.NoError(t, os.WriteFile(path, []byte(file.String()), 0o600))
	d := NewDialer(Options{})
	verify := func(host int, key ssh.PublicKey) error {
		r, err := d.route(t.Context(), remote.Target{
			Address: fmt.Sprint("node", host),
			SSHArgs: []string{"-F", "none", "-o", "GlobalKnownHostsFile=none", "-o", "UserKnownHostsFile=" + path},
		}, 0)
		require.NoError(t, err)
		check := d.hostKeyCheck(r)
		err = check.verify("", nil, key)
		assert.Equal(t, err != nil, check.searched, "only a host that is not found by its key costs a hash for every line")
		return err
	}
	for i := hosts - 1; i > 0; i-- {
		require.NoError(t, verify(i, keys[i]))
	}
	assert.ErrorContains(t, verify(0, keys[1]), "has changed")
	assert.ErrorContains(t, verify(hosts, keys[0]), "unknown host key")
}
