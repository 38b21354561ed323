//go:build sweep

package e2e

import (
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestMatrixVersions(t *testing.T) {
	versions := []string{fw.OldestVersion, "8.1.1", "9.0.3", fw.NewestVersion}
	fw.TestCluster(t, append([]string{"load-valkey"}, versions...)...)
	for _, version := range versions {
		t.Run(version, func(t *testing.T) {
			fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
				in := fw.NewInstance(t, fw.ArchSpec(arch), fw.VersionSpec(version), fw.WithStorage)
				seeded := in.Seed(t)
				exerciseVersion(t, in, version)
				if version != fw.NewestVersion {
					fw.Step(t, "upgrades, replicas first", func(t *testing.T) { upgrade(t, in, fw.NewestVersion) })
				}
				seeded.Verify(t)
			})
		})
	}
}

func TestMatrixEachFieldEditedEqualsCreated(t *testing.T) {
	check := func(edit fieldEdit, base ...string) {
		t.Run(edit.field, func(t *testing.T) {
			t.Parallel()
			checkEditedEqualsCreated(t, base, edit)
		})
	}
	for _, edit := range failoverEdits {
		check(edit, "arch: failover", fw.WithStorage)
	}
	check(fieldEdit{"arch to failover", "arch: replica", "arch: failover"})
	check(fieldEdit{"arch to replica", "arch: failover", "arch: replica"})
	check(fieldEdit{"sentinel.replicas", "", "sentinel: {replicas: 5}"}, "arch: failover")
	check(fieldEdit{"metrics", "", "metrics: {enabled: true}"})
	check(fieldEdit{"restartedAt", "", fw.RestartSpec()})
	check(fieldEdit{"tls.dnsNames", "", "tls: {dnsNames: [cache.example.com]}"}, fw.WithTLS)
	check(fieldEdit{"access.serviceType", fw.AccessSpec(corev1.ServiceTypeNodePort), fw.AccessSpec(corev1.ServiceTypeClusterIP)})
	check(fieldEdit{"shards", "", "shards: 4"}, "arch: cluster")
	check(fieldEdit{"failureTimeout of a cluster", "", "failureTimeout: 5s"}, "arch: cluster")
}

func TestMatrixBackupOfEachArchitecture(t *testing.T) {
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		ns := fw.NewNamespace(t)
		store := ns.NewBucket(t)
		shape := []string{fw.ArchSpec(arch), fw.WithStorage, "tls: {requireClientCert: true}"}
		source := ns.CreateInstance(t, "source", shape...)
		digest := source.WriteSample(t, wire.Sample{FieldTTLs: true})
		made := source.CreateBackup(t, "first", store.S3Spec())
		checkBackup(t, store, source, made, digest)
		fw.DeleteInstance(t, source)

		restored := ns.CreateInstance(t, "restored", append(shape, made.RestoreSpec())...)
		restored.ExpectDigest(t, digest)
		restored.Crash(t, fw.KillContainer, restored.Primaries(t)...)
		restored.ExpectDigest(t, digest)
	})
}

// internalDenial leaves out failed logins, which another instance causes when it tries a pod IP that was once its own.
var internalDenial = regexp.MustCompile(`reason (command|key|channel) context \S+ object \S+ username valkeeper-\S+`)

// exerciseVersion goes through what differs between releases: failing over, handing over and moving slots.
func exerciseVersion(t *testing.T, in *fw.Instance, version string) {
	t.Helper()
	fw.Require(t, fw.Equal("the version", in.AwaitReady(t).Version, version))
	fw.Step(t, "fails over", func(t *testing.T) { fw.FailPrimary(t, in, fw.ServerKilled) })
	fw.Step(t, "hands over", func(t *testing.T) {
		in.UnderLedger(t, fw.KeepsAcknowledged, func() { in.Promote(t, in.Replica(t, 0)) })
	})
	if in.Arch(t) == v1alpha1.ArchCluster {
		fw.Step(t, "reshards", func(t *testing.T) {
			reshard(t, in, 4)
			reshard(t, in, 3)
		})
	}
	fw.Step(t, "denies its internal accounts nothing", func(t *testing.T) {
		admin := in.Admin(t)
		for _, pod := range in.MemberNames(t) {
			log := strings.Join(fw.Must(in.Ask(t, admin, pod, "ACL", "LOG"))(t), " ")
			if denial := internalDenial.FindString(log); denial != "" {
				t.Errorf("the ACL log of %s has: %s", pod, denial)
			}
		}
	})
}
