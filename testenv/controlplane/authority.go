//go:build linux

package controlplane

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Authority is the cluster's CA.
type Authority struct {
	Certificate *x509.Certificate
	PEM         []byte
	key         crypto.Signer
}

func newAuthority() (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	certificate, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "test"}, key)
	if err != nil {
		return nil, err
	}
	text, err := cert.EncodeCertificates(certificate)
	return &Authority{certificate, text, key}, err
}

// Sign returns a certificate for a client, or for a server on loopback.
func (a *Authority) Sign(subject pkix.Name, key crypto.PublicKey) ([]byte, error) {
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: subject, NotBefore: time.Now().Add(-time.Minute), NotAfter: time.Now().AddDate(1, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}, a.Certificate, key, a.key)
	return pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der}), err
}

// issue writes an administrator's certificate and key to one file.
func (a *Authority) issue(name, path string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	certificate, signErr := a.Sign(pkix.Name{CommonName: name, Organization: []string{"system:masters"}}, key.Public())
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	return errors.Join(signErr, keyErr, os.WriteFile(path, append(certificate, keyPEM...), 0o600))
}

func (a *Authority) save(certificatePath, keyPath string) error {
	key, err := keyutil.MarshalPrivateKeyToPEM(a.key)
	return errors.Join(err, os.WriteFile(certificatePath, a.PEM, 0o600), os.WriteFile(keyPath, key, 0o600))
}
