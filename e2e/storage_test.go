package e2e

import (
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func (in *instance) awaitCapacity(t testing.TB, size string) {
	t.Helper()
	for _, pod := range in.memberNames(t) {
		eventually(t, "the volume of "+pod+" to have "+size, func() error {
			claim := must(kube.CoreV1().PersistentVolumeClaims(in.ns.name).Get(ctx, claimOf(pod), metav1.GetOptions{}))(t)
			return equal("its capacity", claim.Status.Capacity.Storage().String(), size)
		})
	}
}

func TestVolumes(t *testing.T) {
	t.Parallel()
	in := newInstance(t, withStorage, "config: {appendonly: no}")
	seeded, admin := in.seed(t), in.admin(t)

	step(t, "keep the snapshot's data when AOF is turned on", func(t *testing.T) {
		require(t, in.allAnswer(t, admin, "SAVE", okay))
		in.change(t, "config: null")
		require(t, in.hasOption(t, admin, "appendonly", "yes"))
		in.freeze(t, in.memberNames(t)...)
		in.crash(t, killContainer, in.memberNames(t)...)
		in.awaitWhole(t)
		seeded.verify(t)
	})
	step(t, "keep their log when it is switched off by hand", func(t *testing.T) {
		replica := in.replica(t, 0)
		require(t, in.answers(t, admin, replica, "CONFIG SET appendonly no primaryauth wrong min-replicas-to-write 0", okay))
		require(t, in.answers(t, admin, in.primary(t, 0), "CLIENT KILL TYPE replica", "^1$"))
		in.ns.awaitEvent(t, v1alpha1.EventDriftReverted, replica+" put back appendonly, min-replicas-to-write, primaryauth,")
		in.awaitWhole(t)
		require(t, in.hasOption(t, admin, "appendonly", "yes"))
	})
	step(t, "grow, present and future", func(t *testing.T) {
		before := in.incarnations(t)
		in.underLedger(t, neverFails, func() {
			in.change(t, "storage: {size: 2Gi}")
			in.awaitCapacity(t, "2Gi")
			scaleReplicas(t, in, 2)
			in.awaitCapacity(t, "2Gi")
		})
		require(t, in.notRestartedSince(t, before, "cache-0-0", "cache-0-1"))
	})
	step(t, "do not bring old data back after a scale-in", func(t *testing.T) {
		in.promote(t, "cache-0-2")
		in.underLedger(t, keepsAcknowledged, func() { scaleReplicas(t, in, 1) })
		in.ns.awaitAbsent(t, claims, claimOf("cache-0-2"))

		later := dataset{in: in, prefix: "later:", count: 100}.write(t)
		scaleReplicas(t, in, 2)
		in.promote(t, "cache-0-2")
		later.verify(t)
		seeded.verify(t)
	})
	step(t, "a failed save shows in the status", func(t *testing.T) {
		// A directory in its place keeps the server from renaming its snapshot.
		primary := in.primary(t, 0)
		must(in.shell(primary, "rm -f /data/dump.rdb && mkdir /data/dump.rdb"))(t)
		require(t, in.answers(t, admin, primary, "BGSAVE SCHEDULE", "Background saving"))
		in.awaitStatus(t, "to report the failure", func(status v1alpha1.ValkeyStatus) error {
			return matches("the message", status.Message, "(?i)sav(e|ing)|snapshot")
		})
		must(in.shell(primary, "rmdir /data/dump.rdb"))(t)
		require(t, in.answers(t, admin, primary, "BGSAVE SCHEDULE", "Background sav"))
		in.awaitWhole(t)
	})
	step(t, "go with the instance unless retained", func(t *testing.T) {
		in.change(t, "storage: {retain: false}")
		deleteInstance(t, in)
		eventually(t, "the claims to go", func() error { return equal("their number", len(in.ns.list(t, claims)), 0) })
	})
}

// No replica covers for this member, so whatever it has at a restart is all there is.
func TestOnlyMemberOnAVolume(t *testing.T) {
	t.Parallel()
	in := newInstance(t, onePod, withStorage, memorySpec("256Mi"))
	seeded := dataset{in: in, prefix: "big:", count: 3000, size: 4000}.write(t)

	step(t, "keeps its writes when AOF goes off with a restart", func(t *testing.T) {
		in.underLedger(t, keepsAcknowledged, func() { in.change(t, "config: {appendonly: no, databases: 4}") })
	})
	step(t, "is not downgraded", func(t *testing.T) {
		before := in.incarnations(t)
		in.edit(t, versionSpec(oldestVersion))
		in.awaitStalled(t, v1alpha1.ReasonDowngrade, "")
		in.change(t, "image: null")
		require(t, in.notRestartedSince(t, before))
	})
	step(t, "is not cut below its data while stopped", func(t *testing.T) {
		in.edit(t, "stopped: true")
		in.awaitPhase(t, v1alpha1.PhaseStopped)
		in.edit(t, "{stopped: false, config: {maxmemory: 5mb}}")
		in.awaitStalled(t, v1alpha1.ReasonDataDoesNotFit, `1\d MiB of data`)
		in.change(t, "config: {maxmemory: null}")
	})
	seeded.verify(t)
}

func TestClassThatCannotGrow(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	createFixedStorageClass(t, ns.name)
	in := ns.createInstance(t, "cache", withStorage, "storage: {storageClassName: "+ns.name+"}")
	seeded, admin := in.seed(t), in.admin(t)

	in.edit(t, "storage: {size: 2Gi}", "config: {hz: 20}")
	in.awaitStalled(t, v1alpha1.ReasonVolumeResize, "")
	eventually(t, "the rest of the edit", func() error { return in.hasOption(t, admin, "hz", "20") })

	step(t, "until the volumes are replaced", func(t *testing.T) {
		replace := func(pod string) {
			must(ns.kubectl("delete", "pvc", claimOf(pod), "--wait=false"))(t)
			in.deletePods(t, gracefully, pod)
			eventually(t, pod+" to rejoin", func() error { return in.answers(t, admin, pod, "ROLE", asReplica) })
		}
		primary, replica := in.primary(t, 0), in.replica(t, 0)
		must(ns.kubectl("delete", "statefulset", "cache-0", "--cascade=orphan"))(t)
		replace(replica)
		in.awaitStatus(t, "to have both members", func(status v1alpha1.ValkeyStatus) error { return equal("those ready", status.ReadyMembers, 2) })
		must(ns.kubectl("annotate", "pod", replica, v1alpha1.AnnotationPromote+"=true"))(t)
		eventually(t, primary+" to follow", func() error { return in.answers(t, admin, primary, "ROLE", asReplica) })
		replace(primary)
		in.awaitWhole(t)
		in.awaitCapacity(t, "2Gi")
		seeded.verify(t)
	})
}

func TestDataOutlivesPods(t *testing.T) {
	t.Parallel()
	forArchs(t, sampled(v1alpha1.ArchFailover), func(t *testing.T, arch v1alpha1.Arch) {
		in := newInstance(t, archSpec(arch), withStorage)
		seeded, app, leaver := in.seed(t), in.createUser(t, "app"), in.createUser(t, "leaver")
		who, revoked := app.awaitReady(t), leaver.awaitReady(t)

		step(t, "stopped and started", func(t *testing.T) {
			in.underLedger(t, keepsAcknowledged, func() {
				in.edit(t, "stopped: true")
				in.awaitPhase(t, v1alpha1.PhaseStopped)
				require(t, equal("the number of pods", len(in.pods(t)), 0))
				leaver.remove(t)
				in.change(t, "stopped: false")
			})
			seeded.verify(t)
			require(t, errors.Join(in.allAnswer(t, who, "PING", pong), in.allAnswer(t, revoked, "PING", wrongPassword)))
		})
		step(t, "deleted and created again", func(t *testing.T) {
			deleteInstance(t, in)
			in.ns.createInstance(t, in.name, archSpec(arch), withStorage).awaitWhole(t)
			seeded.verify(t)
			require(t, in.allAnswer(t, app.awaitReady(t), "PING", pong))
		})
	})
}

// cutReplication leaves two servers with no version of TLS in common, by an option that no agent puts back.
func (in *instance) cutReplication(t testing.TB, admin login, primary, replica string) {
	t.Helper()
	require(t, errors.Join(
		in.answers(t, admin, replica, "CONFIG SET tls-protocols TLSv1.2", okay),
		in.answers(t, admin, primary, "CONFIG SET tls-protocols TLSv1.3", okay),
		in.answers(t, admin, primary, "CLIENT KILL TYPE replica", "^1$")))
}

func TestReplicaThatFellBehindDoesNotReplaceADeletedPrimary(t *testing.T) {
	t.Parallel()
	forArchs(t, sampled(v1alpha1.ArchFailover), func(t *testing.T, arch v1alpha1.Arch) {
		in := newInstance(t, archSpec(arch), withStorage, withTLS)
		admin := in.admin(t)
		in.awaitWhole(t)
		primary, replica := in.primary(t, 0), in.replica(t, 0)
		in.cutReplication(t, admin, primary, replica)
		// The key is in the first shard of a cluster.
		require(t, in.answers(t, admin, primary, "SET b unreplicated", okay))
		in.awaitUnready(t, "syncing")
		option, barred := "replica-priority", " 0$"
		if arch == v1alpha1.ArchCluster {
			option, barred = "cluster-replica-no-failover", " yes$"
		}
		eventually(t, "the replica to notice", func() error { return in.answers(t, admin, replica, "CONFIG GET "+option, barred) })

		in.deletePods(t, gracefully, primary)
		eventually(t, primary+" to serve the key again", func() error { return in.answers(t, admin, primary, "GET b", "^unreplicated$") })
		in.crash(t, signalServer("KILL"), replica)
		in.awaitWhole(t)
		require(t, in.answers(t, admin, in.primary(t, 0), "GET b", "^unreplicated$"))
	})
}
