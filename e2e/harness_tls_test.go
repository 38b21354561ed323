package e2e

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

const (
	withTLS = "tls: {}"
	caKey   = "ca.crt"
)

// keyPair is in PEM.
type keyPair struct{ certificate, key []byte }

func (p keyPair) serial(t testing.TB) string {
	t.Helper()
	block, _ := pem.Decode(p.certificate)
	if block == nil {
		t.Fatalf("%q is no certificate", p.certificate)
		return ""
	}
	return must(x509.ParseCertificate(block.Bytes))(t).SerialNumber.String()
}

// authority is a CA of the user's own.
type authority struct {
	keyPair
	parsed *x509.Certificate
	signer *ecdsa.PrivateKey
}

func newAuthority(t testing.TB, name string) authority {
	t.Helper()
	return authority{}.sign(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

// issue makes a certificate for a server or a client. It has expired if the time that is left is negative.
func (a authority) issue(t testing.TB, name string, left time.Duration) keyPair {
	t.Helper()
	return a.sign(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "e2e"}, DNSNames: []string{name}, NotAfter: time.Now().Add(left),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}).keyPair
}

// sign makes a key and its certificate, which is self-signed if the authority is the zero value.
func (a authority) sign(t testing.TB, template *x509.Certificate) authority {
	t.Helper()
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template.NotBefore = time.Now().AddDate(0, 0, -1)
	if a.signer == nil {
		a.parsed, a.signer = template, key
	}
	der := must(x509.CreateCertificate(rand.Reader, template, a.parsed, key.Public(), a.signer))(t)
	return authority{parsed: must(x509.ParseCertificate(der))(t), signer: key, keyPair: keyPair{
		certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		key:         pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))(t)}),
	}}
}

// setCertificate creates or replaces a TLS Secret, which has no ca.crt if ca is nil.
func (ns *namespace) setCertificate(t testing.TB, name string, pair keyPair, ca []byte) {
	t.Helper()
	data := map[string][]byte{corev1.TLSCertKey: pair.certificate, corev1.TLSPrivateKeyKey: pair.key, caKey: ca}
	err := ns.patchWith(t, secrets, name, map[string]any{"data": data})
	if apierrors.IsNotFound(err) {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: corev1.SecretTypeTLS, Data: data}
		_, err = kube.CoreV1().Secrets(ns.name).Create(ctx, secret, metav1.CreateOptions{})
	}
	require(t, err)
}

// clientTLS is what an application takes from the instance's Secrets, and nil without TLS.
// With no server name, the client verifies whichever host it dials.
func (in *instance) clientTLS(serverName string) (*wire.TLS, error) {
	if !in.secure {
		return nil, nil
	}
	api := kube.CoreV1().Secrets(in.ns.name)
	connection, err := api.Get(ctx, in.name+"-connection", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	identity := in.identity
	if identity.certificate == nil {
		issued, err := api.Get(ctx, in.name+"-client-tls", metav1.GetOptions{})
		if err == nil {
			identity = keyPair{issued.Data[corev1.TLSCertKey], issued.Data[corev1.TLSPrivateKeyKey]}
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return &wire.TLS{CA: connection.Data[caKey], Certificate: identity.certificate, Key: identity.key, ServerName: serverName}, nil
}

// listeners returns the way to each member and Sentinel.
func (in *instance) listeners(t testing.TB) []wire.Target {
	t.Helper()
	var targets []wire.Target
	members := map[string]bool{}
	for _, pod := range in.memberNames(t) {
		members[pod] = true
	}
	for _, pod := range in.pods(t) {
		who, port := in.defaultLogin(t), serverPort
		if !members[pod.Name] {
			who, port = login{password: in.throughSentinels(t).SentinelPassword}, sentinelPort
		}
		targets = append(targets, must(in.direct(who, pod.Name, port))(t))
	}
	return targets
}

// serves passes if every member and Sentinel presents that certificate in a handshake.
func (in *instance) serves(t testing.TB, pair keyPair) error {
	t.Helper()
	var errs []error
	for _, target := range in.listeners(t) {
		serial, err := call[string](in.ns.client(t), wire.PathHandshake, target)
		errs = append(errs, equal("the serial number at "+target.Address, orError(serial, err), pair.serial(t)))
	}
	return errors.Join(errs...)
}

func (in *instance) awaitServed(t testing.TB, pair keyPair) {
	t.Helper()
	eventually(t, "the certificate to be served", func() error { return in.serves(t, pair) })
}

// turnsAway passes if every member and Sentinel answers a client, but not the same client after spoil.
func (in *instance) turnsAway(t testing.TB, spoil func(*wire.Target)) error {
	t.Helper()
	c := in.ns.client(t)
	for _, target := range in.listeners(t) {
		if err := c.answers(target, "PING", pong); err != nil {
			return err
		}
		spoil(&target)
		if words, err := c.do(target, "PING"); !errors.As(err, new(serverError)) {
			return fmt.Errorf("%s gave a client that it should turn away: %s", target.Address, orError(fmt.Sprint(words), err))
		}
	}
	return nil
}
