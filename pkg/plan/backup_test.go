package plan

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// endedBackup takes its times in seconds after noon.
func endedBackup(name string, phase api.BackupPhase, created, started, ended int) *api.ValkeyBackup {
	at := func(seconds int) *metav1.Time {
		return new(metav1.NewTime(noon.Add(time.Duration(seconds) * time.Second)))
	}
	return &api.ValkeyBackup{
		ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: *at(created)},
		Status:     api.ValkeyBackupStatus{Phase: phase, StartTime: at(started), CompletionTime: at(ended)},
	}
}

func TestLatestBackupIsTheSameInAnyOrder(t *testing.T) {
	for _, phase := range []api.BackupPhase{api.BackupCompleted, api.BackupFailed} {
		for why, earlier := range map[string]*api.ValkeyBackup{
			"ended earlier":   endedBackup("earlier", phase, 6, 6, 7),
			"started earlier": endedBackup("earlier", phase, 6, 6, 8),
			"created earlier": endedBackup("earlier", phase, 4, 8, 8),
		} {
			later := endedBackup("later", phase, 5, 8, 8)
			reported := LatestBackups(nil, []*api.ValkeyBackup{earlier}, noon)
			for _, backups := range [][]*api.ValkeyBackup{{earlier, later}, {later, earlier}} {
				status := LatestBackups(reported, backups, noon)
				latest := status.LastFailure
				if phase == api.BackupCompleted {
					latest = status.LastSuccess
				}
				if latest.Name != "later" {
					t.Errorf("the latest %s backup is the one that %s", phase, why)
				}
			}
		}
	}
}

func TestLatestBackupOutlastsItsResource(t *testing.T) {
	old, recent := endedBackup("old", api.BackupCompleted, 1, 1, 2), endedBackup("recent", api.BackupCompleted, 3, 3, 4)
	reported := LatestBackups(nil, []*api.ValkeyBackup{old, recent}, noon)
	if status := LatestBackups(reported, []*api.ValkeyBackup{old}, noon); status.LastSuccess.Name != "recent" {
		t.Errorf("the latest is %s", status.LastSuccess.Name)
	}
	if status := LatestBackups(nil, []*api.ValkeyBackup{old, recent}, noon.Add(time.Minute)); status != nil {
		t.Errorf("an instance inherits %+v from an earlier one of its name", status)
	}
}

func TestClearingAFolderAlwaysEnds(t *testing.T) {
	for name, c := range map[string]struct {
		folder Folder
		want   Clearing
		left   string
	}{
		"nothing in the way":       {Folder{}, ClearingStarts, ""},
		"the saver still writes":   {Folder{Saving: true}, ClearingWaits, ""},
		"the saver never ends":     {Folder{Saving: true, Waited: time.Hour}, ClearingStarts, ""},
		"the credentials are gone": {Folder{Unusable: "no Secret"}, ClearingEnds, "no Secret"},
		"the Job runs":             {Folder{Job: Job{Exists: true}, Unusable: "no Secret"}, ClearingWaits, ""},
		"the Job is lost":          {Folder{Job: Job{Exists: true, Lost: true}}, ClearingStartsOver, ""},
		"the Job failed":           {Folder{Job: Job{Exists: true, Failed: true, Message: "denied"}}, ClearingEnds, "denied"},
		"it is a copy":             {Folder{Copy: true}, ClearingEnds, "this ValkeyBackup is a copy, and only the one that made the files deletes them"},
		"it has a copy":            {Folder{Copied: true}, ClearingEnds, "a copy of this ValkeyBackup still needs the files"},
		"the Job succeeded":        {Folder{Job: Job{Exists: true, Succeeded: true}}, ClearingEnds, ""},
	} {
		if got, left := ClearFolder(c.folder); got != c.want || left != c.left {
			t.Errorf("%s: got %v, %q", name, got, left)
		}
	}
}
