package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// tlsConfig trusts the given CAs alone. Bad PEM shows as a failed handshake.
func tlsConfig(spec *wire.TLS) *tls.Config {
	if spec == nil {
		return nil
	}
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: spec.ServerName}
	config.RootCAs.AppendCertsFromPEM(spec.CA)
	if len(spec.Certificate) > 0 {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.X509KeyPair(spec.Certificate, spec.Key)
			return &pair, err
		}
	}
	return config
}

// handshake returns the serial number of the certificate that the server presents now.
func handshake(ctx context.Context, target wire.Target) (string, error) {
	if target.TLS == nil {
		return "", errors.New("the target has no TLS")
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	conn, err := (&tls.Dialer{Config: tlsConfig(target.TLS)}).DialContext(ctx, "tcp", target.Address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return conn.(*tls.Conn).ConnectionState().PeerCertificates[0].SerialNumber.String(), nil
}
