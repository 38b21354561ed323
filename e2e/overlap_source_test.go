//go:build sweep

package e2e

import (
	"testing"
	"time"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// roomyBacklog outlasts the faults of a test.
var roomyBacklog = []string{"repl-backlog-size 64mb"}

// cutOverToEqual leaves the audit out, since a failover of the source may lose writes by itself.
func cutOverToEqual(t *testing.T, old *fw.Foreign, in *fw.Instance, tally *fw.Tally) {
	t.Helper()
	tally.AwaitWrites(t)
	in.CutOver(t)
	tally.Stop(t)
	in.ExpectDigest(t, old.Digest(t))
}

func TestOverlapFaultsOnBothSidesOfASource(t *testing.T) {
	for name, c := range map[string]struct {
		shape  fw.ForeignShape
		target string
	}{
		"Sentinels into cluster": {fw.SentinelGroup, "arch: cluster"},
		"cluster into replica":   {fw.RedisCluster, fw.WithStorage},
		"cluster into failover":  {fw.RedisCluster, "arch: failover"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := fw.NewNamespace(t)
			old := ns.StartForeign(t, "old", fw.ForeignOptions{Shape: c.shape, Config: roomyBacklog})
			old.WriteSample(t, wire.Sample{FieldTTLs: true})
			tally := old.StartTally(t)
			in := ns.CreateInstance(t, "new", c.target, old.SourceSpec())
			in.AwaitSource(t, v1alpha1.SourceFollowing)
			in.AwaitWhole(t)

			for _, fault := range []fw.Fault{fw.ServerKilled, fw.PodDeleted} {
				primary := in.Primary(t, 0)
				fault.Inject(t, in, primary)
				in.ReplaceFollower(t)
				in.AwaitSuccessor(t, primary)
				in.AwaitWhole(t)
			}
			for _, server := range old.Replicas(t) {
				fw.Must(old.Ask(t, server, "CLIENT", "KILL", "TYPE", "replica"))(t)
			}
			old.AwaitIn(t, in)

			lost := old.Servers[0]
			old.Kill(t, lost)
			fw.ServerKilled.Inject(t, in, in.Primary(t, 0))
			old.Await(t, old.Servers[len(old.Servers)/2], "ROLE", fw.AsPrimary)
			old.AwaitIn(t, in)
			old.StartEmpty(t, lost)
			old.Await(t, lost, "ROLE", fw.AsReplica)
			in.AwaitWhole(t)

			cutOverToEqual(t, old, in, tally)
			fw.Require(t, fw.Equal("the full copies", ns.FullCopies(t), 1))
		})
	}
}

func TestOverlapReshardsOnBothSidesOfASource(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	old := ns.StartForeign(t, "old", fw.ForeignOptions{Shape: fw.RedisCluster, Config: roomyBacklog})
	old.WriteSample(t, wire.Sample{FieldTTLs: true})
	tally := old.StartTally(t)
	in := ns.CreateInstance(t, "new", "arch: cluster", fw.OnePod, old.SourceSpec())
	in.AwaitSource(t, v1alpha1.SourceFollowing)

	old.MoveSlots(t, old.Servers[0], old.Servers[1], 1500)
	old.AwaitIn(t, in)
	in.Edit(t, "shards: 4")
	old.MoveSlots(t, old.Servers[2], old.Servers[0], 500)
	in.AwaitWhole(t)
	expectMoved(t, old, in, tally)
}

func TestOverlapSourceIsCutOffWhileTheOperatorIsDown(t *testing.T) {
	ns := fw.NewNamespace(t)
	there, here := fw.Workers[0], fw.Workers[1]
	old := ns.StartForeign(t, "old", fw.ForeignOptions{Node: there, Config: roomyBacklog})
	tally := old.StartTally(t)
	in := ns.CreateInstance(t, "new", fw.OnePod, fw.PreferNode(here), old.SourceSpec(), "source: {podTemplate: {spec: {nodeName: "+here+"}}}")
	in.AwaitSource(t, v1alpha1.SourceFollowing)

	heal := fw.Partition(t, there, here)
	in.AwaitStatus(t, "to show its lag", func(status v1alpha1.ValkeyStatus) error {
		if err := fw.IsInSourceState(status, v1alpha1.SourceDisconnected); err != nil {
			return err
		}
		return fw.Equal("whether it is over 3 s", status.Source.LagSeconds > 3, true)
	})
	start := fw.StopOperator(t)
	heal()
	in.ReplaceFollower(t)
	old.AwaitIn(t, in)
	start()
	expectMoved(t, old, in, tally)
	fw.Require(t, fw.Equal("the full copies", ns.FullCopies(t), 1))
}

func TestOverlapCutoverThatCannotFinish(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	old := ns.StartForeign(t, "old", fw.ForeignOptions{ReplicaCount: 1, Config: roomyBacklog})
	tally := old.StartTally(t)
	in := ns.CreateInstance(t, "new", fw.OnePod, old.SourceSpec())
	in.AwaitSource(t, v1alpha1.SourceFollowing)
	in.AwaitWhole(t)

	member := in.Primary(t, 0)
	in.Freeze(t, member)
	in.Edit(t, fw.CutoverSafe)
	for end := time.Now().Add(3 * fw.FailureTimeout); time.Now().Before(end); {
		tally.AwaitWrites(t)
	}
	in.ReplaceFollower(t)
	tally.AwaitWrites(t)
	in.Thaw(t, member)
	in.AwaitSource(t, v1alpha1.SourceCutOver)
	tally.ExpectIn(t, in)
	in.ExpectDigest(t, old.Digest(t))
}

// The stored objects go back to before the cutover, as after a restore of etcd, and the operator remembers nothing.
func TestOverlapStateFromBeforeACutoverIsPutBack(t *testing.T) {
	ns := fw.NewNamespace(t)
	old := ns.StartForeign(t, "old", fw.ForeignOptions{})
	old.Write(t, "SET", "theirs", "1")
	in := ns.CreateInstance(t, "new", fw.OnePod)
	in.AwaitWhole(t)
	fw.Require(t, in.Says(t, "SET ours 1", fw.OK))
	in.Edit(t, old.SourceSpec())
	in.Confirm(t, "replace")
	in.AwaitSource(t, v1alpha1.SourceFollowing)
	in.AwaitWhole(t)
	earlier := []fw.Saved{ns.Save(t, fw.ConfigMaps, "new-state"), ns.Save(t, fw.Secrets, "new-internal"), ns.Save(t, fw.Secrets, "new-config")}
	in.CutOver(t)
	fw.Require(t, in.Says(t, "SET later 1", fw.OK))

	start := fw.StopOperator(t)
	in.Edit(t, "source: {cutover: null}")
	in.EraseStatus(t)
	ns.PutBack(t, earlier...)
	start()
	in.AwaitStalled(t, v1alpha1.ReasonInstanceHasData, "data of its own")
	fw.Eventually(t, "the instance to take writes", func() error { return in.Says(t, "SET later 2 GET", "^1$") })
}

func TestOverlapOldSideDiesRightAfterASwitchover(t *testing.T) {
	for name, spec := range map[string]string{"running": "paused: false", "paused": "paused: true", "Valkey 8.0": fw.VersionSpec(fw.OldestVersion)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := fw.NewNamespace(t)
			old := ns.CreateInstance(t, "old", fw.OnePod, fw.WithStorage, spec, "paused: false")
			tally := old.StartTally(t)
			old.Edit(t, spec)
			in := ns.CreateInstance(t, "new", fw.OnePod, "source: {instanceName: old}", fw.CutoverSafe)
			in.AwaitSource(t, v1alpha1.SourceCutOver)
			fw.Eventually(t, "the old side to refuse writes", func() error { return isReadOnly(t, old) })
			old.DeletePods(t, fw.ByForce, old.MemberNames(t)...)
			old.Edit(t, "paused: false")
			old.AwaitSource(t, v1alpha1.SourceSuperseded)
			old.AwaitWhole(t)
			tally.ExpectIn(t, in)
			fw.Require(t, isReadOnly(t, old))
		})
	}
}

func TestOverlapPauseDuringACutover(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	old := ns.StartForeign(t, "old", fw.ForeignOptions{Rules: fw.RulesToFollow})
	tally := old.StartTally(t)
	in := ns.CreateInstance(t, "new", fw.OnePod, old.SourceSpec(), fw.CutoverSafe)
	in.AwaitSource(t, v1alpha1.SourceFollowing)
	in.Edit(t, "paused: true")
	in.AwaitSource(t, v1alpha1.SourceFollowing)
	fw.Must(old.Ask(t, old.Servers[0], "ACL", "SETUSER", fw.ForeignUser, "+client|pause", "+client|unpause"))(t)
	fw.Consistently(t, 2*fw.FailureTimeout, "the source to serve", func() error { return ns.Client(t).Answers(old.Target(), "SET key 1", fw.OK) })
	in.Edit(t, "paused: false")
	in.AwaitSource(t, v1alpha1.SourceCutOver)
	tally.ExpectIn(t, in)
}

func TestOverlapForcedCutoverWithoutSourceOrFollower(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	old := ns.CreateInstance(t, "old", fw.OnePod)
	digest := old.WriteSample(t, wire.Sample{})
	in := ns.CreateInstance(t, "new", fw.OnePod, "source: {instanceName: old}")
	in.AwaitSource(t, v1alpha1.SourceFollowing)
	ns.Delete(t, fw.Valkeys, old.Name)
	in.Edit(t, "source: {"+fw.Nowhere+"}")
	in.AwaitStatus(t, "to miss its follower", func(status v1alpha1.ValkeyStatus) error {
		return fw.Matches("the message", status.Source.Message, "cannot be scheduled")
	})
	in.Edit(t, fw.CutoverForce)
	fw.Require(t, fw.Equal("whether a lag was given up", in.AwaitSource(t, v1alpha1.SourceCutOver).LagSeconds > 0, true))
	fw.Require(t, in.Says(t, "SET string unaltered", fw.OK))

	in.Edit(t, "source: {podTemplate: null}")
	ns.AwaitAbsent(t, fw.Deployments, "new-follower")
	in.ExpectDigest(t, digest)
}

func TestOverlapRestoredStandbyIsGivenItsSourceAgain(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	old := ns.StartForeign(t, "old", fw.ForeignOptions{})
	digest := old.WriteSample(t, wire.Sample{})
	standby := ns.CreateInstance(t, "standby", "arch: cluster", fw.OnePod, old.SourceSpec(), ns.NewBucket(t).BackupSpec())
	standby.AwaitSource(t, v1alpha1.SourceFollowing)
	made := standby.CreateBackup(t, "first")
	made.AwaitCompleted(t)
	in := ns.CreateInstance(t, "restored", "{arch: cluster, shards: 4}", fw.OnePod, fw.WithStorage, made.RestoreSpec())
	in.ExpectDigest(t, digest)
	fw.Require(t, in.Says(t, "SET ours 1", fw.OK))

	fw.DeleteInstance(t, in)
	in = ns.CreateInstance(t, "restored", "{arch: cluster, shards: 4}", fw.OnePod, fw.WithStorage, old.SourceSpec())
	in.AwaitStalled(t, v1alpha1.ReasonInstanceHasData, "data of its own")
	fw.Eventually(t, "the instance to serve its data", func() error { return in.Says(t, "GET ours", "^1$") })
}

func TestOverlapSourceIsAFullCache(t *testing.T) {
	t.Parallel()
	const evicting = "config: {maxmemory-policy: allkeys-lru}"
	ns := fw.NewNamespace(t)
	old := ns.CreateInstance(t, "old", fw.OnePod, fw.MemorySpec("128Mi"), evicting)
	in := ns.CreateInstance(t, "new", fw.OnePod, fw.MemorySpec("128Mi"), evicting, "source: {instanceName: old}")
	in.AwaitSource(t, v1alpha1.SourceFollowing)
	fw.Dataset{Instance: old, Prefix: "cached", Count: 200_000, Size: 1000}.Write(t)
	fw.Require(t, fw.Equal("whether the source evicts", old.InfoNumber(t, "old-0-0", "evicted_keys") > 0, true))
	in.CutOver(t)
	fw.Require(t, fw.Equal("the full copies", ns.FullCopies(t), 1))
}
