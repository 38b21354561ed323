//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// The tests of this file are about a fault that comes during a change of primary or of authority.

// barPromotion keeps accounts from promoting the replica. Its agent puts them back every two seconds, though not during a
// handover. So this returns just after it has done so once.
func barPromotion(t *testing.T, p fw.Pair, admin fw.Login, accounts ...string) {
	t.Helper()
	bar := func(account string) {
		fw.Require(t, p.AnswersInside(admin, p.B, "ACL SETUSER "+account+" -multi -exec -replicaof -slaveof -failover", fw.OK))
	}
	bar(accounts[0])
	fw.Eventually(t, "the account to be put back", func() error { return p.AnswersInside(admin, p.B, "ACL DRYRUN "+accounts[0]+" REPLICAOF NO ONE", fw.OK) })
	for _, account := range accounts {
		bar(account)
	}
}

// A pause holds up the Sentinels' pings, for longer than a short failure timeout.
func TestOverlapSentinelsWaitOutAFailedHandover(t *testing.T) {
	ns := fw.NewQuietNamespace(t)
	p := ns.CreatePairs(t, []v1alpha1.Arch{v1alpha1.ArchFailover}, "failureTimeout: 2s")[0]
	admin := p.Admin(t)
	timesDown := func() (count int) {
		for _, name := range fw.SentinelPods(p.Get(t)) {
			log := fw.Must(fw.Kube.CoreV1().Pods(ns.Name).GetLogs(name, &corev1.PodLogOptions{}).DoRaw(ctx))(t)
			fw.Require(t, fw.Matches("the log of "+name, string(log), `\+monitor master`))
			count += strings.Count(string(log), "+sdown master")
		}
		return count
	}
	before := timesDown()

	barPromotion(t, p, admin, protocol.AgentAccount, protocol.SentinelAccount)
	ns.Annotate(t, fw.Pods, p.B, v1alpha1.AnnotationPromote, "true")
	fw.Eventually(t, "the primary to pause", func() error {
		return p.Answers(t, admin, p.A, "INFO clients", "paused_actions:write")
	})
	fw.Require(t, ns.Patch(t, fw.Pods, p.B, fmt.Sprintf("metadata: {annotations: {%s: null}}", v1alpha1.AnnotationPromote)))
	fw.Consistently(t, 3*time.Second, "the pause to go on", func() error { return p.Answers(t, admin, p.A, "ROLE", fw.AsPrimary) })
	p.AwaitWrite(t, p.A, "after")
	fw.Require(t, fw.Equal("the number of times that a Sentinel took the primary for dead", timesDown()-before, 0))
	p.ExpectKept(t, "after")
}

func TestOverlapOperatorWaitsOutTheLeaseOfRemovedSentinels(t *testing.T) {
	const timeout = 20 * time.Second
	ns := fw.NewQuietNamespace(t)
	p := fw.Pair{Instance: ns.CreateInstance(t, "cache", "arch: failover", "failureTimeout: "+timeout.String(), fw.MembersApart(),
		fw.SentinelsOn(fw.Workers[1]))}.Aimed(t)
	direct := p.StartRivals(t, ns.ClientOn(t, fw.Workers[1]))

	fw.PartitionWith(t, fw.Workers[1], "--from", fw.Workers[2])
	fw.Consistently(t, timeout, "the Sentinels to grant the lease", func() error { return p.Writes(t, p.A, "leased") })
	p.Edit(t, "{arch: replica, sentinel: null}")
	ns.AwaitAbsent(t, fw.StatefulSets, "cache-sentinel")
	heal := fw.PartitionWith(t, fw.Workers[1], "--from", fw.Workers[0], fw.Workers[2])
	direct.Successor.AwaitWrites(t)
	heal()
	p.AwaitWhole(t)
	fw.Require(t, direct.TookTurns(t))
}

// New Sentinels beside the old primary would take it for the only one, and grant it a lease.
func TestOverlapNewSentinelsWaitForAnOldPrimaryToStepDown(t *testing.T) {
	ns := fw.NewQuietNamespace(t)
	p := ns.CreatePairs(t, []v1alpha1.Arch{v1alpha1.ArchReplica})[0]
	direct := p.StartRivals(t, ns.ClientOn(t, fw.Workers[1]))

	heal := fw.PartitionWith(t, fw.Workers[1], "--from", fw.Workers[2])
	rejoinOperator := fw.PartitionWith(t, fw.Workers[0], "--from", fw.Workers[1])
	direct.Successor.AwaitWrites(t)
	rejoinOperator()
	p.Edit(t, "arch: failover", fw.SentinelsOn(fw.Workers[1]))
	before := direct.Incumbent.Progress(t).Acknowledged
	fw.Consistently(t, 5*fw.FailureTimeout, "the old primary to take no write", func() error {
		return fw.Equal("the number that it has acknowledged since", direct.Incumbent.Progress(t).Acknowledged-before, 0)
	})
	heal()
	p.AwaitWhole(t)
	fw.Require(t, direct.TookTurns(t))
	expectNoLoss(t, direct.Successor, p.Instance)
}

// It would be a voter that the others have not heard of.
func TestOverlapClusterReplicaThatIsPartedFromTheVotersDoesNotTakeOver(t *testing.T) {
	ns := fw.NewQuietNamespace(t)
	p := ns.CreateClusterPair(t, fw.WithStorage)
	beside, replica := ns.ClientOn(t, fw.Workers[2]), fw.Must(p.Direct(p.Admin(t), p.B, fw.ServerPort))(t)
	p.AwaitWrite(t, p.A, fw.InFirstShard)

	heal := fw.PartitionWith(t, fw.Workers[2], "--from", fw.Workers[0])
	fw.Eventually(t, "the replica to miss the voters", func() error { return beside.Answers(replica, "CLUSTER INFO", "cluster_state:fail") })
	p.Crash(t, fw.KillContainer, p.A)
	fw.Consistently(t, 4*fw.FailureTimeout, "the replica to wait", func() error { return beside.Answers(replica, "INFO replication", "role:slave") })
	heal()
	p.ExpectKept(t, fw.InFirstShard)
}

// It takes writes for as long as it looks for a successor, and its volume must say who lacks them.
func TestOverlapStoppingPrimaryNotesWhoIsBehind(t *testing.T) {
	p := fw.NewQuietNamespace(t).CreatePairs(t, []v1alpha1.Arch{v1alpha1.ArchFailover}, fw.WithStorage)[0]
	admin, writer := p.Admin(t), p.StartLedger(t, fw.KeepsAcknowledged)

	// A paused replica keeps its link, and applies nothing.
	fw.Require(t, p.Answers(t, admin, p.B, "CLIENT PAUSE 25000 WRITE", fw.OK))
	writer.AwaitWrites(t)
	p.DeletePods(t, fw.Gracefully, p.A)
	p.AwaitWhole(t)
	writer.Verify(t)
}

// Thawed, it would be elected before any command could bar it.
func TestOverlapClusterReplicaThatWasFrozenIsNotPromoted(t *testing.T) {
	p := fw.NewQuietNamespace(t).CreateClusterPair(t, fw.WithStorage, "config: {appendfsync: always}")
	admin := p.Admin(t)

	p.Freeze(t, p.B)
	fw.Require(t, p.Answers(t, admin, p.A, "CLIENT KILL TYPE replica", "^1$")) // Otherwise the write would wait in its socket.
	p.AwaitWrite(t, p.A, fw.InFirstShard)
	fw.Consistently(t, 3*fw.FailureTimeout, "the primary to go on alone", func() error { return p.Answers(t, admin, p.A, "ROLE", fw.AsPrimary) })
	powerOn := fw.PowerOff(t, fw.Workers[1])
	fw.Eventually(t, "the agent to kill the replica", func() error {
		return fw.Equal("its restarts", fw.Must(p.Pod(p.B))(t).Status.ContainerStatuses[0].RestartCount, 1)
	})
	p.AwaitStalled(t, v1alpha1.ReasonWaitingForCopy, p.A)
	fw.Consistently(t, 3*fw.FailureTimeout, "the replica to wait", func() error { return p.RefusesWrites(t, p.B) })
	powerOn()
	p.ExpectKept(t, fw.InFirstShard)
}

// A shutdown would save the stale copy again, which makes its file the later one.
func TestOverlapFirstSnapshotSavedAgainLosesToALaterOne(t *testing.T) {
	p := createPairOnFirstSnapshots(t)
	admin := p.Admin(t)

	powerOnB := powerOffNodeOf(t, p, p.B)
	fw.Require(t, errors.Join(p.Writes(t, p.A, "later"), p.Answers(t, admin, p.A, "SAVE", fw.OK)))
	powerOnA := powerOffNodeOf(t, p, p.A)
	powerOnB()
	awaitStaleSnapshot(t, p)
	p.DeletePods(t, fw.Gracefully, p.B)
	awaitStaleSnapshot(t, p)
	powerOnA()
	p.ExpectKept(t, "later")
}

// An append-only file has no offset, so the stale copy would rank by the time of its rewrite.
func TestOverlapFirstSnapshotRewrittenAsAnAOFLosesToALaterOne(t *testing.T) {
	p := createPairOnFirstSnapshots(t)
	fw.Require(t, errors.Join(p.Writes(t, p.A, "later"), p.Answers(t, p.Admin(t), p.A, "SAVE", fw.OK)))
	p.Promote(t, p.B) // As the last primary, A would win whatever the files say.
	p.AwaitWhole(t)

	powerOnA, powerOnB := powerOffNodeOf(t, p, p.A), powerOffNodeOf(t, p, p.B)
	powerOnB()
	awaitStaleSnapshot(t, p)
	p.Edit(t, `config: {appendonly: "yes"}`)
	fw.Eventually(t, "the append-only file", func() error {
		_, err := p.Shell(p.B, "grep -q base /data/appendonlydir/appendonly.aof.manifest")
		return err
	})
	p.DeletePods(t, fw.Gracefully, p.B)
	awaitStaleSnapshot(t, p)
	powerOnA()
	p.ExpectKept(t, "later")
}

// createPairOnFirstSnapshots returns a pair whose replica, B, has only the snapshot of its first sync.
func createPairOnFirstSnapshots(t *testing.T) fw.Pair {
	p := fw.Pair{Instance: fw.NewQuietNamespace(t).CreateInstance(t, "cache", fw.WithStorage, fw.MembersApart(), "config: {appendonly: no}")}
	p.AwaitWhole(t)
	p.A, p.B = p.Primary(t, 0), p.Replica(t, 0) // A handover would give the replica a snapshot past offset zero.
	return p
}

func powerOffNodeOf(t *testing.T, p fw.Pair, pod string) (powerOn func()) {
	return fw.PowerOff(t, fw.Must(p.Pod(pod))(t).Spec.NodeName)
}

// awaitStaleSnapshot waits until B has loaded its snapshot, and the shard waits for A alone.
func awaitStaleSnapshot(t *testing.T, p fw.Pair) {
	fw.Eventually(t, "the stale copy to load", func() error {
		return fw.Matches("the status", p.Get(t).Status.Message, "waits for "+p.A+` \([^)]*\), which`)
	})
}

// Its link stays up, so its agent has no cause to ask a witness before the cluster elects it.
func TestOverlapClusterReplicaThatAppliesNothingIsNotPromoted(t *testing.T) {
	p := fw.NewQuietNamespace(t).CreateClusterPair(t, fw.WithStorage, "config: {appendfsync: always}")
	admin := p.Admin(t)

	fw.Require(t, p.Answers(t, admin, p.B, "CLIENT PAUSE 30000 WRITE", fw.OK))
	fw.Consistently(t, 3*fw.FailureTimeout, "the primary to go on alone", func() error { return p.Writes(t, p.A, fw.InFirstShard) })
	powerOn := fw.PowerOff(t, fw.Workers[1])
	fw.Consistently(t, 3*fw.FailureTimeout, "the replica to wait", func() error { return p.Answers(t, admin, p.B, "ROLE", "slave") })
	powerOn()
	p.ExpectKept(t, fw.InFirstShard)
}

// A large snapshot takes so long that a promotion can come in between.
func TestOverlapSnapshotThatEndsAfterAPromotionLosesToALaterOne(t *testing.T) {
	p := fw.NewQuietNamespace(t).CreatePairs(t, []v1alpha1.Arch{v1alpha1.ArchReplica}, fw.WithStorage, "config: {appendonly: no}")[0]
	admin := p.Admin(t)
	fw.Require(t, errors.Join(p.Writes(t, p.A, "slow"), p.Answers(t, admin, p.B, "SAVE", fw.OK)))
	p.Promote(t, p.B)
	p.Promote(t, p.A)
	p.AwaitWhole(t)

	fw.Require(t, p.Answers(t, admin, p.B, "CONFIG SET rdb-key-save-delay 8000000", fw.OK))
	fw.Require(t, p.Answers(t, admin, p.B, "BGSAVE", "started"))
	fw.Require(t, errors.Join(p.Writes(t, p.A, "later"), p.Answers(t, admin, p.A, "SAVE", fw.OK)))
	p.Promote(t, p.B)
	fw.Require(t, p.Answers(t, admin, p.B, "INFO persistence", "rdb_bgsave_in_progress:1"))
	fw.Eventually(t, "the snapshot to end", func() error { return p.Answers(t, admin, p.B, "INFO persistence", "rdb_bgsave_in_progress:0") })

	powerOnA, powerOnB := fw.PowerOff(t, fw.Workers[1]), fw.PowerOff(t, fw.Workers[2])
	powerOnA()
	powerOnB()
	p.ExpectKept(t, "later")
}
