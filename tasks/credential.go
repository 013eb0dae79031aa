package tasks

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

const (
	// proxyUser has what kube-proxy needs through a built-in binding, and nothing more.
	proxyUser  = "system:kube-proxy"
	clientFile = proxy.CredentialDir + "/client.pem"
	caFile     = proxy.CredentialDir + "/ca.crt"
)

// RenewalDue reports whether a certificate is missing or in the last third of its life.
func RenewalDue(certificate *x509.Certificate, now time.Time) bool {
	return certificate == nil || certificate.NotAfter.Sub(now) < certificate.NotAfter.Sub(certificate.NotBefore)/3
}

// Credential gives the node a client certificate of its own, unless it has one that is not due. kube-proxy reloads
// the file by itself, so a renewal restarts nothing.
type Credential struct {
	CA      []byte
	NonRoot bool // a container that is not root reads it, so only the parent directory guards it
}

// Describe implements Task.
func (Credential) Describe() Description {
	return Description{Action: "issue a certificate for " + proxyUser, Writes: []kube.Kind{kube.SigningRequests}}
}

// Apply implements Task.
func (t Credential) Apply(ctx context.Context, env *Env) (bool, error) {
	files, err := hostscript.Read(ctx, env.Host, clientFile)
	if err != nil {
		return false, err
	}
	client := files[clientFile]
	if certificates, err := cert.ParseCertsPEM(client); err != nil || RenewalDue(certificates[0], time.Now()) {
		if client, err = issue(ctx, env); err != nil {
			return false, err
		}
	}
	var changes []hostscript.Change
	for _, file := range []hostscript.File{hostscript.Private(caFile, t.CA), hostscript.Private(clientFile, client)} {
		if t.NonRoot {
			file.Mode = "644"
		}
		changes = append(changes, hostscript.Change{Before: hostscript.Any, After: file})
	}
	return hostscript.Write(ctx, env.Host, changes...)
}

// issue returns a certificate followed by its key. The key is stored nowhere but on the node.
func issue(ctx context.Context, env *Env) (client []byte, err error) {
	keyPEM, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return nil, err
	}
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, err
	}
	requestPEM, err := cert.MakeCSR(key, &pkix.Name{CommonName: proxyUser, OrganizationalUnit: []string{env.Node}}, nil, nil)
	if err != nil {
		return nil, err
	}
	ref := kube.SigningRequests.In("", fmt.Sprintf("kpmigrate-%.8x", sha256.Sum256([]byte(env.Node))))
	// If a killed run has left one, whose key is lost, this removes that, and the step is tried again.
	defer func() { err = errors.Join(err, env.API.Delete(ctx, ref, metav1.DeleteOptions{})) }()
	created, err := env.API.Create(ctx, ref, kube.Encode(certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: ref.Name},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: requestPEM, SignerName: certificatesv1.KubeAPIServerClientSignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth, certificatesv1.UsageDigitalSignature},
		},
	}))
	if err != nil {
		return nil, err
	}
	approval := []certificatesv1.CertificateSigningRequestCondition{{
		Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "kpmigrate", Message: "static kube-proxy on " + env.Node,
	}}
	if err := env.API.Approve(ctx, ref, created.With(approval, "status", "conditions")); err != nil {
		return nil, err
	}
	err = wait.Soon(ctx, env.Timeout, func(ctx context.Context) error {
		object, err := env.API.Fetch(ctx, ref)
		if err != nil {
			return err
		}
		certificate := kube.As[certificatesv1.CertificateSigningRequest](object).Status.Certificate
		if len(certificate) == 0 {
			return wait.Pendingf("%s is approved, but nothing signs it: the controller manager needs the cluster CA's key", ref)
		}
		client = slices.Concat(certificate, keyPEM)
		return nil
	})
	return client, err
}

// Reach tries the node's credential from the node.
type Reach struct{ Server string }

// Describe implements Task.
func (Reach) Describe() Description {
	return Description{Action: "try the certificate from the node", ReadOnly: true}
}

// Apply implements Task.
func (t Reach) Apply(ctx context.Context, env *Env) (bool, error) {
	const patience = 10 * time.Second
	reach := func(ctx context.Context) error {
		err := hostscript.Reach(ctx, env.Host, t.Server)
		if err == nil {
			return nil
		}
		// This waits out an API server that is restarting for everyone.
		if _, err := env.API.Version(ctx); err != nil {
			return err
		}
		return wait.Pendingf("the node cannot use the API at %s: %w", t.Server, err)
	}
	if reach(ctx) == nil {
		return false, nil
	}
	return false, wait.Retry(ctx, patience, reach)
}
