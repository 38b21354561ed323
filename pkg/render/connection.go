package render

import (
	"net/url"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// PasswordKey is the key of the password in connection Secrets and in users' own.
const PasswordKey = "password"

// Connection is how any client reaches an instance.
type Connection struct {
	Server protocol.Endpoint
	// Sentinel is zero for an instance without Sentinels.
	Sentinel                        protocol.Endpoint
	SentinelGroup, SentinelPassword string
	// CA is what clients trust, or "" without TLS.
	CA string
	// PlainPort and SentinelPlainPort are for clients without TLS, where both kinds are served. Otherwise they are zero.
	PlainPort, SentinelPlainPort int
	// Common is for the Secret itself. It may be nil.
	Common *Common
}

// Connection returns how clients reach the instance.
func (in Instance) Connection(sentinelPassword string, material *protocol.TLS) Connection {
	c := Connection{Server: protocol.Endpoint{Host: names.Host(in.Namespace, in.Name), Port: material.Ports().Main()}}
	c.Common = new(CommonOf(in.Spec))
	if material != nil {
		c.CA, c.PlainPort = material.Trusted(), material.Ports().Plain
	}
	if in.Spec.Authority() == protocol.BySentinel {
		keeper := in.Name
		if shared := in.Spec.SharedSentinels(); shared != "" {
			keeper = names.Shared(shared)
		}
		c.Sentinel = protocol.Endpoint{Host: names.Host(in.Namespace, names.Sentinels(keeper))}
		c = c.WithSentinelPorts(material.Ports().OfSentinels())
		c.SentinelGroup, c.SentinelPassword = in.Spec.Group(in.Namespace, in.Name), sentinelPassword
		if in.Spec.Sentinels().Anonymous {
			c.SentinelPassword = "" // A server refuses a password that comes without a username and is not needed.
		}
	}
	return c
}

// WithSentinelPorts returns the connection with the ports of its Sentinels, which shared ones choose for themselves.
func (c Connection) WithSentinelPorts(ports protocol.Ports) Connection {
	c.Sentinel.Port, c.SentinelPlainPort = ports.Main(), 0
	if ports.TLS != 0 {
		c.SentinelPlainPort = ports.Plain
	}
	return c
}

// Secret returns a connection Secret for one account.
func (c Connection) Secret(meta metav1.ObjectMeta, username, password string) *corev1.Secret {
	// Every client library knows this scheme; few know valkey://.
	uri := url.URL{Scheme: "redis", User: url.UserPassword(username, password), Host: c.Server.String()}
	values := map[string]string{
		"type": "valkey", "host": c.Server.Host, "port": strconv.Itoa(c.Server.Port),
		"username": username, PasswordKey: password,
	}
	if c.CA != "" {
		uri.Scheme, values["ca.crt"] = "rediss", c.CA
	}
	values["uri"] = uri.String()
	if c.PlainPort != 0 {
		uri.Scheme, uri.Host = "redis", protocol.Endpoint{Host: c.Server.Host, Port: c.PlainPort}.String()
		values["plainPort"], values["plainUri"] = strconv.Itoa(c.PlainPort), uri.String()
	}
	if c.SentinelPlainPort != 0 {
		values["sentinelPlainPort"] = strconv.Itoa(c.SentinelPlainPort)
	}
	if c.SentinelGroup != "" {
		values["sentinelHost"], values["sentinelPort"] = c.Sentinel.Host, strconv.Itoa(c.Sentinel.Port)
		values["sentinelGroup"], values["sentinelPassword"] = c.SentinelGroup, c.SentinelPassword
	}
	if c.Common != nil {
		meta = c.Common.under(meta)
	}
	secret := &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{}}
	for key, value := range values {
		secret.Data[key] = []byte(value)
	}
	return secret
}
