//go:build sweep

package e2e

import (
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// The tests of this file are about a fault that comes while a data file is being written or loaded.

func TestOverlapShutdownBeforeTheAOFIsRewritten(t *testing.T) {
	t.Parallel()
	const pod = "cache-0-0"
	in := fw.NewInstance(t, fw.OnePod, fw.WithStorage)
	seeded, who := in.Seed(t), in.DefaultLogin(t)
	awaitPersistence := func(what, pattern string) {
		fw.Eventually(t, what, func() error { return in.Answers(t, who, pod, "INFO persistence", pattern) })
	}

	// The snapshot that would take the place of the append-only file needs minutes, and the rewrite waits for it.
	in.Edit(t, "config: {appendonly: no, rdb-key-save-delay: 200000}")
	awaitPersistence("a snapshot to begin", "(?s)rdb_bgsave_in_progress:1.*aof_enabled:0")
	fw.Require(t, in.Writes(t, pod, "unlogged"))
	in.Edit(t, "config: {appendonly: yes, rdb-key-save-delay: 0}")
	awaitPersistence("a rewrite to be due", "(?s)aof_enabled:1.*aof_rewrite_scheduled:1")

	in.DeletePods(t, fw.Gracefully, pod)
	in.ExpectKept(t, "unlogged")
	seeded.Verify(t)
}

// Until it has loaded its first snapshot a replica has no term, and so seems to hold no copy.
func TestOverlapPrimaryIsLostWhileItsFirstReplicaLoads(t *testing.T) {
	t.Parallel()
	const primary = "cache-0-0"
	in := fw.NewInstance(t, fw.OnePod, fw.WithStorage, "config: {key-load-delay: 10000, loading-process-events-interval-bytes: 1024}")
	seeded, who := in.Seed(t), in.DefaultLogin(t) // It takes 20 seconds to load.

	in.Edit(t, "replicasPerShard: 1")
	fw.Eventually(t, "the replica to load", func() error { return in.Answers(t, who, primary, "INFO replication", "state=online,offset=0,") })
	fw.VolumeWiped.Inject(t, in, primary)
	lost := in.NS.AwaitEvent(t, v1alpha1.EventDataLost, "every copy was lost")
	in.Edit(t, "config: {key-load-delay: 0}")
	in.AwaitWhole(t)
	seeded.Verify(t)
	fw.Require(t, fw.Matches("the Event", lost.Message, "but the snapshot of its first sync"))
}

// The damaged file has no offset. That is no reason to rank the two snapshots, which have one, by their time.
func TestOverlapSnapshotsRankByOffsetBesideADamagedAOF(t *testing.T) {
	fw.StopOperator(t)
	ns := fw.NewNamespace(t)
	operator := ns.RunOperator(t, fw.Workers[0])
	in := ns.CreateInstance(t, "cache", fw.WithStorage, "replicasPerShard: 2", "failureTimeout: 20s")
	in.Seed(t)
	admin := in.Admin(t)
	primary, replicas := in.Shard(t, 0)
	ahead, behind := replicas[0], replicas[1]

	operator.Stop()
	in.Freeze(t, behind)
	fw.Require(t, in.Answers(t, admin, primary, "CLIENT KILL TYPE replica", "^2$")) // Otherwise the write would wait in its socket.
	in.AwaitWrite(t, primary, "later")
	fw.Eventually(t, "the write to be replicated", func() error { return in.Answers(t, admin, ahead, "GET later", "^kept$") })
	fw.AOFDamaged.Inject(t, in, primary)
	in.Thaw(t, behind)
	in.DeletePods(t, fw.Gracefully, ahead)
	in.DeletePods(t, fw.Gracefully, behind)

	ns.RunOperator(t, fw.Workers[0])
	in.ExpectKept(t, "later")
}
