package e2e

import (
	"bytes"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestTLSIssuedByOperator(t *testing.T) {
	t.Parallel()
	for _, arch := range []v1alpha1.Arch{v1alpha1.ArchFailover, v1alpha1.ArchCluster} {
		t.Run(string(arch), func(t *testing.T) {
			t.Parallel()
			in := newInstance(t, archSpec(arch), withTLS)
			ns, seeded := in.ns, in.seed(t)

			step(t, "is reached by name", func(t *testing.T) {
				in.checkReach(t, ns.client(t))
				require(t, in.serves(t, keyPair{certificate: ns.secret(t, "cache-tls")[corev1.TLSCertKey]}))
				require(t, in.turnsAway(t, func(target *wire.Target) { target.TLS.ServerName = "other.test" }))
			})
			step(t, "refuses plain text", func(t *testing.T) {
				require(t, in.turnsAway(t, func(target *wire.Target) { target.TLS = nil }))
			})
			step(t, "fails over", func(t *testing.T) { failOverFor(t, in, clusterIP) })
			if arch == v1alpha1.ArchCluster {
				step(t, "adds a shard", func(t *testing.T) { reshard(t, in, 4) })
			}
			for _, serviceType := range []corev1.ServiceType{nodePort, loadBalancer} {
				step(t, "is reached on "+string(serviceType), func(t *testing.T) {
					in.expose(t, serviceType)
					in.checkReach(t, ns.clientFor(t, serviceType))
				})
			}
			if arch == v1alpha1.ArchCluster {
				step(t, "removes a shard and its load balancers", func(t *testing.T) {
					reshard(t, in, 3)
					in.awaitExposed(t, loadBalancer)
				})
			}
			step(t, "requires a client certificate", func(t *testing.T) {
				in.change(t, "tls: {requireClientCert: true}")
				eventually(t, "clients without one to be turned away", func() error {
					return in.turnsAway(t, func(target *wire.Target) { target.TLS.Certificate, target.TLS.Key = nil, nil })
				})
				stranger := newAuthority(t, "stranger").issue(t, "client.test", time.Hour)
				require(t, in.turnsAway(t, func(target *wire.Target) { target.TLS.Certificate, target.TLS.Key = stranger.certificate, stranger.key }))
				failOverFor(t, in, loadBalancer)
			})
			seeded.verify(t)
		})
	}
}

func TestTLSFromUsersSecret(t *testing.T) {
	t.Parallel()
	const secret, valid = "own-tls", 90 * 24 * time.Hour
	ns, ca := newNamespace(t), newAuthority(t, "first")
	names := ns.hostname("*")
	current := ca.issue(t, names, valid)
	ns.setCertificate(t, secret, current, ca.certificate)
	in := ns.createInstance(t, "cache", "tls: {secretName: "+secret+", requireClientCert: true}")
	in.identity = ca.issue(t, "client.test", valid)
	in.awaitReady(t)
	seeded, before := in.seed(t), in.incarnations(t)
	held := ns.client(t).hold(t, in.service(t, in.defaultLogin(t)))
	undisturbed := func(t *testing.T) {
		t.Helper()
		require(t, errors.Join(in.serves(t, current), held.isOpen(), in.notRestartedSince(t, before)))
	}

	step(t, "a renewal is served", func(t *testing.T) {
		undisturbed(t)
		current = ca.issue(t, names, valid)
		in.underLedger(t, neverFails, func() {
			ns.setCertificate(t, secret, current, ca.certificate)
			in.awaitServed(t, current)
		})
		undisturbed(t)
	})

	good := ca.issue(t, names, valid)
	for _, bad := range []struct {
		name    string
		pair    keyPair
		ca      []byte
		message string
	}{
		{"expired", ca.issue(t, names, -time.Hour), ca.certificate, "(?i)expire"},
		{"with another key", keyPair{good.certificate, current.key}, ca.certificate, "(?i)match|key"},
		{"for another name", ca.issue(t, "other.test", valid), ca.certificate, `\.svc`},
		{"from another CA", good, newAuthority(t, "stranger").certificate, `(?i)\bca\b|authority`},
		{"with no key", keyPair{good.certificate, []byte{}}, ca.certificate, "(?i)key"},
		{"with no CA", good, nil, `ca\.crt`},
	} {
		step(t, "a certificate "+bad.name+" is reported", func(t *testing.T) {
			ns.setCertificate(t, secret, bad.pair, bad.ca)
			in.awaitStalled(t, "InvalidCertificate", bad.message)
			undisturbed(t)
			ns.setCertificate(t, secret, current, ca.certificate)
			in.awaitStatus(t, "to recover", func(status v1alpha1.ValkeyStatus) error {
				stalled := condition(status.Conditions, v1alpha1.ConditionStalled).Status == metav1.ConditionTrue
				return errors.Join(isReady(status), equal("Stalled", stalled, false))
			})
		})
	}

	step(t, "a change of CA trusts both", func(t *testing.T) {
		next := newAuthority(t, "second")
		current = next.issue(t, names, valid)
		ns.setCertificate(t, secret, current, next.certificate)
		in.awaitServed(t, current)
		bundle := ns.secret(t, "cache-connection")[caKey]
		for _, trusted := range []authority{ca, next} {
			in.identity = trusted.issue(t, "client.test", valid)
			require(t, errors.Join(
				equal("that ca.crt has the "+trusted.parsed.Subject.CommonName+" CA", bytes.Contains(bundle, bytes.TrimSpace(trusted.certificate)), true),
				in.allAnswer(t, in.defaultLogin(t), "PING", pong)))
		}
		undisturbed(t)
	})
	step(t, "new links use the new CA", func(t *testing.T) { failPrimary(t, in, podDeleted) })
	seeded.verify(t)
}

func TestTLSIsNotTurnedOnOrOff(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.createInstance(t, "plain", "paused: true")
	ns.createInstance(t, "secure", "paused: true", withTLS)
	expectRefusal(t, ns.editSpec(t, valkeys, "plain", withTLS), "spec.tls.*new instance")
	expectRefusal(t, ns.editSpec(t, valkeys, "secure", "tls: null"), "spec.tls.*new instance")
}
