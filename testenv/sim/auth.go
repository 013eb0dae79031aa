package sim

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// authority uses Ed25519, whose signatures need no randomness, so that equal worlds have equal files.
type authority struct {
	key         ed25519.PrivateKey
	certificate *x509.Certificate
	pem         []byte
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Sprint("sim: ", err))
	}
	return value
}

func keyFor(name string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(name))
	return ed25519.NewKeyFromSeed(seed[:])
}

// lasting is valid both on the real clock and in a synctest bubble, which starts in 2000.
func lasting(name string) *x509.Certificate {
	return &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC),
	}
}

func newAuthority(clusterName string) *authority {
	a := &authority{key: keyFor(clusterName), certificate: lasting("kubernetes")}
	a.certificate.IsCA, a.certificate.BasicConstraintsValid, a.certificate.KeyUsage = true, true, x509.KeyUsageCertSign
	a.pem = a.sign(a.certificate, a.key.Public())
	block, _ := pem.Decode(a.pem)
	a.certificate = must(x509.ParseCertificate(block.Bytes))
	return a
}

func (a *authority) sign(template *x509.Certificate, publicKey any) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, a.certificate, publicKey, a.key))})
}

func (a *authority) issue(user string) (certificate, key []byte) {
	private := keyFor(user)
	return a.sign(lasting(user), private.Public()), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))})
}

// token is a function of the Secret's name, as a real one is.
func (w *World) token(secret *corev1.Secret) string {
	return fmt.Sprintf("token.%s.%d", secret.Name, w.tokenKey)
}

// issueTokens is the controller that fills in token Secrets, and deletes those without an account.
func (w *World) issueTokens() {
	for _, secret := range all[corev1.Secret](w, kube.Secrets) {
		switch {
		case secret.Type != corev1.SecretTypeServiceAccountToken || w.options.NoTokens:
		case w.find(kube.ServiceAccounts.In(secret.Namespace, secret.Annotations[corev1.ServiceAccountNameKey])) == nil:
			w.remove(kube.Secrets.In(secret.Namespace, secret.Name))
		case secret.Data == nil:
			edit(w, kube.Secrets, secret, func(s *corev1.Secret) { s.Data = map[string][]byte{corev1.ServiceAccountTokenKey: []byte(w.token(s))} })
		}
	}
}

// ReplaceTokenKey makes the API refuse every token that a Secret holds.
func (w *World) ReplaceTokenKey() {
	defer w.change()()
	w.tokenKey++
}

// Certify returns a client certificate and its key, in one file.
func (w *World) Certify(user string) []byte {
	certificate, key := w.ca.issue(user)
	return append(certificate, key...)
}

func (w *World) holder(token string) *corev1.Secret {
	secrets := all[corev1.Secret](w, kube.Secrets)
	if i := slices.IndexFunc(secrets, func(s *corev1.Secret) bool { return w.token(s) == token }); i >= 0 {
		return secrets[i]
	}
	return nil
}

var errUnauthorized = errors.New("401 Unauthorized")

func (c cluster) Login(node string, with machine.Credential) (machine.Session, error) {
	if !c.w.reaches(c.w.host(node), with.Server) {
		return machine.Session{}, fmt.Errorf("dial %s: connection refused", with.Server)
	}
	if !bytes.Contains(with.CA, bytes.TrimSpace(c.w.ca.pem)) {
		return machine.Session{}, errors.New("x509: certificate signed by unknown authority")
	}
	if secret := c.w.holder(with.Token); secret != nil {
		with.Namespace, with.ServiceAccount = secret.Namespace, secret.Annotations[corev1.ServiceAccountNameKey]
	}
	if account := c.w.find(kube.ServiceAccounts.In(with.Namespace, with.ServiceAccount)); account != nil {
		return machine.Session{User: "system:serviceaccount:" + with.Namespace + ":" + with.ServiceAccount, UID: string(account.GetUID()), Token: with.Token}, nil
	}
	pair, err := tls.X509KeyPair(with.Certificate, with.Key)
	if err != nil || pair.Leaf.CheckSignatureFrom(c.w.ca.certificate) != nil {
		return machine.Session{}, errUnauthorized
	}
	return machine.Session{User: pair.Leaf.Subject.CommonName, Expires: pair.Leaf.NotAfter}, nil
}

// reaches knows that the loopback address works only beside an API server, and the ClusterIP only through a proxy.
func (w *World) reaches(from *host, server string) bool {
	address, err := url.Parse(server)
	if err != nil {
		return false
	}
	switch name := address.Hostname(); name {
	case "", serviceAddress, "kubernetes.default", "kubernetes.default.svc":
		return from.Serves()
	case "127.0.0.1", "localhost":
		return from.ControlPlane
	default:
		return name == apiHost || slices.ContainsFunc(w.hosts, func(h *host) bool { return h.ControlPlane && h.address == name })
	}
}

func (c cluster) Allowed(session machine.Session) error {
	// A token names its account by UID, so making the account again does not revive it.
	if session.UID != "" && !slices.ContainsFunc(c.w.kinds[kube.ServiceAccounts], func(e *entry) bool { return string(e.GetUID()) == session.UID }) ||
		session.Token != "" && c.w.holder(session.Token) == nil ||
		!session.Expires.IsZero() && c.w.timestamp().After(session.Expires) {
		return errUnauthorized
	}
	for _, binding := range all[rbacv1.ClusterRoleBinding](c.w, kube.ClusterRoleBindings) {
		if binding.RoleRef.Name == "system:node-proxier" && slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool {
			return s.Kind == rbacv1.UserKind && s.Name == session.User ||
				s.Kind == rbacv1.ServiceAccountKind && "system:serviceaccount:"+s.Namespace+":"+s.Name == session.User
		}) {
			return nil
		}
	}
	return fmt.Errorf("services is forbidden: User %q cannot list resource \"services\"", session.User)
}
