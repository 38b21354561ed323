// Package certs issues and judges certificates. It is given the time, and does no I/O.
package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

const (
	caLifetime   = 10 * 365 * 24 * time.Hour
	leafLifetime = 90 * 24 * time.Hour
	// clockSlack is how far behind another machine's clock may be.
	clockSlack = time.Hour
)

// Pair is a certificate, its key and the CAs to trust, in PEM.
type Pair struct{ Certificate, Key, CA string }

// The keys of a kubernetes.io/tls Secret.
const (
	CertificateKey = "tls.crt"
	KeyKey         = "tls.key"
	CAKey          = "ca.crt"
)

// FromSecret reads a Secret's data.
func FromSecret(data map[string][]byte) Pair {
	text := func(key string) string {
		if value := data[key]; len(value) > 0 && value[len(value)-1] != '\n' {
			return string(value) + "\n" // They get joined.
		}
		return string(data[key])
	}
	return Pair{text(CertificateKey), text(KeyKey), text(CAKey)}
}

// SecretData is the reverse of FromSecret.
func (p Pair) SecretData() map[string][]byte {
	return map[string][]byte{CertificateKey: []byte(p.Certificate), KeyKey: []byte(p.Key), CAKey: []byte(p.CA)}
}

func (p Pair) parse() (tls.Certificate, error) {
	return tls.X509KeyPair([]byte(p.Certificate), []byte(p.Key))
}

// RenewAt returns when two thirds of the certificate's life are over, or zero if it cannot be read.
func (p Pair) RenewAt() time.Time {
	parsed, err := p.parse()
	if err != nil {
		return time.Time{}
	}
	return parsed.Leaf.NotAfter.Add(-parsed.Leaf.NotAfter.Sub(parsed.Leaf.NotBefore) / 3)
}

// Expiry returns when the certificate ends, or zero if it cannot be read.
func (p Pair) Expiry() time.Time {
	parsed, err := p.parse()
	if err != nil {
		return time.Time{}
	}
	return parsed.Leaf.NotAfter
}

// NewCA returns a self-signed CA.
func NewCA(name string, now time.Time) (Pair, error) {
	return sign(&x509.Certificate{
		// Two CAs of one name would confuse a verifier that trusts both.
		Subject:   pkix.Name{CommonName: name + " CA", SerialNumber: rand.Text()},
		NotBefore: now.Add(-clockSlack), NotAfter: now.Add(caLifetime),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
}

// Issue returns a certificate signed by the CA. With hosts it is for servers, which are each other's clients too;
// with none it is for clients alone.
func (p Pair) Issue(name string, hosts []string, now time.Time) (Pair, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: now.Add(-clockSlack), NotAfter: now.Add(leafLifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if len(hosts) > 0 {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(template, &p)
}

func sign(template *x509.Certificate, ca *Pair) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if ca != nil {
		if signer, err = ca.parse(); err != nil {
			return Pair{}, err
		}
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return Pair{}, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return Pair{}, err
	}
	pair := Pair{Certificate: encode("CERTIFICATE", certificate), Key: encode("PRIVATE KEY", private)}
	if pair.CA = pair.Certificate; ca != nil {
		pair.CA = ca.Certificate
	}
	return pair, nil
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
