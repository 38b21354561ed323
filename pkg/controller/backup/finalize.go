package backup

import (
	"context"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/backup/task"
	"valkeeper.dev/valkeeper/pkg/controller/jobs"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// finalize has a Job empty the backup's folder. Where that cannot be done the files stay, so deletion always ends: a
// namespace that is being deleted, for one, takes no new Job.
func (r *reconcile) finalize(ctx context.Context) error {
	if !kube.HasFinalizer(r.backup) {
		return nil
	}
	if r.backup.Spec.DeletionPolicy == api.DeletionDelete && r.backup.Status.Location != nil {
		done, obstacle, err := r.emptyFolder(ctx)
		if err != nil || !done {
			r.requeueAfter = jobs.Lag / 2
			return err
		}
		if obstacle != "" {
			message := spec.URL(*r.backup.Status.Location) + " stays in the bucket: " + obstacle
			r.log.Warn(message, zap.Stringer("resource", cache.MetaObjectToName(r.backup)))
			r.cluster.Events.Event(r.backup, corev1.EventTypeWarning, api.EventBackupLeft, message)
		}
	}
	return r.removeFinalizer(ctx)
}

func (r *reconcile) emptyFolder(ctx context.Context) (done bool, obstacle string, err error) {
	transfer := r.transfer(task.Delete)
	if err := r.jobs.Prune(ctx, transfer.Name); err != nil {
		return false, "", err
	}
	step, obstacle := plan.ClearFolder(plan.Folder{
		Job: r.jobs.Observe(transfer.Name), Unusable: r.jobs.Unusable(transfer.Location.S3),
		Saving: r.jobs.Busy(r.transfer(task.Save).Name), Waited: time.Since(r.backup.DeletionTimestamp.Time),
		Copy: r.isCopy(), Copied: r.isCopied(r.cluster.Backups.All()),
	})
	switch step {
	case plan.ClearingStarts:
		err = r.jobs.Start(ctx, transfer)
		if isFinal(err) {
			return true, err.Error(), nil
		}
	case plan.ClearingStartsOver:
		err = r.jobs.Prune(ctx, "")
	case plan.ClearingWaits, plan.ClearingEnds:
	}
	return step == plan.ClearingEnds, obstacle, err
}
