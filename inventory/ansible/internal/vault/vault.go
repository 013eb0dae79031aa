// Package vault decrypts what ansible-vault encrypted, in its formats 1.1 and 1.2.
package vault

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
)

const (
	magic      = "$ANSIBLE_VAULT;"
	iterations = 10_000
	keySize    = 32
)

var (
	// ErrWrongPassword also stands for changed content, which cannot be told apart from it.
	ErrWrongPassword = errors.New("the vault password is wrong")
	// ErrDamaged is text that no password would open.
	ErrDamaged = errors.New("the encrypted text is damaged or in an unknown format; check it with ansible-vault view")
)

// IsEncrypted reports whether text starts with a vault's header.
func IsEncrypted(text string) bool { return strings.HasPrefix(strings.TrimSpace(text), magic) }

// Decrypt opens a vault: a header, then the hexadecimal form of three hexadecimal lines (salt, HMAC, ciphertext).
func Decrypt(text, password string) ([]byte, error) {
	fields := strings.Fields(text)
	if !IsEncrypted(text) {
		return nil, ErrDamaged
	}
	if header := strings.Split(fields[0], ";"); len(header) < 3 || header[2] != "AES256" {
		return nil, ErrDamaged
	}
	body, err := hex.DecodeString(strings.Join(fields[1:], ""))
	lines := strings.Split(string(body), "\n")
	if err != nil || len(lines) != 3 {
		return nil, ErrDamaged
	}
	var parts [3][]byte
	for i, line := range lines {
		parts[i], err = hex.DecodeString(line)
		if err != nil {
			return nil, ErrDamaged
		}
	}
	salt, signature, content := parts[0], parts[1], parts[2]
	if len(content) == 0 || len(content)%aes.BlockSize != 0 {
		return nil, ErrDamaged
	}

	keys, err := pbkdf2.Key(sha256.New, password, salt, iterations, 2*keySize+aes.BlockSize)
	if err != nil {
		return nil, err
	}
	mac := hmac.New(sha256.New, keys[keySize:2*keySize])
	mac.Write(content)
	if !hmac.Equal(mac.Sum(nil), signature) {
		return nil, ErrWrongPassword
	}
	block, err := aes.NewCipher(keys[:keySize])
	if err != nil {
		return nil, err
	}
	cipher.NewCTR(block, keys[2*keySize:]).XORKeyStream(content, content)
	padding := int(content[len(content)-1])
	if padding < 1 || padding > aes.BlockSize {
		return nil, ErrDamaged
	}
	return content[:len(content)-padding], nil
}
