//go:build sweep

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestMatrixStagedEditEqualsCreated(t *testing.T) {
	fw.CreateFixedStorageClass(t, "other")
	edits := []fieldEdit{
		{"tls added", "", fw.WithTLS},
		{"tls removed", fw.WithTLS, "tls: null"},
		{"tls beside plaintext", "", bothKinds},
		{"plaintext removed", bothKinds, "tls: {allowPlaintext: null}"},
		{"storage added", "", fw.WithStorage},
		{"storage removed", fw.WithStorage, "storage: null"},
		{"storage class", fw.WithStorage, "storage: {storageClassName: other}"},
		{"storage shrunk", fw.WithStorage, "storage: {size: 512Mi}"},
		{"scale", "", "scale: 4"},
	}
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		for _, edit := range edits {
			t.Run(edit.field, func(t *testing.T) { checkEditedEqualsCreated(t, []string{fw.ArchSpec(arch)}, edit) })
		}
	})
	for _, edit := range []fieldEdit{
		{"storage added to one pod", fw.OnePod, fw.WithStorage},
		{"pod labels", "podTemplate: {metadata: {labels: {team: shop}}}", "podTemplate: {metadata: {labels: {team: null}, annotations: {note: new}}}"},
		{"deletionProtection", "deletionProtection: true", "deletionProtection: false"},
		{"maintenanceWindow", "", closedWindow()},
		{"autoscaling", fw.MemorySpec("128Mi"), "autoscaling: {maxMemory: 1Gi}"},
	} {
		t.Run(edit.field, func(t *testing.T) {
			t.Parallel()
			checkEditedEqualsCreated(t, nil, edit)
		})
	}
}

func TestMatrixTLSComesAndGoesOnTheOldestVersion(t *testing.T) {
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		checkTLSComesAndGoes(t, fw.ArchSpec(arch), fw.VersionSpec(fw.OldestVersion), fw.WithStorage)
	})
}

func TestMatrixTLSComesAndGoesOutsideTheCluster(t *testing.T) {
	for _, serviceType := range []corev1.ServiceType{fw.NodePort, fw.LoadBalancer} {
		t.Run(string(serviceType), func(t *testing.T) {
			fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
				in := fw.NewInstance(t, fw.ArchSpec(arch), fw.AccessSpec(serviceType))
				plain := startWriter(t, in)
				in.Change(t, bothKinds)
				secure := startWriter(t, in)
				in.Promote(t, in.Replica(t, 0))
				plain.Verify(t)
				in.Change(t, "tls: {allowPlaintext: null}")
				secure.Verify(t)
				switchUnderWriter(t, in, "tls: null")
				fw.Require(t, in.NS.HasNoEvent(t, v1alpha1.EventFailover))
			})
		})
	}
}

// A standby follows through the change, and backups and restores find the new port.
func TestMatrixTLSComesToAnInstanceThatIsCopied(t *testing.T) {
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := fw.NewInstance(t, fw.ArchSpec(arch))
		store := in.NS.NewBucket(t)
		standby := in.NS.CreateInstance(t, "standby", fw.OnePod, "source: {instanceName: cache}", "tls: {port: 6381}")
		standby.AwaitSource(t, v1alpha1.SourceFollowing)
		in.Change(t, "tls: {port: 6380}")
		digest := in.WriteSample(t, wire.Sample{})
		fw.Eventually(t, "the standby to follow", func() error { return fw.SameDigest(standby.CopyDigest(t, digest), digest) })
		backup := in.CreateBackup(t, "secure", store.S3Spec())
		backup.AwaitCompleted(t)
		in.NS.CreateInstance(t, "restored", fw.ArchSpec(arch), bothKinds, backup.RestoreSpec()).ExpectDigest(t, digest)
		standby.CutOver(t)
	})
}
