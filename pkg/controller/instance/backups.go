package instance

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/plan"
)

// backups are the ValkeyBackups of an instance.
type backups struct{ *client }

func (b backups) List() []plan.Backup {
	restoring := b.cluster.Valkeys.Restoring()
	var listed []plan.Backup
	for _, backup := range b.cluster.Backups.OfInstance(b.key) {
		if backup.DeletionTimestamp != nil {
			continue
		}
		listed = append(listed, plan.Backup{
			Name: backup.Name, Created: plan.BackupCreated(backup), Phase: backup.Status.Phase,
			Scheduled: backup.Labels[api.LabelScheduledBy] == string(b.owner.UID),
			InUse:     slices.ContainsFunc(restoring, func(valkey *api.Valkey) bool { return plan.RestoresFrom(valkey, backup) }),
		})
	}
	return listed
}

func (b backups) Create(ctx context.Context, desired reconcile.Desired, due time.Time) error {
	err := b.writer.Save(ctx, b.cluster.Backups.Kind, b.instance(desired).ScheduledBackup(due))
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func (b backups) Delete(ctx context.Context, name string) error {
	backup, exists := b.cluster.Backups.Get(b.key.Namespace, name)
	if !exists {
		return nil
	}
	return b.writer.Delete(ctx, b.cluster.Backups.Kind, backup.Namespace, name, backup.UID, nil)
}
