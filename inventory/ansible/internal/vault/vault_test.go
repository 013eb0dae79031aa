package vault

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sample was written by ansible-vault with the password "pw".
const sample = `$ANSIBLE_VAULT;1.1;AES256
66316266333966643365633939323334656633643337306666363564376164633431343061306363
3462343764653132643134363066346262626264376633370a316663376164366434643065633766
32393130623164386135386139623766633733663862336265323861346266393033386332356662
6637653133313133610a313431663337373535356438323565656232336533653738343339393863
3531
`

func TestDecrypt(t *testing.T) {
	plain, err := Decrypt(sample, "pw")
	require.NoError(t, err)
	assert.Equal(t, "top secret", string(plain))
	_, err = Decrypt(sample, "other")
	assert.ErrorIs(t, err, ErrWrongPassword)
	for _, damaged := range []string{"", sample[:len(sample)-5], strings.Replace(sample, "AES256", "AES", 1)} {
		_, err = Decrypt(damaged, "pw")
		assert.ErrorIs(t, err, ErrDamaged)
	}
}

// FuzzVault checks that no change to a vault yields other content.
func FuzzVault(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text string) {
		if plain, err := Decrypt(text, "pw"); err == nil {
			require.Equal(t, "top secret", string(plain))
		}
	})
}
