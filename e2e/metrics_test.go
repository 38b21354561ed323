package e2e

import (
	"crypto/tls"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const exporterAccount = "valkeeper-exporter"

func TestMetrics(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, fw.WithExporter, "tls: {requireClientCert: true}")
	leader, ours := new(fw.AwaitLeader(t)), in.NS.SeriesLabel()
	const changes = "valkeeper_instance_primary_changes_total"

	fw.Step(t, "the leader describes the instance and itself", func(t *testing.T) {
		expiry := certificateExpiry(t, in)
		fw.AwaitSamples(t, leader, "a Ready instance", func(s fw.Samples) error {
			return errors.Join(
				s.Is(1, "valkeeper_leader"),
				s.Is(1, "valkeeper_instance_info", ours, `valkey="cache"`, `arch="replica"`, `version="`+in.Get(t).Status.Version+`"`),
				s.Is(1, "valkeeper_instance_phase", ours, `phase="Ready"`),
				s.Is(1, "valkeeper_instance_condition", ours, `condition="Available"`),
				s.Is(2, "valkeeper_instance_ready_members", ours),
				s.Is(2, "valkeeper_instance_desired_members", ours),
				s.Is(expiry, "valkeeper_instance_certificate_expiry_timestamp_seconds", ours),
				s.Is(0, "valkeeper_instance_backup_scheduled", ours),
				s.Is(0, changes, ours),
				s.AtLeast(1, "valkeeper_pass_duration_seconds_count", `queue="instance"`),
				s.AtLeast(1, "valkeeper_api_requests_total", `verb="watch"`, `resource="valkeys"`),
				s.AtLeast(1, "valkeeper_api_requests_total", `resource="valkeys/status"`, `code="200"`))
		})
	})
	fw.Step(t, "the standby describes no instance", func(t *testing.T) {
		for _, pod := range fw.OperatorPods(t) {
			if pod.Name != leader.Name {
				s := fw.Must(fw.Scrape(&pod))(t)
				fw.Require(t, errors.Join(s.Is(0, "valkeeper_leader"), fw.Equal("its series about instances", len(s.Matching("valkeeper_instance_")), 0)))
			}
		}
	})
	fw.Step(t, "the exporter reaches its server", func(t *testing.T) {
		for _, pod := range in.Pods(t) {
			fw.AwaitSamples(t, &pod, "its server", exporterWorks)
		}
	})
	fw.Step(t, "the exporter outlasts a rotation of the internal passwords", func(t *testing.T) {
		before := in.Incarnations(t)
		in.NS.Annotate(t, fw.Valkeys, in.Name, v1alpha1.AnnotationRotateInternalPasswords, "once")
		fw.Eventually(t, "the rotation to finish", func() error {
			data := in.NS.Secret(t, in.Name+"-internal")
			return errors.Join(
				fw.Equal("the last rotation", string(data["rotated"]), "once"),
				fw.Equal("the number of keys", len(strings.Fields(string(data["keys"]))), 1))
		})
		in.AwaitWhole(t)
		for _, pod := range in.Pods(t) {
			fw.Require(t, exporterWorks(fw.Must(fw.Scrape(&pod))(t)))
		}
		fw.Require(t, in.NotRestartedSince(t, before))
	})
	fw.Step(t, "the exporter has the rights that it uses, and none to data", func(t *testing.T) {
		admin := in.Admin(t)
		fw.Require(t, errors.Join(
			in.AllAnswer(t, admin, "ACL LOG", "^$"),
			in.AllAnswer(t, admin, "ACL DRYRUN "+exporterAccount+" INFO ALL", fw.OK)))
		for _, command := range []string{"GET key", "SCAN 0", "SET key value", "SUBSCRIBE news", "CONFIG GET primaryauth", "SLOWLOG GET", "SYNC"} {
			fw.Require(t, in.AllAnswer(t, admin, "ACL DRYRUN "+exporterAccount+" "+command, "no permissions"))
		}
	})
	fw.Step(t, "a handover is counted, and is no failover", func(t *testing.T) {
		in.NS.Annotate(t, fw.Pods, in.Replica(t, 0), v1alpha1.AnnotationPromote, "true")
		fw.AwaitSamples(t, leader, "the handover", func(s fw.Samples) error {
			return errors.Join(s.Is(1, changes, ours, `kind="handover"`), s.Is(0, changes, ours, `kind="failover"`))
		})
	})
	fw.Step(t, "series go with the instance", func(t *testing.T) {
		in.NS.Delete(t, fw.Valkeys, in.Name)
		fw.AwaitSamples(t, leader, "nothing of it", func(s fw.Samples) error {
			return fw.Equal("the number of its series", len(s.Matching("valkeeper_", ours)), 0)
		})
	})
}

func exporterWorks(s fw.Samples) error {
	return errors.Join(s.Is(1, "redis_up"), s.Is(0, "redis_exporter_last_scrape_error"), s.AtLeast(1, "redis_memory_used_bytes"))
}

// certificateExpiry is that of the certificate that the operator issued, in seconds since 1970.
func certificateExpiry(t testing.TB, in *fw.Instance) float64 {
	t.Helper()
	data := in.NS.Secret(t, in.Name+"-tls")
	return float64(fw.Must(tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey]))(t).Leaf.NotAfter.Unix())
}
