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
	"valkeeper.dev/valkeeper/pkg/spec"
)

// saverLimit is how long a deletion waits for the pod that was making the backup, whose node may be gone.
const saverLimit = time.Minute

// finalize has a Job empty the backup's folder. Where that cannot be done the files stay, so deletion always ends: a
// namespace that is being deleted, for one, takes no new Job.
func (p *pass) finalize(ctx context.Context) error {
	if !kube.HasFinalizer(p.backup) {
		return nil
	}
	if p.backup.Spec.DeletionPolicy == api.DeletionDelete && p.backup.Status.Location != nil {
		done, obstacle, err := p.emptyFolder(ctx)
		if err != nil || !done && obstacle == "" {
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
	switch job := p.jobs.Observe(transfer.Name); {
	case job.Failed:
		return false, job.Message, nil
	case job.Lost:
		return false, "", p.jobs.Prune(ctx, "")
	case job.Exists:
		return job.Succeeded, "", nil
	case p.jobs.Busy(p.transfer(task.Save).Name) && time.Since(p.backup.DeletionTimestamp.Time) < saverLimit:
		return false, "", nil
	}
	if unusable := p.jobs.Unusable(transfer.Location.S3); unusable != "" {
		return false, unusable, nil
	}
	if err = p.jobs.Start(ctx, transfer); isFinal(err) {
		return false, err.Error(), nil
	}
	return false, "", err
}
