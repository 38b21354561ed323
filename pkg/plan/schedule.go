package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/robfig/cron/v3"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// keptFailures is how many failed scheduled backups stay to show their cause.
const keptFailures = 3

// Backup is one of an instance's ValkeyBackups.
type Backup struct {
	Name    string
	Created time.Time
	Phase   api.BackupPhase
	// Scheduled is true when this very instance's schedule made it.
	Scheduled bool
	// InUse is true while another instance is being restored from it.
	InUse bool
}

// BackupCreated returns when a backup was first asked for, or near enough. A resource that has been applied again is
// younger than its data, and must not push newer backups out.
func BackupCreated(backup *api.ValkeyBackup) time.Time {
	if ran := cmp.Or(backup.Status.StartTime, backup.Status.CompletionTime); ran.Before(&backup.CreationTimestamp) {
		return ran.Time
	}
	return backup.CreationTimestamp.Time
}

// Timetable is what decides an instance's scheduled backups.
type Timetable struct {
	Now time.Time
	// Schedule is nil if there is none. Since is when it was set, or last made a backup.
	Schedule cron.Schedule
	Since    time.Time
	Keep     int
	// Serving is true when the instance could be backed up now.
	Serving bool
	// Backups leaves out those that are being deleted.
	Backups []Backup
}

// Rota is what to do about a Timetable.
type Rota struct {
	// Due is the time of the backup to make now, or zero. It names the backup, so a reconcile that is repeated makes no second.
	Due time.Time
	// Since is to be stored once that backup exists.
	Since time.Time
	// Next is when to reconcile again, or zero.
	Next  time.Time
	Prune []string
}

// Schedule makes at most one backup however many were missed, and none while the last is unfinished.
func Schedule(t Timetable) Rota {
	if t.Schedule == nil {
		return Rota{}
	}
	own := those(t.Backups, func(b Backup) bool { return b.Scheduled })
	rota := Rota{Since: t.Since, Prune: surplus(own, t.Keep)}
	if t.Since.IsZero() {
		rota.Since = t.Now
	}
	idle := all(own, func(b Backup) bool { return api.ValkeyBackupStatus{Phase: b.Phase}.Finished() })
	switch due := t.Schedule.Next(rota.Since); {
	case due.After(t.Now):
		rota.Next = due
	case idle && t.Serving && !due.IsZero():
		rota.Due, rota.Since, rota.Next = due, t.Now, t.Schedule.Next(t.Now)
	}
	return rota
}

// surplus counts completed and failed backups apart, so that no run of failures pushes a good one out.
func surplus(backups []Backup, keep int) []string {
	slices.SortFunc(backups, func(a, b Backup) int { return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(b.Name, a.Name)) })
	room := map[api.BackupPhase]int{api.BackupCompleted: keep, api.BackupFailed: keptFailures}
	var names []string
	for _, b := range backups {
		if left, finished := room[b.Phase]; left > 0 {
			room[b.Phase]--
		} else if finished && !b.InUse {
			names = append(names, b.Name)
		}
	}
	return names
}
