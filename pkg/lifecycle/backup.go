package lifecycle

import api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"

// BackupEvent is what a reconcile of a backup finds.
type BackupEvent string

// The events of a backup.
const (
	// BackupWaiting: something that it needs is not there yet, or its Job is still at work.
	BackupWaiting BackupEvent = "waiting"
	// BackupCleared: it has all that it needs, and no other backup of its instance runs.
	BackupCleared BackupEvent = "cleared"
	// BackupSaved: its manifest is in the bucket.
	BackupSaved   BackupEvent = "saved"
	BackupGivenUp BackupEvent = "givenUp"
)

var backups = table[api.BackupPhase, BackupEvent]{
	{BackupCleared, []api.BackupPhase{api.BackupPending}, api.BackupRunning, nil},
	{BackupSaved, []api.BackupPhase{api.BackupRunning}, api.BackupCompleted, nil},
	{BackupGivenUp, []api.BackupPhase{api.BackupPending, api.BackupRunning}, api.BackupFailed, nil},
}

// NextBackup returns a backup's phase after an event. The reported phase may be anything, since the status can be edited.
func NextBackup(reported api.BackupPhase, event BackupEvent) api.BackupPhase {
	if reported != api.BackupRunning && reported != api.BackupCompleted && reported != api.BackupFailed {
		reported = api.BackupPending
	}
	if event == BackupWaiting {
		return reported
	}
	return backups.next(reported, event)
}

// BackupDiagram draws the machine of backups in Mermaid.
func BackupDiagram() (string, error) { return backups.diagram(api.BackupPending) }
