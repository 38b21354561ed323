//go:build sweep

package e2e

import (
	"fmt"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// watchOpening asks every member again and again until the instance is Ready. The first one to let the default user
// in must find the cluster complete.
func (in *instance) watchOpening(t testing.TB, data bulk, shards int) {
	t.Helper()
	eventually(t, in.name+" to open", func() error {
		if in.isClosed(t) == nil {
			return fmt.Errorf("it is closed: %s", in.get(t).Status.Message)
		}
		return nil
	})
	who, keys, holders := in.defaultLogin(t), 0, 0
	for _, pod := range in.serverPods(t) {
		var words []string
		// Members learn of the opening one by one, and a surplus one goes.
		eventually(t, pod.Name+" to open or go", func() (err error) {
			if words, err = in.ask(t, who, pod.Name, "DBSIZE"); absent(in.pod(pod.Name)) == nil {
				words, err = []string{"0"}, nil
			}
			return err
		})
		var size int
		must(fmt.Sscan(words[0], &size))(t)
		keys, holders = keys+size, holders+min(size, 1)
	}
	require(t, equal("the keys and the shards that clients first saw", [2]int{keys, holders}, [2]int{data.count, shards}))
	data.expectIn(t, in)
}

func TestChaosBackupRestoreMidway(t *testing.T) {
	t.Parallel()
	d := newDisturbed(t, 40, "{arch: cluster, shards: 4}", onePod)
	made := d.createBackup(t, "first", d.store.s3Spec())
	made.awaitCompleted(t)
	d.ns.delete(t, valkeys, d.name)
	restoreAcross := func(t *testing.T, name string, happen func(in *instance), spec ...string) (in *instance) {
		d.gate.holdMidway(t, func() {
			in = d.ns.createInstance(t, name, append(spec, "arch: cluster", onePod, made.restoreSpec())...)
		})
		require(t, equal("the phase", in.get(t).Status.Phase, v1alpha1.PhaseInitializing))
		happen(in)
		d.gate.set(t, wire.GateOpen)
		t.Cleanup(func() {
			if !t.Failed() {
				d.ns.delete(t, valkeys, name)
			}
		})
		return in
	}

	step(t, "clients see nothing until four shards have become three", func(t *testing.T) {
		in := restoreAcross(t, "shrunk", func(in *instance) {
			consistently(t, 2*time.Second, "every member to be closed", func() error { return in.isClosed(t) })
		}, "shards: 3")
		in.watchOpening(t, d.data, 3)
		checkShards(t, in, 3)
	})
	step(t, "a member that loads is lost", func(t *testing.T) {
		in := restoreAcross(t, "reloaded", func(in *instance) { in.deletePods(t, byForce, in.name+"-1-0") }, "shards: 4", withStorage)
		in.watchOpening(t, d.data, 4)
	})
	step(t, "the Job's pod is killed", func(t *testing.T) {
		restoreAcross(t, "resumed", func(in *instance) { in.killJobPod(t) }, "shards: 4").watchOpening(t, d.data, 4)
	})
}

func TestChaosBackupAcrossVersions(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	store := ns.newBucket(t)
	old := ns.createInstance(t, "old", "arch: cluster", onePod, versionSpec(oldestVersion), store.backupSpec())
	current := ns.createInstance(t, "current", onePod, store.backupSpec())
	digest := old.writeSample(t, wire.Sample{})
	current.writeSample(t, wire.Sample{FieldTTLs: true})
	ofOld, ofCurrent := old.createBackup(t, "old"), current.createBackup(t, "current")
	require(t, equal("the version", ofOld.awaitCompleted(t).Version, oldestVersion))
	ofCurrent.awaitCompleted(t)
	ns.delete(t, valkeys, old.name)
	ns.delete(t, valkeys, current.name)

	step(t, "9 is named as unreadable by 8.0", func(t *testing.T) {
		in := ns.createInstance(t, "down", onePod, versionSpec(oldestVersion), ofCurrent.restoreSpec())
		in.awaitStalled(t, v1alpha1.ReasonRestoreFailed, `8\.0.* cannot read .*Valkey 9`)
	})
	step(t, "8.0 into 9, with replicas", func(t *testing.T) {
		in := ns.createInstance(t, "up", "arch: cluster", ofOld.restoreSpec())
		in.expectDigest(t, digest)
		in.promote(t, in.replica(t, 0))
		in.expectDigest(t, digest)
		ns.delete(t, valkeys, in.name)
	})
	step(t, "8.0 into more shards of 8.0", func(t *testing.T) {
		ns.createInstance(t, "same", "{arch: cluster, shards: 4}", onePod, versionSpec(oldestVersion), ofOld.restoreSpec()).expectDigest(t, digest)
	})
}
