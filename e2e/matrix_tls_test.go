//go:build sweep

package e2e

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// A Sentinel rereads a certificate from 9.1 on. Before that its process is restarted.
func TestMatrixRenewalReachesSentinels(t *testing.T) {
	const secret, valid = "own-tls", 90 * 24 * time.Hour
	for _, version := range []string{oldestVersion, newestVersion} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			ns, ca := newNamespace(t), newAuthority(t, "own")
			ns.setCertificate(t, "own-ca", ca.keyPair, ca.certificate)
			ns.setCertificate(t, secret, ca.issue(t, ns.hostname("*"), valid), nil)
			in := ns.createInstance(t, "cache", "arch: failover", versionSpec(version), "tls: {secretName: "+secret+", caSecret: own-ca}")
			seeded := in.seed(t)
			before, held := in.incarnations(t), ns.client(t).hold(t, in.service(t, in.defaultLogin(t)))

			renewed := ca.issue(t, ns.hostname("*"), valid)
			in.underLedger(t, neverFails, func() {
				ns.setCertificate(t, secret, renewed, nil)
				in.awaitServed(t, renewed)
			})
			require(t, errors.Join(held.isOpen(), in.notRestartedSince(t, before)))
			failPrimary(t, in, serverKilled)
			seeded.verify(t)
		})
	}
}

func TestMatrixAddedNameIsServedOnceReady(t *testing.T) {
	t.Parallel()
	const name = "cache.example.com"
	in := newInstance(t, "arch: failover", withTLS)
	byName := func(target *wire.Target) { target.TLS.ServerName = name }
	require(t, in.turnsAway(t, byName))

	in.change(t, "tls: {dnsNames: ["+name+"]}")
	require(t, in.serves(t, keyPair{certificate: in.ns.secret(t, "cache-tls")[corev1.TLSCertKey]}))
	for _, target := range in.listeners(t) {
		byName(&target)
		require(t, in.ns.client(t).answers(target, "PING", pong))
	}
}

func TestMatrixSharedSentinelsTrustTheCAOfEachInstance(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	require(t, ns.create(t, valkeySentinels, sharedName, withTLS))
	both := []*instance{ns.createInstance(t, "carts", sharedSpec, withTLS), ns.createInstance(t, "orders", sharedSpec, withTLS)}
	for _, in := range both {
		in.awaitWhole(t)
	}
	for _, in := range both {
		failPrimary(t, in, serverKilled)
		in.checkReach(t, ns.client(t))
	}
}

func TestMatrixOldClusterWithTLS(t *testing.T) {
	t.Parallel()
	in := newInstance(t, "arch: cluster", versionSpec(oldestVersion), withTLS)
	seeded := in.seed(t)
	failOverFor(t, in, clusterIP)
	in.expose(t, loadBalancer)
	in.checkReach(t, in.ns.clientFor(t, loadBalancer))
	seeded.verify(t)
}
