package plan

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/robfig/cron/v3"
	"pgregory.net/rapid"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func hourly(since time.Time, backups ...Backup) Timetable {
	return Timetable{Now: noon, Schedule: cron.Every(time.Hour), Since: since, Keep: 2, Serving: true, Backups: backups}
}

func TestScheduleCatchesUpOnce(t *testing.T) {
	first := Schedule(hourly(noon.Add(-72 * time.Hour)))
	second := Schedule(hourly(first.Since))
	if first.Due.IsZero() || !second.Due.IsZero() || !second.Next.Equal(noon.Add(time.Hour)) {
		t.Errorf("after three days the rota is %+v, and then %+v", first, second)
	}
}

func TestScheduleHoldsBack(t *testing.T) {
	overdue := noon.Add(-2 * time.Hour)
	stopped := hourly(overdue)
	stopped.Serving = false
	for name, timetable := range map[string]Timetable{
		"the last one runs":       hourly(overdue, Backup{Scheduled: true, Phase: api.BackupRunning}),
		"the last one is unseen":  hourly(overdue, Backup{Scheduled: true}),
		"the instance is stopped": stopped,
	} {
		if rota := Schedule(timetable); !rota.Due.IsZero() || !rota.Since.Equal(overdue) {
			t.Errorf("%s: %+v", name, rota)
		}
	}
	if rota := Schedule(hourly(time.Time{})); !rota.Due.IsZero() || !rota.Since.Equal(noon) {
		t.Errorf("a new schedule gives %+v", rota)
	}
}

func TestPruningSparesWhatItMust(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var backups []Backup
		for i := range rapid.IntRange(0, 12).Draw(t, "count") {
			backups = append(backups, Backup{
				Name: fmt.Sprint(i), Created: noon.Add(-time.Duration(i) * time.Hour),
				Phase:     rapid.SampledFrom([]api.BackupPhase{"", api.BackupRunning, api.BackupCompleted, api.BackupFailed}).Draw(t, "phase"),
				Scheduled: rapid.Bool().Draw(t, "scheduled"), InUse: rapid.Bool().Draw(t, "inUse"),
			})
		}
		timetable := hourly(noon, rapid.Permutation(backups).Draw(t, "order")...)
		pruned, newer := Schedule(timetable).Prune, 0
		for _, b := range backups {
			good := b.Scheduled && b.Phase == api.BackupCompleted
			want := good && newer >= timetable.Keep && !b.InUse
			if got := slices.Contains(pruned, b.Name); got != want && (!b.Scheduled || b.InUse || b.Phase != api.BackupFailed) {
				t.Fatalf("%+v: pruned is %t", b, got)
			}
			newer += btoi(good)
		}
	})
}
