package backup

import (
	"encoding/json"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
)

var noon = time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)

// finished returns a backup that has ended with the event, and carries its result.
func finished(t *testing.T, event lifecycle.BackupEvent) *reconcile {
	t.Helper()
	r := &reconcile{backup: &api.ValkeyBackup{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "night-ly", UID: "first"},
		Spec:       api.ValkeyBackupSpec{InstanceName: "cache", S3: &api.S3{Bucket: "bucket"}},
	}}
	r.backup.Status = nextStatus(api.ValkeyBackupStatus{Phase: api.BackupRunning, Location: r.location()}, event, "why", noon)
	encoded, err := json.Marshal(result{r.backup.Status, r.resultOf()})
	if err != nil {
		t.Fatal(err)
	}
	r.backup.Annotations = map[string]string{annotationResult: string(encoded)}
	return r
}

func TestFinishedStatusStaysAsItIs(t *testing.T) {
	for event, condition := range map[lifecycle.BackupEvent]string{lifecycle.BackupSaved: api.ConditionReady, lifecycle.BackupGivenUp: api.ConditionStalled} {
		first := finished(t, event).backup.Status
		later := nextStatus(first, lifecycle.BackupCleared, first.Message, noon.Add(time.Hour))
		if later.Phase != first.Phase || !later.CompletionTime.Time.Equal(noon) || !meta.IsStatusConditionTrue(later.Conditions, condition) {
			t.Errorf("after %s the status becomes %+v", event, later)
		}
	}
}

func TestResultCountsOnlyUnderItsOwnName(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*api.ValkeyBackup)
		counts bool
	}{
		"the status is erased":      {func(b *api.ValkeyBackup) { b.Status = api.ValkeyBackupStatus{} }, true},
		"a copy in a new namespace": {func(b *api.ValkeyBackup) { b.Namespace, b.UID = "other", "second" }, true},
		"a copy under another name": {func(b *api.ValkeyBackup) { b.Name = "night" }, false},
		"a copy for a new instance": {func(b *api.ValkeyBackup) { b.Spec.InstanceName = "queue" }, false},
		"a mangled annotation":      {func(b *api.ValkeyBackup) { b.Annotations[annotationResult] = "{" }, false},
		"Completed with no location": {func(b *api.ValkeyBackup) {
			b.Annotations[annotationResult] = `{"phase":"Completed","of":"cache/night-ly"}`
		}, false},
		"Failed with no location": {func(b *api.ValkeyBackup) {
			b.Annotations[annotationResult] = `{"phase":"Failed","of":"cache/night-ly"}`
		}, true},
	} {
		r := finished(t, lifecycle.BackupSaved)
		test.change(r.backup)
		if _, counts := r.savedResult(); counts != test.counts {
			t.Errorf("%s: the result counts: %v", name, counts)
		}
	}
}

func TestFilesBelongToTheBackupThatMadeThem(t *testing.T) {
	original := finished(t, lifecycle.BackupSaved)
	copied := &reconcile{backup: original.backup.DeepCopy()}
	copied.backup.UID = "second"
	if original.isCopy() || !copied.isCopy() || copied.location().Path == original.location().Path {
		t.Error("a copy is not told from the original, or would write to its folder")
	}
	both := []*api.ValkeyBackup{original.backup, copied.backup}
	if original.isCopied(both[:1]) || !original.isCopied(both) {
		t.Error("the files are not kept for the copy, or are kept with none")
	}
	copied.backup.DeletionTimestamp = &metav1.Time{}
	if original.isCopied(both) {
		t.Error("the files are kept for a copy that is being deleted")
	}
}
