//go:build sweep

package e2e

import (
	"errors"
	"regexp"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestLoadLoadingReplicaIsNotInSync(t *testing.T) {
	t.Parallel()
	forEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		// For its first failure timeout, a primary has no earlier offset to hold a replica to.
		in := newInstance(t, archSpec(arch), withStorage, "failureTimeout: 40s",
			"config: {appendfsync: always, repl-backlog-size: 16kb, key-load-delay: 1000, loading-process-events-interval-bytes: 1024}")
		in.awaitWhole(t)
		primary, replica := in.primary(t, 0), in.replica(t, 0)
		tag := in.keyTag(t, primary)
		admin := in.admin(t)
		in.freeze(t, replica)
		require(t, in.answers(t, admin, primary, "CLIENT KILL TYPE replica", "^1$"))
		require(t, in.ns.client(t).order(wire.PathSeed, dataset{in: in, prefix: tag + "old:", count: 10_000}.keys(t)))
		in.thaw(t, replica)
		eventually(t, "the replica to load", func() error {
			return in.answers(t, in.defaultLogin(t), primary, "INFO replication", "state=online,offset=0,")
		})
		late := dataset{in: in, prefix: tag + "late:", count: 600}
		require(t, in.ns.client(t).order(wire.PathSeed, late.keys(t)))
		time.Sleep(time.Second)
		in.crash(t, signalServer("KILL"), primary)
		in.awaitWhole(t)
		late.verify(t)
	})
}

func TestLoadDualChannelReplication(t *testing.T) {
	t.Parallel()
	forEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := newInstance(t, archSpec(arch), "config: {dual-channel-replication-enabled: true}")
		seeded := in.seed(t)
		failPrimary(t, in, podDeleted)
		seeded.verify(t)
	})
}

func TestLoadReplicaWithDataStaysOffTheDisk(t *testing.T) {
	t.Parallel()
	in := newInstance(t, "resources: {limits: {memory: 256Mi, ephemeral-storage: 60Mi}}")
	primary, replica := in.primary(t, 0), in.replica(t, 0)
	seeded := in.writeBulk(t, "key:", 110)
	in.awaitWhole(t)
	before, syncs := in.incarnations(t), in.infoNumber(t, primary, "sync_full")
	in.freeze(t, replica)
	in.writeBulk(t, "key:", 110) // That overflows what the primary keeps for it.
	in.thaw(t, replica)
	eventually(t, "a full sync", func() error { return equal("their number", in.infoNumber(t, primary, "sync_full"), syncs+1) })
	in.awaitWhole(t)
	log := must(kubectl("logs", "--namespace", in.ns.name, replica, "--container", serverContainer))(t)
	require(t, errors.Join(in.notRestartedSince(t, before), matches("the log", log, `(?s)to parser.*to parser`)))
	seeded.expectIn(t, in)
}

func TestLoadSlowSaveIsGivenItsTime(t *testing.T) {
	t.Parallel()
	in := newInstance(t, onePod, withStorage, memorySpec("64Mi"), "config: {appendonly: no, save: '', rdb-key-save-delay: 20000}")
	seeded := in.seed(t) // It takes 40 seconds to save.
	in.change(t, restartSpec())
	seeded.verify(t)
}

func TestLoadFilesShrinkBeforeTheLimit(t *testing.T) {
	t.Parallel()
	in := newInstance(t, withStorage, memorySpec("512Mi"), "config: {auto-aof-rewrite-percentage: 0}")
	in.writeBulk(t, "gone:", 200)
	require(t, in.answers(t, in.defaultLogin(t), in.primary(t, 0), "FLUSHALL", okay))
	seeded := in.seed(t)
	in.change(t, memorySpec("128Mi"))
	checkMemory(t, in, "128Mi")
	in.crash(t, signalServer("KILL"), in.memberNames(t)...)
	in.awaitWhole(t)
	seeded.verify(t)
}

func TestLoadLimitLoweredByAnother(t *testing.T) {
	t.Parallel()
	const pod = "cache-0-0"
	in := newInstance(t, onePod, withStorage, memorySpec("512Mi"), "config: {auto-aof-rewrite-percentage: 0}")
	in.writeBulk(t, "gone:", 250)
	require(t, in.answers(t, in.defaultLogin(t), pod, "FLUSHALL", okay))
	seeded := in.writeBulk(t, "key:", 130)
	resize := `{"spec": {"containers": [{"name": "valkey", "resources": {"limits": {"memory": "192Mi"}}}]}}`
	must(kube.CoreV1().Pods(in.ns.name).Patch(ctx, pod, types.StrategicMergePatchType, []byte(resize), metav1.PatchOptions{}, "resize"))(t)
	in.ns.awaitEvent(t, v1alpha1.EventMemoryLimitLowered, pod+" to 192 MiB")
	in.change(t, restartSpec())
	seeded.expectIn(t, in)
}

func TestLoadOOMKillIsNamed(t *testing.T) {
	t.Parallel()
	in := newInstance(t, onePod, withStorage, memorySpec("256Mi"), "config: {auto-aof-rewrite-percentage: 0}")
	in.writeBulk(t, "gone:", 120)
	require(t, in.answers(t, in.defaultLogin(t), "cache-0-0", "FLUSHALL", okay))
	seeded := in.seed(t)
	// A stopped instance has no server to rewrite its files.
	in.edit(t, "stopped: true")
	in.awaitPhase(t, v1alpha1.PhaseStopped)
	in.edit(t, "stopped: false", memorySpec("64Mi"))
	in.awaitUnready(t, "OOMKilled.*raise")
	in.change(t, memorySpec("256Mi"))
	seeded.verify(t)
}

func TestLoadPrimaryThatCannotSave(t *testing.T) {
	t.Parallel()
	forEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := newInstance(t, archSpec(arch), withStorage, "config: {save: '3600 1'}")
		seeded, admin, primary := in.seed(t), in.admin(t), in.primary(t, 0)
		step(t, "stays available when only a rewrite fails", func(t *testing.T) {
			must(in.shell(primary, "chmod a-w /data/appendonlydir"))(t)
			require(t, in.answers(t, admin, primary, "BGREWRITEAOF", "ERR"))
			in.awaitStalled(t, v1alpha1.ReasonMemberFailed, "rewrite")
			require(t, errors.Join(
				equal("Available", condition(in.get(t).Status.Conditions, v1alpha1.ConditionAvailable).Status, metav1.ConditionTrue),
				equal("the primary", in.primary(t, 0), primary)))
			must(in.shell(primary, "chmod u+w /data/appendonlydir"))(t)
			require(t, in.answers(t, admin, primary, "BGREWRITEAOF", "started"))
		})
		step(t, "hands over when it refuses writes", func(t *testing.T) {
			writer := in.startLedger(t, keepsAcknowledged)
			must(in.shell(primary, "mkdir /data/dump.rdb"))(t)
			require(t, in.answers(t, admin, primary, "BGSAVE", "started"))
			in.awaitSuccessor(t, primary)
			in.ns.awaitEvent(t, v1alpha1.EventHandover, primary+" cannot write to its disk")
			writer.verify(t)
		})
		seeded.verify(t)
	})
}

func TestLoadMissingModuleIsNoDamage(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.provideModule(t)
	in := ns.createInstance(t, "cache", onePod, withStorage, withModule, "config: {appendonly: no, log-format: json}")
	in.awaitWhole(t)
	require(t, in.answers(t, in.defaultLogin(t), "cache-0-0", "hello.keep greeting", "^1$"))
	in.edit(t, "modules: null")
	in.awaitStalled(t, v1alpha1.ReasonMemberFailed, "hellotype.*spec.modules")
	in.change(t, withModule)
	require(t, in.answers(t, in.defaultLogin(t), "cache-0-0", "TYPE greeting", "hellotype"))
}

func TestLoadBackupFromThePrimaryRestartsNoSentinel(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	in := ns.createInstance(t, "cache", "arch: failover", "config: {rdb-key-save-delay: 3000}", ns.newBucket(t).backupSpec())
	in.seed(t)
	primary, replica := in.primary(t, 0), in.replica(t, 0)
	starts := func() (count int) {
		for _, pod := range sentinelPods(in.get(t)) {
			count += len(sentinelStart.FindAllString(must(kubectl("logs", "--namespace", ns.name, pod))(t), -1))
		}
		return count
	}
	// Restarts that cure a link are spaced out, so those of the start must be well over.
	time.Sleep(3 * failureTimeout)
	before, syncs := starts(), in.infoNumber(t, primary, "sync_full")
	in.freeze(t, replica)
	in.awaitUnready(t, "does not answer")
	in.createBackup(t, "first").awaitCompleted(t)
	in.thaw(t, replica)
	in.awaitWhole(t)
	require(t, errors.Join(equal("the syncs of the primary", in.infoNumber(t, primary, "sync_full"), syncs+1), equal("the Sentinels' starts", starts(), before)))
	if before == 0 {
		t.Fatal("no log has", sentinelStart)
	}
}

var sentinelStart = regexp.MustCompile(`Sentinel ID is`)

func TestLoadRewriteOnAReplicaFinishes(t *testing.T) {
	in := newInstance(t, withStorage, memorySpec("256Mi"), "config: {rdb-key-save-delay: 30, auto-aof-rewrite-percentage: 0}")
	seeded := in.writeBulk(t, "key:", 130)
	in.awaitWhole(t)
	before := in.incarnations(t)
	primary := in.primary(t, 0)
	stop := in.ns.client(t).startLoad(t, wire.Load{Clients: 2, Keys: seeded.keysIn(t, in)})
	in.deletePods(t, gracefully, in.replica(t, 0))
	in.awaitWhole(t)
	stop()
	require(t, errors.Join(in.notRestartedSince(t, before, primary), equal("the restarts of the replica", in.incarnations(t)[in.replica(t, 0)].restarts, 0)))
	seeded.expectIn(t, in)
}
