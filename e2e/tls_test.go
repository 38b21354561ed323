package e2e

import (
	"bytes"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestTLSIssuedByOperator(t *testing.T) {
	t.Parallel()
	for _, arch := range []v1alpha1.Arch{v1alpha1.ArchFailover, v1alpha1.ArchCluster} {
		t.Run(string(arch), func(t *testing.T) {
			t.Parallel()
			in := fw.NewInstance(t, fw.ArchSpec(arch), fw.WithTLS)
			ns, seeded := in.NS, in.Seed(t)

			fw.Step(t, "is reached by name", func(t *testing.T) {
				in.CheckReach(t, ns.Client(t))
				fw.Require(t, in.Serves(t, fw.KeyPair{Certificate: ns.Secret(t, "cache-tls")[corev1.TLSCertKey]}))
				fw.Require(t, in.TurnsAway(t, func(target *wire.Target) { target.TLS.ServerName = "other.test" }))
			})
			fw.Step(t, "refuses plain text", func(t *testing.T) {
				fw.Require(t, in.TurnsAway(t, func(target *wire.Target) { target.TLS = nil }))
			})
			fw.Step(t, "fails over", func(t *testing.T) { failOverFor(t, in, fw.ClusterIP) })
			if arch == v1alpha1.ArchCluster {
				fw.Step(t, "adds a shard", func(t *testing.T) { reshard(t, in, 4) })
			}
			for _, serviceType := range []corev1.ServiceType{fw.NodePort, fw.LoadBalancer} {
				fw.Step(t, "is reached on "+string(serviceType), func(t *testing.T) {
					in.Expose(t, serviceType)
					in.CheckReach(t, ns.ClientFor(t, serviceType))
				})
			}
			if arch == v1alpha1.ArchCluster {
				fw.Step(t, "removes a shard and its load balancers", func(t *testing.T) {
					reshard(t, in, 3)
					in.AwaitExposed(t, fw.LoadBalancer)
				})
			}
			fw.Step(t, "requires a client certificate", func(t *testing.T) {
				in.Change(t, "tls: {requireClientCert: true}")
				fw.Eventually(t, "clients without one to be turned away", func() error {
					return in.TurnsAway(t, func(target *wire.Target) { target.TLS.Certificate, target.TLS.Key = nil, nil })
				})
				stranger := fw.NewAuthority(t, "stranger").Issue(t, "client.test", time.Hour)
				fw.Require(t, in.TurnsAway(t, func(target *wire.Target) { target.TLS.Certificate, target.TLS.Key = stranger.Certificate, stranger.Key }))
				failOverFor(t, in, fw.LoadBalancer)
			})
			seeded.Verify(t)
		})
	}
}

func TestTLSFromUsersSecret(t *testing.T) {
	t.Parallel()
	const secret, valid = "own-tls", 90 * 24 * time.Hour
	ns, ca := fw.NewNamespace(t), fw.NewAuthority(t, "first")
	names := ns.Hostname("*")
	current := ca.Issue(t, names, valid)
	ns.SetCertificate(t, secret, current, ca.Certificate)
	in := ns.CreateInstance(t, "cache", "tls: {secretName: "+secret+", requireClientCert: true, trustDelay: 8s}")
	in.Identity = ca.Issue(t, "client.test", valid)
	in.AwaitReady(t)
	seeded, before := in.Seed(t), in.Incarnations(t)
	held := ns.Client(t).Hold(t, in.Service(t, in.DefaultLogin(t)))
	undisturbed := func(t *testing.T) {
		t.Helper()
		fw.Require(t, errors.Join(in.Serves(t, current), held.IsOpen(), in.NotRestartedSince(t, before)))
	}

	fw.Step(t, "a renewal is served", func(t *testing.T) {
		undisturbed(t)
		current = ca.Issue(t, names, valid)
		in.UnderLedger(t, fw.NeverFails, func() {
			ns.SetCertificate(t, secret, current, ca.Certificate)
			in.AwaitServed(t, current)
		})
		undisturbed(t)
	})

	good := ca.Issue(t, names, valid)
	intermediate := ca.Intermediate(t, "intermediate")
	for _, bad := range []struct {
		name    string
		pair    fw.KeyPair
		ca      []byte
		message string
	}{
		{"expired", ca.Issue(t, names, -time.Hour), ca.Certificate, "(?i)expire"},
		{"with another key", fw.KeyPair{Certificate: good.Certificate, Key: current.Key}, ca.Certificate, "(?i)match|key"},
		{"for another name", ca.Issue(t, "other.test", valid), ca.Certificate, `\.svc`},
		{"from another CA", good, fw.NewAuthority(t, "stranger").Certificate, `(?i)\bca\b|authority`},
		{"with only an intermediate CA", intermediate.Issue(t, names, valid), intermediate.Certificate, "intermediate.*root"},
		{"with no key", fw.KeyPair{Certificate: good.Certificate, Key: []byte{}}, ca.Certificate, "(?i)key"},
		{"with no CA", good, nil, `ca\.crt`},
	} {
		fw.Step(t, "a certificate "+bad.name+" is reported", func(t *testing.T) {
			ns.SetCertificate(t, secret, bad.pair, bad.ca)
			in.AwaitStalled(t, "InvalidCertificate", bad.message)
			undisturbed(t)
			ns.SetCertificate(t, secret, current, ca.Certificate)
			in.AwaitStatus(t, "to recover", func(status v1alpha1.ValkeyStatus) error {
				stalled := fw.Condition(status.Conditions, v1alpha1.ConditionStalled).Status == metav1.ConditionTrue
				return errors.Join(fw.IsReady(status), fw.Equal("Stalled", stalled, false))
			})
		})
	}

	fw.Step(t, "a change of CA trusts both", func(t *testing.T) {
		next := fw.NewAuthority(t, "second")
		old := current
		current = next.Issue(t, names, valid)
		ns.SetCertificate(t, secret, current, next.Certificate)
		in.AwaitUnready(t, "clients have until")
		fw.Require(t, errors.Join(in.Serves(t, old),
			fw.Equal("that clients know the new CA", bytes.Contains(ns.Secret(t, "cache-connection")[fw.CAKey], bytes.TrimSpace(next.Certificate)), true)))
		in.AwaitServed(t, current)
		bundle := ns.Secret(t, "cache-connection")[fw.CAKey]
		for _, trusted := range []fw.Authority{ca, next} {
			in.Identity = trusted.Issue(t, "client.test", valid)
			fw.Require(t, errors.Join(
				fw.Equal("that ca.crt has the "+trusted.Parsed.Subject.CommonName+" CA", bytes.Contains(bundle, bytes.TrimSpace(trusted.Certificate)), true),
				in.AllAnswer(t, in.DefaultLogin(t), "PING", fw.Pong)))
		}
		undisturbed(t)
	})
	fw.Step(t, "new links use the new CA", func(t *testing.T) { fw.FailPrimary(t, in, fw.PodDeleted) })
	seeded.Verify(t)
}
