//go:build sweep

package e2e

import (
	"errors"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// The tests of this file are about a member that leaves while it is still needed.

// At rest a primary does not ask its peers, so its last word of the replica is the silence that made it the primary.
func TestOverlapStoppingPrimaryHandsOverToAReplicaThatWasOnceSilent(t *testing.T) {
	pairs := fw.NewQuietNamespace(t).CreatePairs(t, fw.Unsharded)
	powerOn := fw.PowerOff(t, fw.Workers[1])
	for _, p := range pairs {
		p.AwaitSuccessor(t, p.A)
	}
	powerOn()
	for _, p := range pairs {
		p.AwaitWhole(t)
		p.UnderLedger(t, fw.KeepsAcknowledged, func() { p.DeletePods(t, fw.Gracefully, p.B) })
		p.NS.AwaitEvent(t, v1alpha1.EventHandover, p.B+" is shutting down")
	}
}

// The primary has asked its replica to take over through the Sentinels, which the change would remove.
func TestOverlapChangeOfArchWaitsForAStoppingPrimary(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, "arch: failover")
	admin, writer := in.Admin(t), in.StartLedger(t, fw.KeepsAcknowledged)
	primary, replica := in.Primary(t, 0), in.Replica(t, 0)

	// The handover cannot end while the replica applies nothing.
	fw.Require(t, in.Answers(t, admin, replica, "CLIENT PAUSE 8000 WRITE", fw.OK))
	in.NS.Delete(t, fw.Pods, primary)
	in.Edit(t, "{arch: replica, sentinel: null}")
	in.AwaitUnready(t, "shutting down, has handed over")
	in.AwaitWhole(t)
	writer.Verify(t)
}

// After a full sync a member's volume is of no use until its append-only file has been rewritten.
func TestOverlapScaleInWaitsUntilThePrimaryHasItsDataOnItsVolume(t *testing.T) {
	t.Parallel()
	const staying, leaving = "cache-0-0", "cache-0-1"
	// With a preamble, Valkey 9.1 takes the snapshot of the sync for that file.
	in := fw.NewInstance(t, fw.WithStorage, "config: {aof-use-rdb-preamble: no}")
	seeded, admin := in.Seed(t), in.Admin(t)
	if in.Primary(t, 0) != leaving {
		in.Promote(t, leaving)
	}

	// A role that is changed by hand costs a full sync. The rewrite after it needs minutes.
	fw.Require(t, in.Answers(t, admin, staying, "CONFIG SET rdb-key-save-delay 200000", fw.OK))
	fw.Require(t, in.Answers(t, admin, staying, "REPLICAOF NO ONE", fw.OK))
	isRewriting := func() error { return in.Answers(t, admin, staying, "INFO persistence", "aof_rewrite_in_progress:1") }
	fw.Eventually(t, "the rewrite", isRewriting)
	before := in.Incarnations(t)
	in.Edit(t, fw.OnePod)
	fw.Consistently(t, 4*fw.FailureTimeout, "the other copy to stay", func() error {
		return errors.Join(isRewriting(), in.NotRestartedSince(t, before, leaving))
	})
	in.Crash(t, fw.KillContainer, staying)
	in.AwaitWhole(t)
	seeded.Verify(t)
}

// An instance that is created again has data before it is first Ready.
func TestOverlapClaimThatIsDeletedBeforeTheFirstReadyIsCarriedOver(t *testing.T) {
	t.Parallel()
	const lone = "cache-0-0"
	in := fw.NewInstance(t, "arch: cluster", fw.OnePod, fw.WithStorage)
	seeded, node := in.Seed(t), fw.Must(in.Pod(lone))(t).Spec.NodeName
	fw.DeleteInstance(t, in)

	// Only the first shard runs, until the gate is taken out of the spec.
	in.NS.CreateInstance(t, in.Name, "arch: cluster", fw.OnePod, fw.WithStorage, fw.Unplaced)
	in.Place(t, lone, node)
	fw.Eventually(t, "the member to run", func() error {
		_, err := in.Shell(lone, "true")
		return err
	})
	in.NS.AwaitReplacement(t, fw.Claims, fw.ClaimOf(lone), func() {
		in.NS.Delete(t, fw.Claims, fw.ClaimOf(lone))
		fw.Eventually(t, "a temporary replica", func() error {
			_, err := in.Pod("cache-0-1")
			return err
		})
		in.Edit(t, "podTemplate: null")
	})
	in.AwaitWhole(t)
	seeded.Verify(t)
}
