package ansible

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/base/memo"
	"github.com/kpmigrate/kpmigrate/internal/base/text"
	"github.com/kpmigrate/kpmigrate/inventory/ansible/internal/jinja"
	"github.com/kpmigrate/kpmigrate/inventory/ansible/internal/vault"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// secrets opens vaults. A password file is read, or run, only when a vault first needs it.
type secrets struct {
	ctx       context.Context // Load's, for the password scripts that Host may have to run
	budget    *jinja.Budget
	passwords []func() (string, error)
	files     memo.Map[string]
	opened    memo.Map[[]byte]
	encrypted sync.Map // the paths of the files that were vaults
}

func (inv *Inventory) openSecrets(ctx context.Context) error {
	s := &secrets{ctx: ctx, budget: inv.budget}
	inv.secrets = s
	addFile := func(path string, args ...string) {
		s.passwords = append(s.passwords, func() (string, error) { return s.passwordIn(path, args...) })
	}
	identities := slices.Clone(inv.options.VaultIDs)
	if inv.options.AskVault {
		identities = append(identities, "prompt")
	}
	for _, path := range inv.options.VaultPasswordFiles {
		addFile(inv.config.expand(path))
	}
	if path := inv.config.path(vaultFileSetting); path != "" {
		addFile(path)
	}
	for i, identity := range append(identities, inv.config.list(vaultIdentitiesSetting)...) {
		label, path, labelled := strings.Cut(identity, "@")
		if !labelled {
			label, path = "default", identity
		}
		path = inv.config.expand(path)
		switch {
		case path == "prompt" && i < len(identities):
			password, err := inv.options.AskVaultPassword()
			if err != nil {
				return fmt.Errorf("asking for the vault password: %w", err)
			}
			s.passwords = append(s.passwords, func() (string, error) { return password, nil })
		case path == "prompt": // a setting alone never makes a run wait for an answer
		case strings.HasSuffix(strings.TrimSuffix(path, filepath.Ext(path)), "-client"):
			addFile(path, "--vault-id", label)
		default:
			addFile(path)
		}
	}
	return nil
}

// passwordIn returns the content of a password file, or its output if it is a program.
func (s *secrets) passwordIn(path string, args ...string) (string, error) {
	return s.files.Try(fmt.Sprint(path, args), func() (string, error) {
		read := readBytes
		if path == "-" {
			path = "/dev/stdin"
		}
		if isProgram(path) {
			read = func(ctx context.Context, path string) ([]byte, error) { return runProgram(ctx, path, args...) }
		}
		raw, err := read(s.ctx, path)
		if err != nil {
			return "", err
		}
		if len(bytes.TrimSpace(raw)) == 0 {
			return "", fmt.Errorf("%s: the password is empty", path)
		}
		return string(raw), nil
	})
}

func (s *secrets) decrypt(text string) ([]byte, error) {
	if len(s.passwords) == 0 {
		return nil, errors.New("it is encrypted; pass --vault-password-file or --ask-vault-pass")
	}
	return s.opened.Try(text, func() ([]byte, error) {
		defer s.budget.Refund(time.Now()) // a password script may ask the operator, and deriving the key is slow by design
		failure := vault.ErrWrongPassword
		for _, source := range s.passwords {
			password, err := source()
			if err != nil {
				failure = fmt.Errorf("reading the vault password: %w", err)
				continue
			}
			if plain, err := vault.Decrypt(text, strings.Trim(password, " \t\r\n\v\f")); !errors.Is(err, vault.ErrWrongPassword) {
				return plain, err
			}
		}
		return nil, failure
	})
}

// reveal turns unsafe and encrypted text into a string.
func (s *secrets) reveal(v data.Value) (data.Value, error) {
	switch v := v.(type) {
	case string:
		if strings.Contains(v, "\ufffd") {
			return nil, errors.New("it has a character that is not UTF-8; save the file as UTF-8")
		}
	case data.Unsafe:
		return s.reveal(string(v))
	case data.Vaulted:
		plain, err := s.decrypt(string(v))
		return string(plain), err
	}
	return v, nil
}

// readText reads a file that may be encrypted as a whole.
func (s *secrets) readText(path string) (string, error) {
	content, err := readText(s.ctx, path)
	if err != nil || !vault.IsEncrypted(content) {
		return content, err
	}
	plain, err := s.decrypt(content)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	s.encrypted.Store(path, true)
	return text.Decode(plain), nil
}

func (s *secrets) isEncrypted(path string) bool {
	_, found := s.encrypted.Load(path)
	return found
}
