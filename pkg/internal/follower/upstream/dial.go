package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// dialer connects to a source's servers and Sentinels.
type dialer struct{ protocol.Upstream }

func (d dialer) server(ctx context.Context, address string, silenceLimit time.Duration) (*valkey.Session, error) {
	return d.open(ctx, valkey.Target{Address: address, Username: d.Username, Password: d.Password}, silenceLimit)
}

func (d dialer) open(ctx context.Context, target valkey.Target, silenceLimit time.Duration) (*valkey.Session, error) {
	var err error
	if target.TLS, err = d.tlsFor(target.Address); err != nil {
		return nil, err
	}
	target.Network = "tcp"
	return valkey.Open(ctx, target, silenceLimit)
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address) // The dial reports a malformed address.
	return host
}

// tlsFor accepts a certificate for any name that the spec gives. Servers tell of each other by IP, which certificates seldom have.
func (d dialer) tlsFor(address string) (*tls.Config, error) {
	if d.TLS == nil {
		return nil, nil
	}
	names := []string{cmp.Or(d.TLS.ServerName, hostOf(address))}
	for _, given := range d.Addresses {
		names = append(names, cmp.Or(d.TLS.ServerName, hostOf(given)))
	}
	var roots *x509.CertPool
	if d.TLS.CA != "" {
		roots = x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(d.TLS.CA))
	}
	config := &tls.Config{
		MinVersion: tls.VersionTLS12, ServerName: names[0],
		// The library's own check takes only one name. VerifyConnection replaces it.
		InsecureSkipVerify: true,
		VerifyConnection:   func(state tls.ConnectionState) error { return verify(state.PeerCertificates, roots, names) },
	}
	if d.TLS.Certificate != "" {
		identity, err := tls.X509KeyPair([]byte(d.TLS.Certificate), []byte(d.TLS.Key))
		if err != nil {
			return nil, refusal("the Secret in spec.source.tls.secretName holds no valid certificate and key: %v", err)
		}
		config.Certificates = []tls.Certificate{identity}
	}
	return config, nil
}

func verify(chain []*x509.Certificate, roots *x509.CertPool, names []string) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	var first error
	for _, options.DNSName = range names {
		_, err := chain[0].Verify(options)
		if err == nil {
			return nil
		}
		first = cmp.Or(first, err)
	}
	return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: first}
}

func refusal(format string, args ...any) error {
	return &protocol.FollowerError{Cause: protocol.SourceRefuses, Message: fmt.Sprintf(format, args...)}
}

// explain names the field to change, where an error is one that waiting will not mend.
func (d dialer) explain(address string, isSentinel bool, err error) error {
	secret := "spec.source.username and passwordSecret"
	if isSentinel {
		secret = "spec.source.sentinelPasswordSecret"
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	_, explained := errors.AsType[*protocol.FollowerError](err)
	reply, replied := errors.AsType[*valkey.ReplyError](err)
	switch {
	case err == nil || explained:
		return err
	case untrusted:
		return refusal("%s: %v; check spec.source.tls.caSecret and serverName", address, err)
	case plain:
		return refusal("%s does not speak TLS: remove spec.source.tls", address)
	case protocol.IsLockedOut(err):
		return refusal("%s: %v; it may want a client certificate, in spec.source.tls.secretName", address, err)
	case errors.Is(err, valkey.ErrLockedOut), errors.Is(err, valkey.ErrNeedsLogin), errors.Is(err, valkey.ErrNoPassword):
		return refusal("%s refuses the login (%v): check %s", address, err, secret)
	case errors.Is(err, valkey.ErrNotPermitted):
		return refusal("%s: %v; the account needs +psync +replconf +ping +info, and in a cluster +cluster|slots +cluster|nodes", address, err)
	case errors.Is(err, valkey.ErrUnknownCommand) && isSentinel:
		return refusal("%s is no Sentinel: name Sentinels in spec.source.addresses, or remove sentinelGroup", address)
	case errors.Is(err, valkey.ErrUnknownCommand):
		return refusal("%s: %v; a server that forbids replication cannot be followed: export its data, and use spec.restoreFrom", address, err)
	case replied && !reply.IsPassing():
		return refusal("%s: %v", address, err)
	case d.TLS == nil && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, valkey.ErrProtocol)):
		return fmt.Errorf("%s: %w (if it speaks only TLS, set spec.source.tls)", address, err)
	}
	return fmt.Errorf("%s: %w", address, err)
}
