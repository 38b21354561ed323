//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// midwayMegabytes is more, for each shard, than a Job and the network buffer, so that a held transfer reaches back
// to the server.
const midwayMegabytes = 80

// disturbed is an instance with data, whose Jobs reach their bucket through a gate.
type disturbed struct {
	*fw.Instance
	store fw.Bucket
	gate  fw.Gate
	data  fw.Bulk
}

func newDisturbed(t *testing.T, megabytes int, spec ...string) disturbed {
	t.Helper()
	ns := fw.NewNamespace(t)
	// With two cores, moving this much data can starve a member for as long as the default timeout.
	d := disturbed{Instance: ns.CreateInstance(t, "source", append(spec, "failureTimeout: 15s")...)}
	d.store, d.gate = ns.NewBucket(t).BehindGate(t, nil)
	d.AwaitWhole(t)
	d.data = d.WriteBulk(t, "bulk:", megabytes)
	return d
}

// backUpAcross holds a backup midway while something happens. It must complete, and hold all the data.
func (d disturbed) backUpAcross(t *testing.T, name string, happen func()) {
	t.Helper()
	var made fw.Backup
	d.gate.HoldMidway(t, func() { made = d.CreateBackup(t, name, d.store.S3Spec()) })
	status := made.Await(t, v1alpha1.BackupRunning, "")
	fw.Require(t, fw.Equal("the manifests of a running backup", len(d.store.List(t, status.Location.Path+fw.ManifestFile)), 0))
	happen()
	d.gate.Set(t, wire.GateOpen)
	shards := made.AwaitCompleted(t).Shards

	spec := []string{fw.OnePod, made.RestoreSpec()}
	if shards > 1 {
		spec = append(spec, fmt.Sprintf("{arch: cluster, shards: %d}", shards))
	}
	restored := d.NS.CreateInstance(t, name, spec...)
	d.data.ExpectIn(t, restored)
	d.NS.Delete(t, fw.Valkeys, restored.Name)
}

func runningJobPod(t testing.TB, in *fw.Instance) string {
	t.Helper()
	all := in.JobPods(t)
	i := slices.IndexFunc(all, func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
	})
	if i < 0 {
		return ""
	}
	return all[i].Name
}

func killJobPod(t testing.TB, in *fw.Instance) {
	t.Helper()
	var name string
	fw.Eventually(t, "a Job's pod to run", func() error {
		name = runningJobPod(t, in)
		return fw.Matches("its name", name, ".")
	})
	fw.Require(t, fw.Kube.CoreV1().Pods(in.NS.Name).Delete(ctx, name, fw.ByForce))
}

func TestChaosBackupMidway(t *testing.T) {
	t.Parallel()
	d := newDisturbed(t, midwayMegabytes)

	fw.Step(t, "its pod is killed, and serving is unharmed", func(t *testing.T) {
		d.UnderLedger(t, fw.NeverFails, func() { d.backUpAcross(t, "killed", func() { killJobPod(t, d.Instance) }) })
	})
	fw.Step(t, "its Job is deleted", func(t *testing.T) {
		d.backUpAcross(t, "deleted", func() {
			job := d.NS.List(t, fw.Jobs)[0].GetName()
			d.NS.AwaitReplacement(t, fw.Jobs, job, func() { fw.Must(fw.Kubectl("delete", "job", job, "--namespace", d.NS.Name))(t) })
		})
	})
	fw.Step(t, "S3 is away for a while, and another backup waits its turn", func(t *testing.T) {
		var second fw.Backup
		d.backUpAcross(t, "outage", func() {
			second = d.CreateBackup(t, "second", d.store.S3Spec())
			second.Await(t, v1alpha1.BackupPending, "outage")
			d.gate.Set(t, wire.GateBroken)
			fw.Eventually(t, "a pod of the Job to fail", func() error {
				failed := slices.ContainsFunc(d.JobPods(t), func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodFailed })
				return fw.Equal("that one has", failed, true)
			})
		})
		second.AwaitCompleted(t)
	})
	fw.Step(t, "the primary fails", func(t *testing.T) {
		d.backUpAcross(t, "failover", func() {
			primary := d.Primary(t, 0)
			fw.ServerKilled.Inject(t, d.Instance, primary)
			d.AwaitSuccessor(t, primary)
		})
	})
	fw.Step(t, "the replica that it reads fails", func(t *testing.T) {
		d.AwaitWhole(t)
		d.backUpAcross(t, "replica", func() { fw.PodForceDeleted.Inject(t, d.Instance, d.Replica(t, 0)) })
	})
}

func TestChaosBackupDuringReshard(t *testing.T) {
	t.Parallel()
	d := newDisturbed(t, midwayMegabytes, "arch: cluster", fw.OnePod)
	d.backUpAcross(t, "resharded", func() { d.Change(t, "shards: 4") })
	fw.Require(t, fw.Equal("the shards in the backup", fw.Backup{NS: d.NS, Name: "resharded"}.Get(t).Status.Shards, 4))
}

func TestChaosBackupWithoutS3(t *testing.T) {
	bePatient(t)
	d := newDisturbed(t, midwayMegabytes)
	d.UnderLedger(t, fw.NeverFails, func() {
		var made fw.Backup
		d.gate.HoldMidway(t, func() { made = d.CreateBackup(t, "doomed", d.store.S3Spec()) })
		d.gate.Set(t, wire.GateBroken)
		status := made.Await(t, v1alpha1.BackupFailed, "s3://.*(EOF|reset|closed|broken pipe)")
		t.Logf("failed after %s: %s", status.CompletionTime.Sub(status.StartTime.Time), status.Message)
	})
	fw.Require(t, fw.Equal("the number of objects", len(d.store.List(t, "")), 0))
}

func TestChaosBackupCatchesUpOnce(t *testing.T) {
	const period = 20 * time.Second
	ns := fw.NewNamespace(t)
	in := ns.CreateInstance(t, "cache", fw.OnePod, ns.NewBucket(t).BackupSpec(), fmt.Sprintf("backup: {schedule: '@every %s'}", period))
	awaitCompleted := func(count int) (last v1alpha1.ValkeyBackup) {
		fw.Eventually(t, "a scheduled backup", func() error {
			all := scheduled(t, in)
			if len(all) < count {
				return fmt.Errorf("there are %d", len(all))
			}
			last = all[count-1]
			return nil
		})
		fw.Backup{NS: ns, Name: last.Name}.AwaitCompleted(t)
		return last
	}
	awaitCompleted(1)

	start := fw.StopOperator(t)
	before := len(scheduled(t, in))
	fw.Consistently(t, 3*period, "three runs to be missed", func() error { return fw.Equal("the number of backups", len(scheduled(t, in)), before) })
	start()
	back := time.Now()

	catchUp, next := awaitCompleted(before+1), awaitCompleted(before+2)
	fw.Require(t, errors.Join(
		fw.Equal("that the catch-up came at once", catchUp.CreationTimestamp.Sub(back) < period/2, true),
		fw.Equal("that the next run kept its distance", next.CreationTimestamp.Sub(catchUp.CreationTimestamp.Time) > period/2, true)))
}
