//go:build sweep

package e2e

import (
	"errors"
	"regexp"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestLoadLoadingReplicaIsNotInSync(t *testing.T) {
	t.Parallel()
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		// For its first failure timeout, a primary has no earlier offset to hold a replica to.
		in := fw.NewInstance(t, fw.ArchSpec(arch), fw.WithStorage, "failureTimeout: 40s",
			"config: {appendfsync: always, repl-backlog-size: 16kb, key-load-delay: 1000, loading-process-events-interval-bytes: 1024}")
		in.AwaitWhole(t)
		primary, replica := in.Primary(t, 0), in.Replica(t, 0)
		tag := in.KeyTag(t, primary)
		admin := in.Admin(t)
		in.Freeze(t, replica)
		fw.Require(t, in.Answers(t, admin, primary, "CLIENT KILL TYPE replica", "^1$"))
		fw.Require(t, in.NS.Client(t).Order(wire.PathSeed, fw.Dataset{Instance: in, Prefix: tag + "old:", Count: 10_000}.Keys(t)))
		in.Thaw(t, replica)
		fw.Eventually(t, "the replica to load", func() error {
			return in.Answers(t, in.DefaultLogin(t), primary, "INFO replication", "state=online,offset=0,")
		})
		late := fw.Dataset{Instance: in, Prefix: tag + "late:", Count: 600}
		fw.Require(t, in.NS.Client(t).Order(wire.PathSeed, late.Keys(t)))
		time.Sleep(time.Second)
		in.Crash(t, fw.SignalServer("KILL"), primary)
		in.AwaitWhole(t)
		late.Verify(t)
	})
}

func TestLoadDualChannelReplication(t *testing.T) {
	t.Parallel()
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := fw.NewInstance(t, fw.ArchSpec(arch), "config: {dual-channel-replication-enabled: true}")
		seeded := in.Seed(t)
		fw.FailPrimary(t, in, fw.PodDeleted)
		seeded.Verify(t)
	})
}

func TestLoadReplicaWithDataStaysOffTheDisk(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, "resources: {limits: {memory: 256Mi, ephemeral-storage: 60Mi}}")
	primary, replica := in.Primary(t, 0), in.Replica(t, 0)
	seeded := in.WriteBulk(t, "key:", 110)
	in.AwaitWhole(t)
	before, syncs := in.Incarnations(t), in.InfoNumber(t, primary, "sync_full")
	in.Freeze(t, replica)
	in.WriteBulk(t, "key:", 110) // That overflows what the primary keeps for it.
	in.Thaw(t, replica)
	fw.Eventually(t, "a full sync", func() error { return fw.Equal("their number", in.InfoNumber(t, primary, "sync_full"), syncs+1) })
	in.AwaitWhole(t)
	log := fw.Must(fw.Kubectl("logs", "--namespace", in.NS.Name, replica, "--container", fw.ServerContainer))(t)
	fw.Require(t, errors.Join(in.NotRestartedSince(t, before), fw.Matches("the log", log, `(?s)to parser.*to parser`)))
	seeded.ExpectIn(t, in)
}

func TestLoadSlowSaveIsGivenItsTime(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, fw.OnePod, fw.WithStorage, fw.MemorySpec("64Mi"), "config: {appendonly: no, save: '', rdb-key-save-delay: 20000}")
	seeded := in.Seed(t) // It takes 40 seconds to save.
	in.Change(t, fw.RestartSpec())
	seeded.Verify(t)
}

func TestLoadFilesShrinkBeforeTheLimit(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, fw.WithStorage, fw.MemorySpec("512Mi"), "config: {auto-aof-rewrite-percentage: 0}")
	in.WriteBulk(t, "gone:", 200)
	fw.Require(t, in.Answers(t, in.DefaultLogin(t), in.Primary(t, 0), "FLUSHALL", fw.OK))
	seeded := in.Seed(t)
	in.Change(t, fw.MemorySpec("128Mi"))
	checkMemory(t, in, "128Mi")
	in.Crash(t, fw.SignalServer("KILL"), in.MemberNames(t)...)
	in.AwaitWhole(t)
	seeded.Verify(t)
}

func TestLoadLimitLoweredByAnother(t *testing.T) {
	t.Parallel()
	const pod = "cache-0-0"
	in := fw.NewInstance(t, fw.OnePod, fw.WithStorage, fw.MemorySpec("512Mi"), "config: {auto-aof-rewrite-percentage: 0}")
	in.WriteBulk(t, "gone:", 250)
	fw.Require(t, in.Answers(t, in.DefaultLogin(t), pod, "FLUSHALL", fw.OK))
	seeded := in.WriteBulk(t, "key:", 130)
	resize := `{"spec": {"containers": [{"name": "valkey", "resources": {"limits": {"memory": "192Mi"}}}]}}`
	fw.Must(fw.Kube.CoreV1().Pods(in.NS.Name).Patch(ctx, pod, types.StrategicMergePatchType, []byte(resize), metav1.PatchOptions{}, "resize"))(t)
	in.NS.AwaitEvent(t, v1alpha1.EventMemoryLimitLowered, pod+" to 192 MiB")
	in.Change(t, fw.RestartSpec())
	seeded.ExpectIn(t, in)
}

func TestLoadOOMKillIsNamed(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, fw.OnePod, fw.WithStorage, fw.MemorySpec("256Mi"), "config: {auto-aof-rewrite-percentage: 0}")
	in.WriteBulk(t, "gone:", 120)
	fw.Require(t, in.Answers(t, in.DefaultLogin(t), "cache-0-0", "FLUSHALL", fw.OK))
	seeded := in.Seed(t)
	// A stopped instance has no server to rewrite its files.
	in.Edit(t, "stopped: true")
	in.AwaitPhase(t, v1alpha1.PhaseStopped)
	in.Edit(t, "stopped: false", fw.MemorySpec("64Mi"))
	in.AwaitUnready(t, "OOMKilled.*raise")
	in.Change(t, fw.MemorySpec("256Mi"))
	seeded.Verify(t)
}

func TestLoadPrimaryThatCannotSave(t *testing.T) {
	t.Parallel()
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := fw.NewInstance(t, fw.ArchSpec(arch), fw.WithStorage, "config: {save: '3600 1'}")
		seeded, admin, primary := in.Seed(t), in.Admin(t), in.Primary(t, 0)
		fw.Step(t, "stays available when only a rewrite fails", func(t *testing.T) {
			fw.Must(in.Shell(primary, "chmod a-w /data/appendonlydir"))(t)
			fw.Require(t, in.Answers(t, admin, primary, "BGREWRITEAOF", "ERR"))
			in.AwaitStalled(t, v1alpha1.ReasonMemberFailed, "rewrite")
			fw.Require(t, errors.Join(
				fw.Equal("Available", fw.Condition(in.Get(t).Status.Conditions, v1alpha1.ConditionAvailable).Status, metav1.ConditionTrue),
				fw.Equal("the primary", in.Primary(t, 0), primary)))
			fw.Must(in.Shell(primary, "chmod u+w /data/appendonlydir"))(t)
			fw.Require(t, in.Answers(t, admin, primary, "BGREWRITEAOF", "started"))
		})
		fw.Step(t, "hands over when it refuses writes", func(t *testing.T) {
			writer := in.StartLedger(t, fw.KeepsAcknowledged)
			fw.Must(in.Shell(primary, "mkdir /data/dump.rdb"))(t)
			fw.Require(t, in.Answers(t, admin, primary, "BGSAVE", "started"))
			in.AwaitSuccessor(t, primary)
			in.NS.AwaitEvent(t, v1alpha1.EventHandover, primary+" cannot write to its disk")
			writer.Verify(t)
		})
		seeded.Verify(t)
	})
}

func TestLoadMissingModuleIsNoDamage(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	provideModule(t, ns)
	in := ns.CreateInstance(t, "cache", fw.OnePod, fw.WithStorage, withModule, "config: {appendonly: no, log-format: json}")
	in.AwaitWhole(t)
	fw.Require(t, in.Answers(t, in.DefaultLogin(t), "cache-0-0", "hello.keep greeting", "^1$"))
	in.Edit(t, "modules: null")
	in.AwaitStalled(t, v1alpha1.ReasonMemberFailed, "hellotype.*spec.modules")
	in.Change(t, withModule)
	fw.Require(t, in.Answers(t, in.DefaultLogin(t), "cache-0-0", "TYPE greeting", "hellotype"))
}

func TestLoadBackupFromThePrimaryRestartsNoSentinel(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	in := ns.CreateInstance(t, "cache", "arch: failover", "config: {rdb-key-save-delay: 3000}", ns.NewBucket(t).BackupSpec())
	in.Seed(t)
	primary, replica := in.Primary(t, 0), in.Replica(t, 0)
	starts := func() (count int) {
		for _, pod := range fw.SentinelPods(in.Get(t)) {
			count += len(sentinelStart.FindAllString(fw.Must(fw.Kubectl("logs", "--namespace", ns.Name, pod))(t), -1))
		}
		return count
	}
	// Restarts that cure a link are spaced out, so those of the start must be well over.
	time.Sleep(3 * fw.FailureTimeout)
	before, syncs := starts(), in.InfoNumber(t, primary, "sync_full")
	in.Freeze(t, replica)
	in.AwaitUnready(t, "does not answer")
	in.CreateBackup(t, "first").AwaitCompleted(t)
	in.Thaw(t, replica)
	in.AwaitWhole(t)
	fw.Require(t, errors.Join(fw.Equal("the syncs of the primary", in.InfoNumber(t, primary, "sync_full"), syncs+1), fw.Equal("the Sentinels' starts", starts(), before)))
	if before == 0 {
		t.Fatal("no log has", sentinelStart)
	}
}

var sentinelStart = regexp.MustCompile(`Sentinel ID is`)

func TestLoadRewriteOnAReplicaFinishes(t *testing.T) {
	in := fw.NewInstance(t, fw.WithStorage, fw.MemorySpec("256Mi"), "config: {rdb-key-save-delay: 30, auto-aof-rewrite-percentage: 0}")
	seeded := in.WriteBulk(t, "key:", 130)
	in.AwaitWhole(t)
	before := in.Incarnations(t)
	primary := in.Primary(t, 0)
	stop := in.NS.Client(t).StartLoad(t, wire.Load{Clients: 2, Keys: seeded.KeysIn(t, in)})
	in.DeletePods(t, fw.Gracefully, in.Replica(t, 0))
	in.AwaitWhole(t)
	stop()
	fw.Require(t, errors.Join(in.NotRestartedSince(t, before, primary), fw.Equal("the restarts of the replica", in.Incarnations(t)[in.Replica(t, 0)].Restarts, 0)))
	seeded.ExpectIn(t, in)
}
