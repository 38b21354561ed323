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
func (p *pass) finalize(ctx context.Context) error {
	if !kube.HasFinalizer(p.backup) {
		return nil
	}
	if p.backup.Spec.DeletionPolicy == api.DeletionDelete && p.backup.Status.Location != nil {
		done, obstacle, err := p.emptyFolder(ctx)
		if err != nil || !done {
			p.recheck = jobs.Lag / 2
			return err
		}
		if obstacle != "" {
			message := spec.URL(*p.backup.Status.Location) + " stays in the bucket: " + obstacle
			p.log.Warn(message, zap.Stringer("resource", cache.MetaObjectToName(p.backup)))
			p.cluster.Events.Event(p.backup, corev1.EventTypeWarning, api.EventBackupLeft, message)
		}
	}
	return p.writer.SetFinalizer(ctx, p.cluster.Backups.Kind, p.backup, false)
}

func (p *pass) emptyFolder(ctx context.Context) (done bool, obstacle string, err error) {
	transfer := p.transfer(task.Delete)
	if err := p.jobs.Prune(ctx, transfer.Name); err != nil {
		return false, "", err
	}
	step, obstacle := plan.ClearFolder(plan.Folder{
		Job: p.jobs.Observe(transfer.Name), Unusable: p.jobs.Unusable(transfer.Location.S3),
		Saving: p.jobs.Busy(p.transfer(task.Save).Name), Waited: time.Since(p.backup.DeletionTimestamp.Time),
		Copy: p.isCopy(), Copied: p.isCopied(p.cluster.Backups.All()),
	})
	switch step {
	case plan.ClearingStarts:
		if err = p.jobs.Start(ctx, transfer); isFinal(err) {
			return true, err.Error(), nil
		}
	case plan.ClearingStartsOver:
		err = p.jobs.Prune(ctx, "")
	case plan.ClearingWaits, plan.ClearingEnds:
	}
	return step == plan.ClearingEnds, obstacle, err
}
