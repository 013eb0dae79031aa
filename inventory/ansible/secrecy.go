package ansible

import (
	"errors"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// FromSecret reports whether the value was made from a vault or by lookup('file'), directly or through templates.
func (v *Variable) FromSecret() bool { return v.fromSecret }

// FromEnvironment reports whether the value was made by lookup('env'), directly or through templates.
func (v *Variable) FromEnvironment() bool { return v.fromEnvironment }

// NameIsSecret reports whether the host was named in a file that is a vault.
func (r *Reader) NameIsSecret() bool { return r.inv.secrets.isEncrypted(r.host.source.file) }

// DocumentIsSecret reports whether a file that Document has read is a vault, or holds a value that is one.
func (r *Reader) DocumentIsSecret(path string) bool {
	return r.inv.documentSecrecy.Get(path, func() bool {
		content, errRead := r.inv.secrets.readText(path)
		document, errParse := data.Parse(content)
		secret := r.inv.secrets.isEncrypted(path)
		_, errWalk := data.MapText(document, func(text data.Value) (data.Value, error) {
			_, isVault := text.(data.Vaulted)
			secret = secret || isVault
			return text, nil
		})
		// A file that can no longer be read is not known to be harmless.
		return secret || errors.Join(errRead, errParse, errWalk) != nil
	})
}
