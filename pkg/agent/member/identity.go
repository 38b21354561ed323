package member

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"strconv"
	"strings"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// identityOptions tell the server who and where it is.
func (a *agent) identityOptions(bundle *protocol.Bundle, self protocol.Member) map[string]string {
	options := map[string]string{
		"primaryuser":           protocol.ReplicationAccount,
		"primaryauth":           bundle.Keys[0].Password(protocol.ReplicationAccount),
		"replica-announce-ip":   self.Endpoint.Host,
		"replica-announce-port": strconv.Itoa(self.Endpoint.Port),
	}
	if _, set := bundle.Settings.Options["availability-zone"]; !set && a.version.AtLeast("8.1") {
		options["availability-zone"] = self.Zone
	}
	if bundle.Authority == protocol.ByCluster {
		maps.Copy(options, a.clusterAddresses(bundle, self))
	}
	return options
}

// clusterAddresses keep the bus and replication on the member's own Service, wherever clients are sent.
func (a *agent) clusterAddresses(bundle *protocol.Bundle, self protocol.Member) map[string]string {
	client := a.clientEndpoint(self)
	options := map[string]string{
		"cluster-announce-ip": self.IP, "cluster-announce-hostname": "", "cluster-preferred-endpoint-type": "ip",
		"cluster-announce-client-ipv4": "", "cluster-announce-client-ipv6": "",
	}
	if a.version.AtLeast("9.0") {
		options["cluster-announce-client-"+pod.PortOption(bundle.TLS)] = strconv.Itoa(client.Port)
	}
	ip := a.podIP(self)
	if _, err := netip.ParseAddr(client.Host); err == nil {
		ip = client.Host
	} else {
		options["cluster-announce-hostname"], options["cluster-preferred-endpoint-type"] = client.Host, "hostname"
	}
	if isIPv6(ip) {
		options["cluster-announce-client-ipv6"] = ip
	} else {
		options["cluster-announce-client-ipv4"] = ip
	}
	return options
}

// clientEndpoint is where the cluster is to send clients for this member.
func (a *agent) clientEndpoint(self protocol.Member) protocol.Endpoint {
	// Before 9.0 a server cannot announce another port. The operator says so.
	if self.Client.Host == "" || self.Client.Port != protocol.ServerPort && !a.version.AtLeast("9.0") {
		return protocol.Endpoint{Host: a.podIP(self), Port: protocol.ServerPort}
	}
	return self.Client
}

// podIP returns the pod's address in the family of its Service.
func (a *agent) podIP(self protocol.Member) string {
	for _, ip := range a.IPs {
		if isIPv6(ip) == isIPv6(self.IP) {
			return ip
		}
	}
	return self.IP
}

func isIPv6(ip string) bool { return strings.Contains(ip, ":") }

// keepIdentity gives a running server its addresses, its replication password and its certificate.
func (a *agent) keepIdentity(ctx context.Context, bundle *protocol.Bundle, self protocol.Member) error {
	before, identity := a.tuning.identity, a.identityOptions(bundle, self)
	if !maps.Equal(identity, before) {
		if err := a.server.SetOptions(ctx, identity); err != nil {
			return err
		}
		// A replica says where it is only when it connects.
		moved := func(option string) bool { return before != nil && before[option] != identity[option] }
		if moved("replica-announce-ip") || moved("replica-announce-port") {
			if err := a.server.Reconnect(ctx); err != nil {
				return err
			}
		}
		a.tuning.identity = identity
	}
	if bundle.TLS == nil || *bundle.TLS == a.tuning.tls {
		return nil
	}
	if err := a.WriteTLS(bundle.TLS); err != nil {
		return err
	}
	if err := a.server.SetOptions(ctx, a.TLSOptions(bundle.TLS)); err != nil {
		return err
	}
	if a.read().open && bundle.TLS.Certificate != a.tuning.tls.Certificate {
		if err := pod.ConfirmCertificate(ctx, bundle.TLS, protocol.ServerPort); err != nil {
			return fmt.Errorf("confirming the new certificate: %w", err)
		}
	}
	a.tuning.tls = *bundle.TLS
	return nil
}
