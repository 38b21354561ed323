//go:build sweep

package e2e

import (
	"testing"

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
		t.Run(edit.field, func(t *testing.T) { checkEditedEqualsCreated(t, base, edit) })
	}
	for _, edit := range failoverEdits {
		check(edit, "arch: failover", withStorage)
	}
	check(fieldEdit{"arch to failover", "arch: replica", "arch: failover"})
	check(fieldEdit{"arch to replica", "arch: failover", "arch: replica"})
	check(fieldEdit{"sentinel.replicas", "", "sentinel: {replicas: 5}"}, "arch: failover")
	check(fieldEdit{"shards", "", "shards: 4"}, "arch: cluster")
	check(fieldEdit{"failureTimeout of a cluster", "", "failureTimeout: 5s"}, "arch: cluster")
}
