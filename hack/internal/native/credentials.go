//go:build linux

package native

import (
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

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const (
	certificateFile = "tls.crt"
	servingKeyFile  = "tls.key"
	signingKeyFile  = "service-accounts.key"
	tokenFile       = "tokens.csv"
)

// writeCredentials makes the API server's keys, and one administrator whom the user and all components share.
func writeCredentials(hub machine, relayAddress string) error {
	if _, err := writeKey(hub.Path(signingKeyFile)); err != nil {
		return err
	}
	servingKey, err := writeKey(hub.Path(servingKeyFile))
	if err != nil {
		return err
	}
	certificate, err := selfSign(hub, servingKey)
	if err != nil {
		return err
	}
	token := rand.Text()
	writeKubeconfig := func(file, address string) error {
		name := hub.State.Name
		return clientcmd.WriteToFile(clientcmdapi.Config{
			Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + address, CertificateAuthorityData: certificate}},
			AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
			Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
			CurrentContext: name,
		}, file)
	}
	return errors.Join(
		os.WriteFile(hub.Path(certificateFile), certificate, 0o600),
		os.WriteFile(hub.Path(tokenFile), []byte(token+",admin,admin,system:masters\n"), 0o600),
		writeKubeconfig(hub.Kubeconfig(), hub.apiAddress()),
		writeKubeconfig(hub.State.Kubeconfig(), relayAddress),
	)
}

func writeKey(file string) (*ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return nil, err
	}
	return key, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), 0o600)
}

func selfSign(hub machine, key *ecdsa.PrivateKey) ([]byte, error) {
	const service = "kubernetes.default.svc"
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: hub.State.Name},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(1, 0, 0),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames:              []string{"kubernetes", "kubernetes.default", service, service + "." + hub.Options.DNSDomain},
		IPAddresses: []net.IP{
			net.IPv4(127, 0, 0, 1), hub.Primary().Address(hubNumber).AsSlice(), hub.Primary().Services.Addr().Next().AsSlice(),
		},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), nil
}
