//go:build sweep

package e2e

import (
	"fmt"
	"testing"
	"time"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// watchOpening asks every member again and again until the instance is Ready. The first one to let the default user
// in must find the cluster complete.
func watchOpening(t testing.TB, in *fw.Instance, data fw.Bulk, shards int) {
	t.Helper()
	fw.Eventually(t, in.Name+" to open", func() error {
		if in.IsClosed(t) == nil {
			return fmt.Errorf("it is closed: %s", in.Get(t).Status.Message)
		}
		return nil
	})
	who, keys, holders := in.DefaultLogin(t), 0, 0
	for _, pod := range in.ServerPods(t) {
		var words []string
		// Members learn of the opening one by one, and a surplus one goes.
		fw.Eventually(t, pod.Name+" to open or go", func() (err error) {
			if words, err = in.Ask(t, who, pod.Name, "DBSIZE"); fw.Absent(in.Pod(pod.Name)) == nil {
				words, err = []string{"0"}, nil
			}
			return err
		})
		var size int
		fw.Must(fmt.Sscan(words[0], &size))(t)
		keys, holders = keys+size, holders+min(size, 1)
	}
	fw.Require(t, fw.Equal("the keys and the shards that clients first saw", [2]int{keys, holders}, [2]int{data.Count, shards}))
	data.ExpectIn(t, in)
}

func TestChaosBackupRestoreMidway(t *testing.T) {
	t.Parallel()
	d := newDisturbed(t, 40, "{arch: cluster, shards: 4}", fw.OnePod)
	made := d.CreateBackup(t, "first", d.store.S3Spec())
	folder, from := made.AwaitCompleted(t).Location.Path, made.RestoreSpec()
	d.NS.Delete(t, fw.Valkeys, d.Name)
	restoreAcross := func(t *testing.T, name string, happen func(in *fw.Instance), spec ...string) (in *fw.Instance) {
		d.gate.HoldMidway(t, func() {
			in = d.NS.CreateInstance(t, name, append(spec, "arch: cluster", fw.OnePod, from)...)
		})
		fw.Require(t, fw.Equal("the phase", in.Get(t).Status.Phase, v1alpha1.PhaseInitializing))
		happen(in)
		d.gate.Set(t, wire.GateOpen)
		t.Cleanup(func() {
			if !t.Failed() {
				d.NS.Delete(t, fw.Valkeys, name)
			}
		})
		return in
	}

	fw.Step(t, "clients see nothing until four shards have become three", func(t *testing.T) {
		in := restoreAcross(t, "shrunk", func(in *fw.Instance) {
			fw.Consistently(t, 2*time.Second, "every member to be closed", func() error { return in.IsClosed(t) })
		}, "shards: 3")
		watchOpening(t, in, d.data, 3)
		checkShards(t, in, 3)
	})
	fw.Step(t, "a member that loads is lost", func(t *testing.T) {
		in := restoreAcross(t, "reloaded", func(in *fw.Instance) { in.DeletePods(t, fw.ByForce, in.Name+"-1-0") }, "shards: 4", fw.WithStorage)
		watchOpening(t, in, d.data, 4)
	})
	fw.Step(t, "the Job's pod is killed", func(t *testing.T) {
		watchOpening(t, restoreAcross(t, "resumed", func(in *fw.Instance) { killJobPod(t, in) }, "shards: 4"), d.data, 4)
	})

	// A conversion feeds all members from one pass over the files, so it recovers in a way of its own.
	for shard := range 4 {
		d.store.Put(t, fmt.Sprintf("%d.rdb", shard), d.store.Snapshot(t, folder, shard))
	}
	from = fmt.Sprintf("restoreFrom: {%s, paths: [0.rdb, 1.rdb, 2.rdb, 3.rdb]}", d.store.S3Spec())
	fw.Step(t, "a member is lost during a conversion", func(t *testing.T) {
		in := restoreAcross(t, "reconverted", func(in *fw.Instance) { in.DeletePods(t, fw.ByForce, in.Name+"-1-0") }, "shards: 3", fw.WithStorage)
		watchOpening(t, in, d.data, 3)
	})
	fw.Step(t, "the Job's pod is killed during a conversion", func(t *testing.T) {
		watchOpening(t, restoreAcross(t, "respread", func(in *fw.Instance) { killJobPod(t, in) }, "shards: 3"), d.data, 3)
	})
}

func TestChaosBackupAcrossVersions(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	store := ns.NewBucket(t)
	old := ns.CreateInstance(t, "old", "arch: cluster", fw.OnePod, fw.VersionSpec(fw.OldestVersion), store.BackupSpec())
	current := ns.CreateInstance(t, "current", fw.OnePod, store.BackupSpec())
	digest := old.WriteSample(t, wire.Sample{})
	current.WriteSample(t, wire.Sample{FieldTTLs: true})
	ofOld, ofCurrent := old.CreateBackup(t, "old"), current.CreateBackup(t, "current")
	fw.Require(t, fw.Equal("the version", ofOld.AwaitCompleted(t).Version, fw.OldestVersion))
	ofCurrent.AwaitCompleted(t)
	ns.Delete(t, fw.Valkeys, old.Name)
	ns.Delete(t, fw.Valkeys, current.Name)

	fw.Step(t, "9 is named as unreadable by 8.0", func(t *testing.T) {
		in := ns.CreateInstance(t, "down", fw.OnePod, fw.VersionSpec(fw.OldestVersion), ofCurrent.RestoreSpec())
		in.AwaitStalled(t, v1alpha1.ReasonRestoreFailed, `8\.0.* cannot read .*Valkey 9`)
	})
	fw.Step(t, "8.0 into 9, with replicas", func(t *testing.T) {
		in := ns.CreateInstance(t, "up", "arch: cluster", ofOld.RestoreSpec())
		in.ExpectDigest(t, digest)
		in.Promote(t, in.Replica(t, 0))
		in.ExpectDigest(t, digest)
		ns.Delete(t, fw.Valkeys, in.Name)
	})
	fw.Step(t, "8.0 into more shards of 8.0", func(t *testing.T) {
		ns.CreateInstance(t, "same", "{arch: cluster, shards: 4}", fw.OnePod, fw.VersionSpec(fw.OldestVersion), ofOld.RestoreSpec()).ExpectDigest(t, digest)
	})
}
