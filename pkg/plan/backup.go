package plan

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
)

// pendingLimit lets resources be applied in any order, and yet makes a backup that cannot start show as a failure.
const pendingLimit = 10 * time.Minute

// BackupRequest is a backup that has not started.
type BackupRequest struct {
	Now, Created time.Time
	InstanceName string
	// Instance is nil when it does not exist.
	Instance  *api.Valkey
	HasBucket bool
	// Unusable is what keeps a Job from using the bucket, and Running another backup of the instance that runs.
	Unusable, Running string
}

// ClearBackup decides whether a backup may start, and says why not.
func ClearBackup(r BackupRequest) (lifecycle.BackupEvent, string) {
	obstacle, since := r.Unusable, r.Created
	switch {
	case r.Running != "":
		return lifecycle.BackupWaiting, "waiting for the backup " + r.Running + " to end"
	case r.Instance == nil:
		obstacle = "the instance " + r.InstanceName + " does not exist"
	case !r.HasBucket:
		obstacle = "there is no bucket: set spec.s3, or spec.backup.s3 on the instance"
	case !meta.IsStatusConditionTrue(r.Instance.Status.Conditions, api.ConditionAvailable) && !servesReads(r.Instance.Status):
		obstacle = fmt.Sprintf("the instance %s is not available; it is %s", r.InstanceName, cmp.Or(r.Instance.Status.Phase, api.PhasePending))
		// One that has queued for long must not fail for a moment's failover.
		if available := meta.FindStatusCondition(r.Instance.Status.Conditions, api.ConditionAvailable); available != nil && available.LastTransitionTime.After(since) {
			since = available.LastTransitionTime.Time
		}
	}
	switch {
	case obstacle == "":
		return lifecycle.BackupCleared, saving
	case r.Now.Sub(since) > pendingLimit:
		return lifecycle.BackupGivenUp, obstacle
	}
	return lifecycle.BackupWaiting, obstacle
}

// servesReads is for a standby, which is never Available.
func servesReads(status api.ValkeyStatus) bool {
	isReadOnly := status.Source != nil && status.Source.State != api.SourceCopying && status.Source.State != api.SourceCutOver
	return isReadOnly && status.ReadyMembers > 0 && lifecycle.Allowed(status.Phase).Exposure == lifecycle.RouteToHealthy
}

const saving = "saving the snapshots"

// FollowBackup says what a running backup's Job means.
func FollowBackup(job Job, instanceExists bool) (lifecycle.BackupEvent, string) {
	switch {
	case job.Succeeded:
		return lifecycle.BackupSaved, ""
	case job.Failed:
		return lifecycle.BackupGivenUp, job.Message
	case !instanceExists:
		return lifecycle.BackupGivenUp, "the instance was deleted during the backup"
	}
	return lifecycle.BackupWaiting, cmp.Or(job.Message, saving)
}

// saverLimit is how long a deletion waits for the pod that was making the backup, whose node may be gone.
const saverLimit = time.Minute

// Folder is the place in a bucket of a backup that is being deleted.
type Folder struct {
	// Job is the one that empties it.
	Job Job
	// Saving is true while the backup's own pod may still write there, and Waited is the time since the deletion began.
	Saving bool
	Waited time.Duration
	// Unusable is what keeps a Job from using the bucket.
	Unusable string
	// Copy is true when another resource made the folder, and Copied when a copy of this one that stays names it.
	Copy, Copied bool
}

// Clearing is the next step in emptying a Folder.
type Clearing int

// The steps.
const (
	ClearingWaits Clearing = iota
	ClearingStarts
	ClearingStartsOver
	ClearingEnds
)

// ClearFolder decides the next step. Where the folder cannot be emptied it ends all the same, and says why the files stay.
func ClearFolder(f Folder) (step Clearing, obstacle string) {
	switch {
	case f.Copy:
		// The original may live on where this operator cannot see, such as in another Kubernetes cluster.
		return ClearingEnds, "this ValkeyBackup is a copy, and only the one that made the files deletes them"
	case f.Copied && !f.Job.Exists:
		return ClearingEnds, "a copy of this ValkeyBackup still needs the files"
	case f.Job.Failed:
		return ClearingEnds, f.Job.Message
	case f.Job.Lost:
		return ClearingStartsOver, ""
	case f.Job.Succeeded:
		return ClearingEnds, ""
	case f.Job.Exists || f.Saving && f.Waited < saverLimit:
		return ClearingWaits, ""
	case f.Unusable != "":
		return ClearingEnds, f.Unusable
	}
	return ClearingStarts, ""
}
