package e2e

import (
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func awaitCapacity(t testing.TB, in *fw.Instance, size string) {
	t.Helper()
	for _, pod := range in.MemberNames(t) {
		fw.Eventually(t, "the volume of "+pod+" to have "+size, func() error {
			claim := fw.Must(fw.Kube.CoreV1().PersistentVolumeClaims(in.NS.Name).Get(ctx, fw.ClaimOf(pod), metav1.GetOptions{}))(t)
			return fw.Equal("its capacity", claim.Status.Capacity.Storage().String(), size)
		})
	}
}

func TestVolumes(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, fw.WithStorage, "config: {appendonly: no}")
	seeded, admin := in.Seed(t), in.Admin(t)

	fw.Step(t, "keep the snapshot's data when AOF is turned on", func(t *testing.T) {
		fw.Require(t, in.AllAnswer(t, admin, "SAVE", fw.OK))
		in.Change(t, "config: null")
		fw.Require(t, in.HasOption(t, admin, "appendonly", "yes"))
		in.Freeze(t, in.MemberNames(t)...)
		in.Crash(t, fw.KillContainer, in.MemberNames(t)...)
		in.AwaitWhole(t)
		seeded.Verify(t)
	})
	fw.Step(t, "keep their log when it is switched off by hand", func(t *testing.T) {
		replica := in.Replica(t, 0)
		fw.Require(t, in.Answers(t, admin, replica, "CONFIG SET appendonly no primaryauth wrong min-replicas-to-write 0", fw.OK))
		fw.Require(t, in.Answers(t, admin, in.Primary(t, 0), "CLIENT KILL TYPE replica", "^1$"))
		in.NS.AwaitEvent(t, v1alpha1.EventDriftReverted, replica+" put back appendonly, min-replicas-to-write, primaryauth,")
		in.AwaitWhole(t)
		fw.Require(t, in.HasOption(t, admin, "appendonly", "yes"))
	})
	fw.Step(t, "grow, present and future", func(t *testing.T) {
		fw.SkipUnlessVolumesCanGrow(t)
		before := in.Incarnations(t)
		in.UnderLedger(t, fw.NeverFails, func() {
			in.Change(t, "storage: {size: 2Gi}")
			awaitCapacity(t, in, "2Gi")
			scaleReplicas(t, in, 2)
			awaitCapacity(t, in, "2Gi")
		})
		fw.Require(t, in.NotRestartedSince(t, before, "cache-0-0", "cache-0-1"))
	})
	fw.Step(t, "do not bring old data back after a scale-in", func(t *testing.T) {
		scaleReplicas(t, in, 2) // The step before has done so, unless it was skipped.
		in.Promote(t, "cache-0-2")
		in.UnderLedger(t, fw.KeepsAcknowledged, func() { scaleReplicas(t, in, 1) })
		in.NS.AwaitAbsent(t, fw.Claims, fw.ClaimOf("cache-0-2"))

		later := fw.Dataset{Instance: in, Prefix: "later:", Count: 100}.Write(t)
		scaleReplicas(t, in, 2)
		in.Promote(t, "cache-0-2")
		later.Verify(t)
		seeded.Verify(t)
	})
	fw.Step(t, "a failed save shows in the status", func(t *testing.T) {
		// A directory in its place keeps the server from renaming its snapshot.
		primary := in.Primary(t, 0)
		fw.Must(in.Shell(primary, "rm -f /data/dump.rdb && mkdir /data/dump.rdb"))(t)
		fw.Require(t, in.Answers(t, admin, primary, "BGSAVE SCHEDULE", "Background saving"))
		in.AwaitStatus(t, "to report the failure", func(status v1alpha1.ValkeyStatus) error {
			return fw.Matches("the message", status.Message, "(?i)sav(e|ing)|snapshot")
		})
		fw.Must(in.Shell(primary, "rmdir /data/dump.rdb"))(t)
		fw.Require(t, in.Answers(t, admin, primary, "BGSAVE SCHEDULE", "Background sav"))
		in.AwaitWhole(t)
	})
	fw.Step(t, "go with the instance unless retained", func(t *testing.T) {
		in.Change(t, "storage: {retain: false}")
		fw.DeleteInstance(t, in)
		fw.Eventually(t, "the claims to go", func() error { return fw.Equal("their number", len(in.NS.List(t, fw.Claims)), 0) })
	})
}

// No replica covers for this member, so whatever it has at a restart is all there is.
func TestOnlyMemberOnAVolume(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, fw.OnePod, fw.WithStorage, fw.MemorySpec("256Mi"))
	seeded := fw.Dataset{Instance: in, Prefix: "big:", Count: 3000, Size: 4000}.Write(t)

	fw.Step(t, "keeps its writes when AOF goes off with a restart", func(t *testing.T) {
		in.UnderLedger(t, fw.KeepsAcknowledged, func() { in.Change(t, "config: {appendonly: no, databases: 4}") })
	})
	fw.Step(t, "is not downgraded", func(t *testing.T) {
		before := in.Incarnations(t)
		in.Edit(t, fw.VersionSpec(fw.OldestVersion))
		in.AwaitStalled(t, v1alpha1.ReasonDowngrade, "")
		in.Change(t, "image: null")
		fw.Require(t, in.NotRestartedSince(t, before))
	})
	fw.Step(t, "is not cut below its data while stopped", func(t *testing.T) {
		in.Edit(t, "stopped: true")
		in.AwaitPhase(t, v1alpha1.PhaseStopped)
		in.Edit(t, "{stopped: false, config: {maxmemory: 5mb}}")
		in.AwaitStalled(t, v1alpha1.ReasonDataDoesNotFit, `1\d MiB of data`)
		in.Change(t, "config: {maxmemory: null}")
	})
	seeded.Verify(t)
}

func TestClassThatCannotGrow(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	fw.CreateFixedStorageClass(t, ns.Name)
	in := ns.CreateInstance(t, "cache", fw.WithStorage, "storage: {storageClassName: "+ns.Name+"}")
	seeded, admin := in.Seed(t), in.Admin(t)

	in.Edit(t, "storage: {size: 2Gi}", "config: {hz: 20}")
	in.AwaitStalled(t, v1alpha1.ReasonVolumeResize, "")
	fw.Eventually(t, "the rest of the edit", func() error { return in.HasOption(t, admin, "hz", "20") })

	fw.Step(t, "until the volumes are replaced", func(t *testing.T) {
		in.Change(t, "storage: {size: 1Gi}")
		in.UnderLedger(t, fw.KeepsAcknowledged, func() {
			in.Edit(t, "storage: {size: 2Gi}")
			in.AwaitStalled(t, v1alpha1.ReasonVolumeResize, "delete the claims")
			for _, pod := range in.MemberNames(t) {
				ns.AwaitReplacement(t, fw.Claims, fw.ClaimOf(pod), func() { ns.Delete(t, fw.Claims, fw.ClaimOf(pod)) })
			}
		})
		awaitCapacity(t, in, "2Gi")
		seeded.Verify(t)
	})
}

func TestDataOutlivesPods(t *testing.T) {
	t.Parallel()
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := fw.NewInstance(t, fw.ArchSpec(arch), fw.WithStorage)
		seeded, app, leaver := in.Seed(t), in.CreateUser(t, "app"), in.CreateUser(t, "leaver")
		who, revoked := app.AwaitReady(t), leaver.AwaitReady(t)

		fw.Step(t, "stopped and started", func(t *testing.T) {
			in.UnderLedger(t, fw.KeepsAcknowledged, func() {
				in.Edit(t, "stopped: true")
				in.AwaitPhase(t, v1alpha1.PhaseStopped)
				fw.Require(t, fw.Equal("the number of pods", len(in.Pods(t)), 0))
				leaver.Remove(t)
				in.Change(t, "stopped: false")
			})
			seeded.Verify(t)
			fw.Require(t, errors.Join(in.AllAnswer(t, who, "PING", fw.Pong), in.AllAnswer(t, revoked, "PING", fw.WrongPassword)))
		})
		fw.Step(t, "deleted and created again", func(t *testing.T) {
			fw.DeleteInstance(t, in)
			in.NS.CreateInstance(t, in.Name, fw.ArchSpec(arch), fw.WithStorage).AwaitWhole(t)
			seeded.Verify(t)
			fw.Require(t, in.AllAnswer(t, app.AwaitReady(t), "PING", fw.Pong))
		})
	})
}

// cutReplication leaves two servers with no version of TLS in common, by an option that no agent puts back.
func cutReplication(t testing.TB, in *fw.Instance, admin fw.Login, primary, replica string) {
	t.Helper()
	fw.Require(t, errors.Join(
		in.Answers(t, admin, replica, "CONFIG SET tls-protocols TLSv1.2", fw.OK),
		in.Answers(t, admin, primary, "CONFIG SET tls-protocols TLSv1.3", fw.OK),
		in.Answers(t, admin, primary, "CLIENT KILL TYPE replica", "^1$")))
}

func TestReplicaThatFellBehindDoesNotReplaceADeletedPrimary(t *testing.T) {
	t.Parallel()
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := fw.NewInstance(t, fw.ArchSpec(arch), fw.WithStorage, fw.WithTLS)
		admin := in.Admin(t)
		in.AwaitWhole(t)
		primary, replica := in.Primary(t, 0), in.Replica(t, 0)
		cutReplication(t, in, admin, primary, replica)
		// The key is in the first shard of a cluster.
		fw.Require(t, in.Answers(t, admin, primary, "SET b unreplicated", fw.OK))
		in.AwaitUnready(t, "syncing")
		option, barred := "replica-priority", " 0$"
		if arch == v1alpha1.ArchCluster {
			option, barred = "cluster-replica-no-failover", " yes$"
		}
		fw.Eventually(t, "the replica to notice", func() error { return in.Answers(t, admin, replica, "CONFIG GET "+option, barred) })

		in.DeletePods(t, fw.Gracefully, primary)
		fw.Eventually(t, primary+" to serve the key again", func() error { return in.Answers(t, admin, primary, "GET b", "^unreplicated$") })
		in.Crash(t, fw.SignalServer("KILL"), replica)
		in.AwaitWhole(t)
		fw.Require(t, in.Answers(t, admin, in.Primary(t, 0), "GET b", "^unreplicated$"))
	})
}
