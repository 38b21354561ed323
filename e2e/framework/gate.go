package framework

import (
	"crypto/x509"
	"net"
	"strconv"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// Gate is a proxy in the client pod, between a test's Jobs and the S3 server.
type Gate struct {
	client *Client
	id     string
}

// BehindGate returns the same bucket through a gate. If ca is not nil, the gate serves HTTPS with a certificate from it.
func (b Bucket) BehindGate(t testing.TB, ca *Authority) (Bucket, Gate) {
	t.Helper()
	ip := Must(Kube.CoreV1().Pods(b.client.Namespace).Get(ctx, b.client.Pod, metav1.GetOptions{}))(t).Status.PodIP
	spec, scheme := wire.Gate{ID: b.Access.Name, Upstream: b.Access.Address}, "http://"
	if ca != nil {
		pair := ca.sign(t, &x509.Certificate{IPAddresses: []net.IP{net.ParseIP(ip)}, NotAfter: time.Now().Add(time.Hour)})
		spec.Certificate, spec.Key, scheme = pair.Certificate, pair.Key, "https://"
	}
	port := Must(Call[int](b.client, wire.PathGateStart, spec))(t)
	b.endpoint = scheme + net.JoinHostPort(ip, strconv.Itoa(port))
	return b, Gate{client: b.client, id: spec.ID}
}

// Set changes what the gate does with requests.
func (g Gate) Set(t testing.TB, mode wire.GateMode) {
	t.Helper()
	Require(t, g.client.Order(wire.PathGateSet, wire.GateOrder{ID: g.id, Mode: mode}))
}

// HoldMidway runs start, and waits until the transfer that it causes is stuck after its first megabytes.
func (g Gate) HoldMidway(t testing.TB, start func()) {
	t.Helper()
	Require(t, g.client.Order(wire.PathGateSet, wire.GateOrder{ID: g.id, Mode: wire.GateHolding, Allowance: 2 << 20}))
	start()
	Eventually(t, "the transfer to be under way", func() error { return Equal("that the gate holds it", g.report(t).Held, true) })
}

func (g Gate) report(t testing.TB) wire.GateReport {
	t.Helper()
	return Must(Call[wire.GateReport](g.client, wire.PathGateRead, g.id))(t)
}
