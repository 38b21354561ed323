package e2e

import (
	"crypto/tls"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const exporterAccount = "valkeeper-exporter"

func TestMetrics(t *testing.T) {
	t.Parallel()
	in := newInstance(t, withExporter, "tls: {requireClientCert: true}")
	leader, ours := new(awaitLeader(t)), in.ns.seriesLabel()
	const changes = "valkeeper_instance_primary_changes_total"

	step(t, "the leader describes the instance and itself", func(t *testing.T) {
		expiry := in.certificateExpiry(t)
		awaitSamples(t, leader, "a Ready instance", func(s samples) error {
			return errors.Join(
				s.is(1, "valkeeper_leader"),
				s.is(1, "valkeeper_instance_info", ours, `valkey="cache"`, `arch="replica"`, `version="`+in.get(t).Status.Version+`"`),
				s.is(1, "valkeeper_instance_phase", ours, `phase="Ready"`),
				s.is(1, "valkeeper_instance_condition", ours, `condition="Available"`),
				s.is(2, "valkeeper_instance_ready_members", ours),
				s.is(2, "valkeeper_instance_desired_members", ours),
				s.is(expiry, "valkeeper_instance_certificate_expiry_timestamp_seconds", ours),
				s.is(0, "valkeeper_instance_backup_scheduled", ours),
				s.is(0, changes, ours),
				s.atLeast(1, "valkeeper_pass_duration_seconds_count", `queue="instance"`),
				s.atLeast(1, "valkeeper_api_requests_total", `verb="watch"`, `resource="valkeys"`),
				s.atLeast(1, "valkeeper_api_requests_total", `resource="valkeys/status"`, `code="200"`))
		})
	})
	step(t, "the standby describes no instance", func(t *testing.T) {
		for _, pod := range operatorPods(t) {
			if pod.Name != leader.Name {
				s := must(scrape(&pod))(t)
				require(t, errors.Join(s.is(0, "valkeeper_leader"), equal("its series about instances", len(s.matching("valkeeper_instance_")), 0)))
			}
		}
	})
	step(t, "the exporter reaches its server", func(t *testing.T) {
		for _, pod := range in.pods(t) {
			awaitSamples(t, &pod, "its server", exporterWorks)
		}
	})
	step(t, "the exporter outlasts a rotation of the internal passwords", func(t *testing.T) {
		before := in.incarnations(t)
		in.ns.annotate(t, valkeys, in.name, v1alpha1.AnnotationRotateInternalPasswords, "once")
		eventually(t, "the rotation to finish", func() error {
			data := in.ns.secret(t, in.name+"-internal")
			return errors.Join(
				equal("the last rotation", string(data["rotated"]), "once"),
				equal("the number of keys", len(strings.Fields(string(data["keys"]))), 1))
		})
		in.awaitWhole(t)
		for _, pod := range in.pods(t) {
			require(t, exporterWorks(must(scrape(&pod))(t)))
		}
		require(t, in.notRestartedSince(t, before))
	})
	step(t, "the exporter has the rights that it uses, and none to data", func(t *testing.T) {
		admin := in.admin(t)
		require(t, errors.Join(
			in.allAnswer(t, admin, "ACL LOG", "^$"),
			in.allAnswer(t, admin, "ACL DRYRUN "+exporterAccount+" INFO ALL", okay)))
		for _, command := range []string{"GET key", "SCAN 0", "SET key value", "SUBSCRIBE news", "CONFIG GET primaryauth", "SLOWLOG GET", "SYNC"} {
			require(t, in.allAnswer(t, admin, "ACL DRYRUN "+exporterAccount+" "+command, "no permissions"))
		}
	})
	step(t, "a handover is counted, and is no failover", func(t *testing.T) {
		in.ns.annotate(t, pods, in.replica(t, 0), v1alpha1.AnnotationPromote, "true")
		awaitSamples(t, leader, "the handover", func(s samples) error {
			return errors.Join(s.is(1, changes, ours, `kind="handover"`), s.is(0, changes, ours, `kind="failover"`))
		})
	})
	step(t, "series go with the instance", func(t *testing.T) {
		in.ns.delete(t, valkeys, in.name)
		awaitSamples(t, leader, "nothing of it", func(s samples) error {
			return equal("the number of its series", len(s.matching("valkeeper_", ours)), 0)
		})
	})
}

func exporterWorks(s samples) error {
	return errors.Join(s.is(1, "redis_up"), s.is(0, "redis_exporter_last_scrape_error"), s.atLeast(1, "redis_memory_used_bytes"))
}

// certificateExpiry is that of the certificate that the operator issued, in seconds since 1970.
func (in *instance) certificateExpiry(t testing.TB) float64 {
	t.Helper()
	data := in.ns.secret(t, in.name+"-tls")
	return float64(must(tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey]))(t).Leaf.NotAfter.Unix())
}
