//go:build sweep

package e2e

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// A Sentinel rereads a certificate from 9.1 on. Before that its process is restarted.
func TestMatrixRenewalReachesSentinels(t *testing.T) {
	const secret, valid = "own-tls", 90 * 24 * time.Hour
	for _, version := range []string{fw.OldestVersion, fw.NewestVersion} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			ns, ca := fw.NewNamespace(t), fw.NewAuthority(t, "own")
			ns.SetCertificate(t, "own-ca", ca.KeyPair, ca.Certificate)
			ns.SetCertificate(t, secret, ca.Issue(t, ns.Hostname("*"), valid), nil)
			in := ns.CreateInstance(t, "cache", "arch: failover", fw.VersionSpec(version), "tls: {secretName: "+secret+", caSecret: own-ca}")
			seeded := in.Seed(t)
			before, held := in.Incarnations(t), ns.Client(t).Hold(t, in.Service(t, in.DefaultLogin(t)))

			renewed := ca.Issue(t, ns.Hostname("*"), valid)
			in.UnderLedger(t, fw.NeverFails, func() {
				ns.SetCertificate(t, secret, renewed, nil)
				in.AwaitServed(t, renewed)
			})
			fw.Require(t, errors.Join(held.IsOpen(), in.NotRestartedSince(t, before)))
			fw.FailPrimary(t, in, fw.ServerKilled)
			seeded.Verify(t)
		})
	}
}

func TestMatrixAddedNameIsServedOnceReady(t *testing.T) {
	t.Parallel()
	const name = "cache.example.com"
	in := fw.NewInstance(t, "arch: failover", fw.WithTLS)
	byName := func(target *wire.Target) { target.TLS.ServerName = name }
	fw.Require(t, in.TurnsAway(t, byName))

	in.Change(t, "tls: {dnsNames: ["+name+"]}")
	fw.Require(t, in.Serves(t, fw.KeyPair{Certificate: in.NS.Secret(t, "cache-tls")[corev1.TLSCertKey]}))
	for _, target := range in.Listeners(t) {
		byName(&target)
		fw.Require(t, in.NS.Client(t).Answers(target, "PING", fw.Pong))
	}
}

func TestMatrixSharedSentinelsTrustTheCAOfEachInstance(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	fw.Require(t, ns.Create(t, fw.ValkeySentinels, sharedName, fw.WithTLS))
	both := []*fw.Instance{ns.CreateInstance(t, "carts", sharedSpec, fw.WithTLS), ns.CreateInstance(t, "orders", sharedSpec, fw.WithTLS)}
	for _, in := range both {
		in.AwaitWhole(t)
	}
	for _, in := range both {
		fw.FailPrimary(t, in, fw.ServerKilled)
		in.CheckReach(t, ns.Client(t))
	}
}

func TestMatrixOldClusterWithTLS(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, "arch: cluster", fw.VersionSpec(fw.OldestVersion), fw.WithTLS)
	seeded := in.Seed(t)
	failOverFor(t, in, fw.ClusterIP)
	in.Expose(t, fw.LoadBalancer)
	in.CheckReach(t, in.NS.ClientFor(t, fw.LoadBalancer))
	seeded.Verify(t)
}
