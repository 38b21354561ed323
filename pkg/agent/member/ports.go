package member

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"go.uber.org/zap"
	"k8s.io/utils/ptr"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// portOptions opens or closes a server's ports. They name no TLS port where there is none, which needs a certificate even to close.
func portOptions(ports protocol.Ports, open bool) map[string]string {
	hasTLS := ports.TLS != 0
	if !open {
		ports = protocol.Ports{}
	}
	options := map[string]string{"port": strconv.Itoa(ports.Plain)}
	if hasTLS {
		options["tls-port"] = strconv.Itoa(ports.TLS)
	}
	return options
}

// withoutTLS are the options of a server that has never had any.
var withoutTLS = map[string]string{
	"tls-replication": "no", "tls-cluster": "no", "tls-auth-clients": "yes", "tls-cert-file": "", "tls-key-file": "", "tls-ca-cert-file": "",
}

// switchPorts gives a running server other ports, and has it call its peers with TLS or without. The certificate must have been
// set. A port that stays as it is keeps its clients. It can be repeated after a failure at any point.
func (c *configurator) switchPorts(ctx context.Context, bundle *protocol.Bundle) error {
	g, conn, after := &c.gates, c.server.conn, bundle.TLS.Ports()
	g.mu.Lock()
	defer g.mu.Unlock()
	before := g.ports
	if before == after && !c.running.switching {
		return nil
	}
	c.server.Log.Info("switching ports", zap.Int("plain", after.Plain), zap.Int("tls", after.TLS))
	c.running.switching, g.set = true, nil
	// One port may pass from plain to TLS or back, so it is closed before the other kind is opened.
	for option, ports := range map[string][2]int{"port": {before.Plain, after.Plain}, "tls-port": {before.TLS, after.TLS}} {
		if old := ports[0]; old != 0 && old != ports[1] {
			if err := errors.Join(conn.SetOptions(ctx, map[string]string{option: "0"}), conn.DropClientsOfPort(ctx, old)); err != nil {
				return err
			}
		}
	}
	g.ports = after
	links := withoutTLS
	if bundle.TLS != nil {
		links = map[string]string{"tls-replication": "yes"}
		if bundle.Authority == protocol.ByCluster {
			links["tls-cluster"] = "yes"
		}
	}
	if err := errors.Join(conn.SetOptions(ctx, portOptions(after, g.open.Load())), conn.SetOptions(ctx, links), conn.Reconnect(ctx)); err != nil {
		return err
	}
	c.running.switching = false
	return nil
}

// setTLS gives the server the bundle's certificate, and then its ports.
func (c *configurator) setTLS(ctx context.Context, bundle *protocol.Bundle) error {
	material := ptr.Deref(bundle.TLS, protocol.TLS{})
	if bundle.TLS != nil && material != c.running.tls {
		if err := c.server.WriteTLS(bundle.TLS); err != nil {
			return err
		}
		if err := c.server.conn.SetOptions(ctx, c.server.TLSOptions(bundle.TLS)); err != nil {
			return err
		}
	}
	if err := c.switchPorts(ctx, bundle); err != nil {
		return err
	}
	if bundle.TLS != nil && c.gates.open.Load() && material.Certificate != c.running.tls.Certificate {
		if err := pod.ConfirmCertificate(ctx, bundle.TLS, bundle.TLS.Ports().TLS); err != nil {
			return fmt.Errorf("confirming the new certificate: %w", err)
		}
	}
	c.running.tls = material
	return nil
}
