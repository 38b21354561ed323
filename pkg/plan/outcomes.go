package plan

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// LatestBackups returns the latest outcomes of an instance that was created at the given time. One that was reported
// stays when its resource is deleted.
func LatestBackups(reported *api.BackupStatus, backups []*api.ValkeyBackup, created time.Time) *api.BackupStatus {
	// One from before the instance is of another that had its name.
	ended := those(backups, func(b *api.ValkeyBackup) bool {
		return b.Status.CompletionTime != nil && !b.Status.CompletionTime.Time.Before(created)
	})
	slices.SortStableFunc(ended, byEnd)
	status := ptr.Deref(reported, api.BackupStatus{})
	for _, backup := range ended {
		latest, outcome := &status.LastSuccess, api.BackupOutcome{Name: backup.Name, Time: *backup.Status.CompletionTime}
		if backup.Status.Phase != api.BackupCompleted {
			latest, outcome.Message = &status.LastFailure, backup.Status.Message
		}
		if *latest == nil || !outcome.Time.Before(&(*latest).Time) {
			*latest = &outcome
		}
	}
	if status == (api.BackupStatus{}) {
		return nil
	}
	return &status
}

// byEnd orders finished backups. Times are stored in whole seconds, so two can seem to end together. An instance's backups
// run one at a time, and so the one that started later ended later.
func byEnd(a, b *api.ValkeyBackup) int {
	started := func(b *api.ValkeyBackup) time.Time { return ptr.Deref(b.Status.StartTime, metav1.Time{}).Time }
	return cmp.Or(
		a.Status.CompletionTime.Compare(b.Status.CompletionTime.Time),
		started(a).Compare(started(b)),
		a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
}
