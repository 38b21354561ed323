//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// midwayMegabytes is more, for each shard, than a Job and the network buffer, so that a held transfer reaches back
// to the server.
const midwayMegabytes = 80

// disturbed is an instance with data, whose Jobs reach their bucket through a gate.
type disturbed struct {
	*instance
	store bucket
	gate  gate
	data  bulk
}

func newDisturbed(t *testing.T, megabytes int, spec ...string) disturbed {
	t.Helper()
	ns := newNamespace(t)
	// With two cores, moving this much data can starve a member for as long as the default timeout.
	d := disturbed{instance: ns.createInstance(t, "source", append(spec, "failureTimeout: 15s")...)}
	d.store, d.gate = ns.newBucket(t).behindGate(t, nil)
	d.awaitWhole(t)
	d.data = d.writeBulk(t, "bulk:", megabytes)
	return d
}

// backUpAcross holds a backup midway while something happens. It must complete, and hold all the data.
func (d disturbed) backUpAcross(t *testing.T, name string, happen func()) {
	t.Helper()
	var made backup
	d.gate.holdMidway(t, func() { made = d.createBackup(t, name, d.store.s3Spec()) })
	status := made.await(t, v1alpha1.BackupRunning, "")
	require(t, equal("the manifests of a running backup", len(d.store.list(t, status.Location.Path+manifestFile)), 0))
	happen()
	d.gate.set(t, wire.GateOpen)
	shards := made.awaitCompleted(t).Shards

	spec := []string{onePod, made.restoreSpec()}
	if shards > 1 {
		spec = append(spec, fmt.Sprintf("{arch: cluster, shards: %d}", shards))
	}
	restored := d.ns.createInstance(t, name, spec...)
	d.data.expectIn(t, restored)
	d.ns.delete(t, valkeys, restored.name)
}

func (in *instance) runningJobPod(t testing.TB) string {
	t.Helper()
	all := in.jobPods(t)
	i := slices.IndexFunc(all, func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
	})
	if i < 0 {
		return ""
	}
	return all[i].Name
}

func (in *instance) killJobPod(t testing.TB) {
	t.Helper()
	var name string
	eventually(t, "a Job's pod to run", func() error {
		name = in.runningJobPod(t)
		return matches("its name", name, ".")
	})
	require(t, kube.CoreV1().Pods(in.ns.name).Delete(ctx, name, byForce))
}

func TestChaosBackupMidway(t *testing.T) {
	t.Parallel()
	d := newDisturbed(t, midwayMegabytes)

	step(t, "its pod is killed, and serving is unharmed", func(t *testing.T) {
		d.underLedger(t, neverFails, func() { d.backUpAcross(t, "killed", func() { d.killJobPod(t) }) })
	})
	step(t, "its Job is deleted", func(t *testing.T) {
		d.backUpAcross(t, "deleted", func() {
			job := d.ns.list(t, jobs)[0].GetName()
			d.ns.awaitReplacement(t, jobs, job, func() { must(kubectl("delete", "job", job, "--namespace", d.ns.name))(t) })
		})
	})
	step(t, "S3 is away for a while, and another backup waits its turn", func(t *testing.T) {
		var second backup
		d.backUpAcross(t, "outage", func() {
			second = d.createBackup(t, "second", d.store.s3Spec())
			second.await(t, v1alpha1.BackupPending, "outage")
			d.gate.set(t, wire.GateBroken)
			eventually(t, "a pod of the Job to fail", func() error {
				failed := slices.ContainsFunc(d.jobPods(t), func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodFailed })
				return equal("that one has", failed, true)
			})
		})
		second.awaitCompleted(t)
	})
	step(t, "the primary fails", func(t *testing.T) {
		d.backUpAcross(t, "failover", func() {
			primary := d.primary(t, 0)
			serverKilled.inject(t, d.instance, primary)
			d.awaitSuccessor(t, primary)
		})
	})
	step(t, "the replica that it reads fails", func(t *testing.T) {
		d.awaitWhole(t)
		d.backUpAcross(t, "replica", func() { podForceDeleted.inject(t, d.instance, d.replica(t, 0)) })
	})
}

func TestChaosBackupDuringReshard(t *testing.T) {
	t.Parallel()
	d := newDisturbed(t, midwayMegabytes, "arch: cluster", onePod)
	d.backUpAcross(t, "resharded", func() { d.change(t, "shards: 4") })
	require(t, equal("the shards in the backup", backup{d.ns, "resharded"}.get(t).Status.Shards, 4))
}

func TestChaosBackupWithoutS3(t *testing.T) {
	bePatient(t)
	d := newDisturbed(t, midwayMegabytes)
	d.underLedger(t, neverFails, func() {
		var made backup
		d.gate.holdMidway(t, func() { made = d.createBackup(t, "doomed", d.store.s3Spec()) })
		d.gate.set(t, wire.GateBroken)
		status := made.await(t, v1alpha1.BackupFailed, "s3://.*(EOF|reset|closed|broken pipe)")
		t.Logf("failed after %s: %s", status.CompletionTime.Sub(status.StartTime.Time), status.Message)
	})
	require(t, equal("the number of objects", len(d.store.list(t, "")), 0))
}

func TestChaosBackupCatchesUpOnce(t *testing.T) {
	const period = 20 * time.Second
	ns := newNamespace(t)
	in := ns.createInstance(t, "cache", onePod, ns.newBucket(t).backupSpec(), fmt.Sprintf("backup: {schedule: '@every %s'}", period))
	awaitCompleted := func(count int) (last v1alpha1.ValkeyBackup) {
		eventually(t, "a scheduled backup", func() error {
			all := in.scheduled(t)
			if len(all) < count {
				return fmt.Errorf("there are %d", len(all))
			}
			last = all[count-1]
			return nil
		})
		backup{ns, last.Name}.awaitCompleted(t)
		return last
	}
	awaitCompleted(1)

	start := stopOperator(t)
	before := len(in.scheduled(t))
	consistently(t, 3*period, "three runs to be missed", func() error { return equal("the number of backups", len(in.scheduled(t)), before) })
	start()
	back := time.Now()

	catchUp, next := awaitCompleted(before+1), awaitCompleted(before+2)
	require(t, errors.Join(
		equal("that the catch-up came at once", catchUp.CreationTimestamp.Sub(back) < period/2, true),
		equal("that the next run kept its distance", next.CreationTimestamp.Sub(catchUp.CreationTimestamp.Time) > period/2, true)))
}
