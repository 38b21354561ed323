package framework

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// The spec fragment that turns TLS on, and the Secret key of the CA.
const (
	WithTLS = "tls: {}"
	CAKey   = "ca.crt"
)

// KeyPair is a certificate and its key, in PEM.
type KeyPair struct{ Certificate, Key []byte }

func (p KeyPair) serial(t testing.TB) string {
	t.Helper()
	block, _ := pem.Decode(p.Certificate)
	if block == nil {
		t.Fatalf("%q is no certificate", p.Certificate)
		return ""
	}
	return Must(x509.ParseCertificate(block.Bytes))(t).SerialNumber.String()
}

// Authority is a CA of the user's own.
type Authority struct {
	KeyPair
	Parsed *x509.Certificate
	signer *ecdsa.PrivateKey
}

// NewAuthority creates a self-signed CA.
func NewAuthority(t testing.TB, name string) Authority {
	t.Helper()
	return Authority{}.Intermediate(t, name)
}

// Intermediate makes a CA below this one.
func (a Authority) Intermediate(t testing.TB, name string) Authority {
	t.Helper()
	return a.sign(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

// Issue makes a certificate for a server or a client. It has expired if the time that is left is negative.
func (a Authority) Issue(t testing.TB, name string, left time.Duration) KeyPair {
	t.Helper()
	return a.sign(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "e2e"}, DNSNames: []string{name}, NotAfter: time.Now().Add(left),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}).KeyPair
}

// sign makes a key and its certificate, which is self-signed if the authority is the zero value.
func (a Authority) sign(t testing.TB, template *x509.Certificate) Authority {
	t.Helper()
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template.NotBefore = time.Now().AddDate(0, 0, -1)
	if a.signer == nil {
		a.Parsed, a.signer = template, key
	}
	der := Must(x509.CreateCertificate(rand.Reader, template, a.Parsed, key.Public(), a.signer))(t)
	return Authority{Parsed: Must(x509.ParseCertificate(der))(t), signer: key, KeyPair: KeyPair{
		Certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		Key:         pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: Must(x509.MarshalPKCS8PrivateKey(key))(t)}),
	}}
}

// SetCertificate creates or replaces a TLS Secret, which has no ca.crt if ca is nil.
func (ns *Namespace) SetCertificate(t testing.TB, name string, pair KeyPair, ca []byte) {
	t.Helper()
	data := map[string][]byte{corev1.TLSCertKey: pair.Certificate, corev1.TLSPrivateKeyKey: pair.Key, CAKey: ca}
	err := ns.patchWith(t, Secrets, name, map[string]any{"data": data})
	if apierrors.IsNotFound(err) {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: corev1.SecretTypeTLS, Data: data}
		_, err = ns.site.kube().CoreV1().Secrets(ns.Name).Create(ctx, secret, metav1.CreateOptions{})
	}
	Require(t, err)
}

// clientTLS is what an application takes from the instance's Secrets, and nil without TLS.
// With no server name, the client verifies whichever host it dials.
func (in *Instance) clientTLS(serverName string) (*wire.TLS, error) {
	if !in.secure {
		return nil, nil
	}
	api := in.NS.site.kube().CoreV1().Secrets(in.NS.Name)
	connection, err := api.Get(ctx, in.Name+"-connection", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	identity := in.Identity
	if identity.Certificate == nil {
		issued, err := api.Get(ctx, in.Name+"-client-tls", metav1.GetOptions{})
		if err == nil {
			identity = KeyPair{issued.Data[corev1.TLSCertKey], issued.Data[corev1.TLSPrivateKeyKey]}
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return &wire.TLS{CA: connection.Data[CAKey], Certificate: identity.Certificate, Key: identity.Key, ServerName: serverName}, nil
}

// Listeners returns the way to each member and Sentinel.
func (in *Instance) Listeners(t testing.TB) []wire.Target {
	t.Helper()
	var targets []wire.Target
	members := map[string]bool{}
	for _, pod := range in.MemberNames(t) {
		members[pod] = true
	}
	for _, pod := range in.Pods(t) {
		who, port := in.DefaultLogin(t), ServerPort
		if !members[pod.Name] {
			who, port = Login{Password: in.ThroughSentinels(t).SentinelPassword}, SentinelPort
		}
		targets = append(targets, Must(in.Direct(who, pod.Name, port))(t))
	}
	return targets
}

// Serves passes if every member and Sentinel presents that certificate in a handshake.
func (in *Instance) Serves(t testing.TB, pair KeyPair) error {
	t.Helper()
	var errs []error
	for _, target := range in.Listeners(t) {
		serial, err := Call[string](in.NS.Client(t), wire.PathHandshake, target)
		errs = append(errs, Equal("the serial number at "+target.Address, OrError(serial, err), pair.serial(t)))
	}
	return errors.Join(errs...)
}

// AwaitServed waits until every member and Sentinel presents the certificate.
func (in *Instance) AwaitServed(t testing.TB, pair KeyPair) {
	t.Helper()
	Eventually(t, "the certificate to be served", func() error { return in.Serves(t, pair) })
}

// TurnsAway passes if every member and Sentinel answers a client, and rejects it once spoil has changed its settings.
func (in *Instance) TurnsAway(t testing.TB, spoil func(*wire.Target)) error {
	t.Helper()
	c := in.NS.Client(t)
	for _, target := range in.Listeners(t) {
		if err := c.Answers(target, "PING", Pong); err != nil {
			return err
		}
		spoil(&target)
		if words, err := c.Do(target, "PING"); !errors.As(err, new(serverError)) {
			return fmt.Errorf("%s gave a client that it should turn away: %s", target.Address, OrError(fmt.Sprint(words), err))
		}
	}
	return nil
}
