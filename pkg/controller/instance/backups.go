package instance

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plan"
)

// keepSchedule makes the backup that is due, and deletes those beyond spec.backup.keep.
func (p *pass) keepSchedule(ctx context.Context, serving bool) error {
	accepted := p.stored.state.Accepted
	schedule, _ := accepted.Schedule() // A spec with errors is never accepted.
	if !p.stored.state.Formed || schedule == nil && p.stored.state.ScheduledAt.IsZero() {
		return nil
	}
	rota := plan.Schedule(plan.Timetable{
		Now: time.Now().UTC(), Schedule: schedule, Since: p.stored.state.ScheduledAt, Keep: accepted.Keep(), Serving: serving, Backups: p.describeBackups(),
	})
	if !rota.Next.IsZero() {
		p.recheckIn(max(time.Until(rota.Next), time.Millisecond))
	}
	if !rota.Due.IsZero() {
		if err := p.writer.Save(ctx, p.cluster.Backups.Kind, p.instance().ScheduledBackup(rota.Due)); err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	for _, name := range rota.Prune {
		if backup, exists := p.cluster.Backups.Get(p.key.Namespace, name); exists {
			p.fail(p.writer.Delete(ctx, p.cluster.Backups.Kind, backup.Namespace, name, backup.UID, nil))
		}
	}
	next := p.stored.state
	next.ScheduledAt = rota.Since
	return p.saveState(ctx, next)
}

func (p *pass) describeBackups() []plan.Backup {
	restoring := p.cluster.Valkeys.Restoring()
	var backups []plan.Backup
	for _, backup := range p.cluster.Backups.OfInstance(p.key) {
		if backup.DeletionTimestamp != nil {
			continue
		}
		backups = append(backups, plan.Backup{
			Name: backup.Name, Created: plan.BackupCreated(backup), Phase: backup.Status.Phase,
			Scheduled: backup.Labels[api.LabelScheduledBy] == string(p.uid),
			InUse:     slices.ContainsFunc(restoring, func(valkey *api.Valkey) bool { return plan.RestoresFrom(valkey, backup) }),
		})
	}
	return backups
}
