package pod

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"path/filepath"
	"strings"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// The certificate and its key share a file, so that a server never reads one of each pair.
const (
	identityFile = "tls.pem"
	trustFile    = "ca.crt"
)

// PortOption returns the option that holds a server's client port.
func PortOption(material *protocol.TLS) string {
	if material == nil {
		return "port"
	}
	return "tls-port"
}

// WriteTLS writes the files that TLSOptions names.
func (p Pod) WriteTLS(material *protocol.TLS) error {
	if material == nil {
		return nil
	}
	return errors.Join(
		WriteFile(filepath.Join(p.RunDir, trustFile), []byte(material.Trusted())),
		WriteFile(filepath.Join(p.RunDir, identityFile), []byte(material.Certificate+material.Key)),
	)
}

// TLSOptions returns a server's TLS options. Setting them on a running server makes it read the files again.
func (p Pod) TLSOptions(material *protocol.TLS) map[string]string {
	if material == nil {
		return nil
	}
	identity := filepath.Join(p.RunDir, identityFile)
	options := map[string]string{
		"tls-cert-file": identity, "tls-key-file": identity, "tls-ca-cert-file": filepath.Join(p.RunDir, trustFile),
		"tls-replication": "yes", "tls-auth-clients": "no",
	}
	if material.RequireClientCert {
		options["tls-auth-clients"] = "yes"
	}
	return options
}

// ClientTLS returns what the agent connects to a server of its own instance with, or nil without TLS. All members
// share one certificate, so any name on it will do.
func ClientTLS(material *protocol.TLS) (*tls.Config, error) {
	if material == nil {
		return nil, nil
	}
	identity, err := tls.X509KeyPair([]byte(material.Certificate), []byte(material.Key))
	if err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{identity}, RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM([]byte(material.Trusted()))
	if names := identity.Leaf.DNSNames; len(names) > 0 {
		config.ServerName = strings.Replace(names[0], "*", "member", 1)
	} else if ips := identity.Leaf.IPAddresses; len(ips) > 0 {
		config.ServerName = ips[0].String()
	}
	return config, nil
}

// ConfirmCertificate shakes hands with the server to see what it really serves.
func ConfirmCertificate(ctx context.Context, material *protocol.TLS, port int) error {
	config, err := ClientTLS(material)
	if err != nil {
		return err
	}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if !state.PeerCertificates[0].Equal(config.Certificates[0].Leaf) {
			return errors.New("the server still serves another")
		}
		return nil
	}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", protocol.Endpoint{Host: "127.0.0.1", Port: port}.String())
	if err != nil {
		return err
	}
	return conn.Close()
}
