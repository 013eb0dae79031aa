package ssh

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1" //nolint:gosec // the format of hashed names
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
	"github.com/kpmigrate/kpmigrate/internal/reach/ssh/sshconfig"
)

// knownHosts is one known_hosts file, indexed. The library's reader goes through every line for every host, which
// takes minutes for a large cluster with hashed names.
//
// A hashed name can be found only by hashing with each line's salt, so those lines are indexed by key: the key that a
// host presents leads to its line. Once a line's name is known, it moves to byName.
type knownHosts struct {
	path string

	mu          sync.Mutex
	byName      map[string][]*knownKey
	wildcards   []*knownKey
	hashed      map[string][]*knownKey // by blob
	hashedTypes map[string]int         // how many hashed lines the file has of each key type
	revoked     map[string]*knownKey   // by blob
}

// knownKey is a line of the file.
type knownKey struct {
	path       string
	line       int
	authority  bool
	keyType    string
	blob       string
	patterns   []string
	salt, hash []byte
}

func (k *knownKey) origin() string { return fmt.Sprintf("%s:%d", k.path, k.line) }

func (d *Dialer) loadKnownHosts(path string) *knownHosts {
	return d.knownHosts.Get(path, func() *knownHosts {
		k := &knownHosts{
			path: path, byName: map[string][]*knownKey{}, hashed: map[string][]*knownKey{},
			hashedTypes: map[string]int{}, revoked: map[string]*knownKey{},
		}
		data, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			d.warn("known hosts are left out: %v", err)
		}
		for i, line := range strings.Split(text.Decode(data), "\n") {
			if fields := strings.Fields(line); len(fields) > 0 && fields[0][0] != '#' && !k.index(fields, i+1) {
				d.warn("%s:%d is not a host key and is skipped", path, i+1)
			}
		}
		return k
	})
}

func (k *knownHosts) index(fields []string, line int) bool {
	marker := ""
	if fields[0] == "@cert-authority" || fields[0] == "@revoked" {
		marker, fields = fields[0], fields[1:]
	}
	if len(fields) < 3 {
		return false
	}
	blob, err := base64.StdEncoding.DecodeString(fields[2])
	if err != nil {
		return false
	}
	names := fields[0]
	key := &knownKey{path: k.path, line: line, authority: marker == "@cert-authority", keyType: fields[1], blob: string(blob)}
	switch hashed, isHashed := strings.CutPrefix(names, "|1|"); {
	case marker == "@revoked":
		k.revoked[key.blob] = key
	case isHashed:
		salt, hash, _ := strings.Cut(hashed, "|")
		key.salt, _ = base64.StdEncoding.DecodeString(salt)
		key.hash, _ = base64.StdEncoding.DecodeString(hash)
		if len(key.hash) != sha1.Size {
			return false
		}
		k.hashed[key.blob] = append(k.hashed[key.blob], key)
		k.hashedTypes[key.keyType]++
	case strings.ContainsAny(names, "*?!"):
		key.patterns = strings.Split(strings.ToLower(names), ",")
		k.wildcards = append(k.wildcards, key)
	default:
		for name := range strings.SplitSeq(strings.ToLower(names), ",") {
			k.byName[name] = append(k.byName[name], key)
		}
	}
	return true
}

// lookup returns the lines for a name, but of the hashed ones only those that have been revealed.
func (k *knownHosts) lookup(name string) []*knownKey {
	k.mu.Lock()
	defer k.mu.Unlock()
	keys := slices.Clone(k.byName[name])
	for _, key := range k.wildcards {
		if sshconfig.MatchList(key.patterns, name) {
			keys = append(keys, key)
		}
	}
	return keys
}

// reveal looks for the name among the hashed lines that hold the key.
func (k *knownHosts) reveal(name, blob string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.revealLocked(name, blob)
}

// revealAll looks for the name among all hashed lines.
func (k *knownHosts) revealAll(name string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for blob := range k.hashed {
		k.revealLocked(name, blob)
	}
}

func (k *knownHosts) revealLocked(name, blob string) {
	for i, key := range k.hashed[blob] {
		mac := hmac.New(sha1.New, key.salt)
		mac.Write([]byte(name))
		if hmac.Equal(mac.Sum(nil), key.hash) {
			k.byName[name] = append(k.byName[name], key)
			k.hashed[blob] = slices.Delete(k.hashed[blob], i, i+1)
			return
		}
	}
}

// add records a new host, and reports false if another login has just recorded a different key for it.
// The key is remembered even if the file cannot be written.
func (k *knownHosts) add(name string, key ssh.PublicKey, hash bool) (bool, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	blob := string(key.Marshal())
	if i := slices.IndexFunc(k.byName[name], func(known *knownKey) bool { return !known.authority }); i >= 0 {
		return k.byName[name][i].blob == blob, nil
	}
	k.byName[name] = append(k.byName[name], &knownKey{path: k.path, keyType: key.Type(), blob: blob})
	if hash {
		name = knownhosts.HashHostname(name)
	}
	return true, appendLine(k.path, name+" "+string(ssh.MarshalAuthorizedKey(key)))
}

func appendLine(path, line string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if info, err := file.Stat(); err == nil && info.Size() > 0 {
		last := make([]byte, 1)
		if _, err := file.ReadAt(last, info.Size()-1); err == nil && !bytes.Equal(last, []byte("\n")) {
			line = "\n" + line
		}
	}
	_, err = file.WriteString(line)
	return errors.Join(err, file.Close())
}
