//go:build sweep

package e2e

import (
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestMatrixVersions(t *testing.T) {
	versions := []string{oldestVersion, "8.1.1", "9.0.3", newestVersion}
	testCluster(t, append([]string{"load-valkey"}, versions...)...)
	for _, version := range versions {
		t.Run(version, func(t *testing.T) {
			forEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
				in := newInstance(t, archSpec(arch), versionSpec(version), withStorage)
				seeded := in.seed(t)
				exerciseVersion(t, in, version)
				if version != newestVersion {
					step(t, "upgrades, replicas first", func(t *testing.T) { upgrade(t, in, newestVersion) })
				}
				seeded.verify(t)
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
		check(edit, "arch: failover", withStorage)
	}
	check(fieldEdit{"arch to failover", "arch: replica", "arch: failover"})
	check(fieldEdit{"arch to replica", "arch: failover", "arch: replica"})
	check(fieldEdit{"sentinel.replicas", "", "sentinel: {replicas: 5}"}, "arch: failover")
	check(fieldEdit{"metrics", "", "metrics: {enabled: true}"})
	check(fieldEdit{"restartedAt", "", restartSpec()})
	check(fieldEdit{"tls.dnsNames", "", "tls: {dnsNames: [cache.example.com]}"}, withTLS)
	check(fieldEdit{"access.serviceType", accessSpec(corev1.ServiceTypeNodePort), accessSpec(corev1.ServiceTypeClusterIP)})
	check(fieldEdit{"shards", "", "shards: 4"}, "arch: cluster")
	check(fieldEdit{"failureTimeout of a cluster", "", "failureTimeout: 5s"}, "arch: cluster")
}

func TestMatrixBackupOfEachArchitecture(t *testing.T) {
	forEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		ns := newNamespace(t)
		store := ns.newBucket(t)
		shape := []string{archSpec(arch), withStorage, "tls: {requireClientCert: true}"}
		source := ns.createInstance(t, "source", shape...)
		digest := source.writeSample(t, wire.Sample{FieldTTLs: true})
		made := source.createBackup(t, "first", store.s3Spec())
		checkBackup(t, store, source, made, digest)
		deleteInstance(t, source)

		restored := ns.createInstance(t, "restored", append(shape, made.restoreSpec())...)
		restored.expectDigest(t, digest)
		restored.crash(t, killContainer, restored.primaries(t)...)
		restored.expectDigest(t, digest)
	})
}

// internalDenial leaves out failed logins, which another instance causes when it tries a pod IP that was once its own.
var internalDenial = regexp.MustCompile(`reason (command|key|channel) context \S+ object \S+ username valkeeper-\S+`)

// exerciseVersion goes through what differs between releases: failing over, handing over and moving slots.
func exerciseVersion(t *testing.T, in *instance, version string) {
	t.Helper()
	require(t, equal("the version", in.awaitReady(t).Version, version))
	step(t, "fails over", func(t *testing.T) { failPrimary(t, in, serverKilled) })
	step(t, "hands over", func(t *testing.T) {
		in.underLedger(t, keepsAcknowledged, func() { in.promote(t, in.replica(t, 0)) })
	})
	if in.arch(t) == v1alpha1.ArchCluster {
		step(t, "reshards", func(t *testing.T) {
			reshard(t, in, 4)
			reshard(t, in, 3)
		})
	}
	step(t, "denies its internal accounts nothing", func(t *testing.T) {
		admin := in.admin(t)
		for _, pod := range in.memberNames(t) {
			log := strings.Join(must(in.ask(t, admin, pod, "ACL", "LOG"))(t), " ")
			if denial := internalDenial.FindString(log); denial != "" {
				t.Errorf("the ACL log of %s has: %s", pod, denial)
			}
		}
	})
}
