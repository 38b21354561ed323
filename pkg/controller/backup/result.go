package backup

import (
	"encoding/json"
	"path"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// annotationResult holds a finished backup's status. Once the instance is gone, an erased status could not be rebuilt otherwise.
// It also goes with a copy of the resource, which has neither the status nor the UID.
const annotationResult = "valkeeper.dev/result"

// result is what annotationResult holds.
type result struct {
	api.ValkeyBackupStatus
	// Of is <instance>/<backup>, for one that failed before it had a folder, whose name would say the same.
	Of string `json:"of,omitempty"`
}

// resultOf returns the <instance>/<backup> that the result is of.
func (res result) resultOf() string {
	if res.Location == nil {
		return res.Of
	}
	_, folder, _ := strings.Cut(res.Location.Path, "/")
	return folder[:max(strings.LastIndex(folder, "-"), 0)]
}

func (r *reconcile) resultOf() string { return path.Join(r.backup.Spec.InstanceName, r.backup.Name) }

// savedResult ignores one that was copied under another name, which asks for a new backup.
func (r *reconcile) savedResult() (api.ValkeyBackupStatus, bool) {
	var saved result
	err := json.Unmarshal([]byte(r.backup.Annotations[annotationResult]), &saved)
	usable := saved.Phase == api.BackupFailed || saved.Phase == api.BackupCompleted && saved.Location != nil
	return saved.ValkeyBackupStatus, err == nil && usable && saved.resultOf() == r.resultOf()
}

// isCopy reports whether another resource made the backup's folder.
func (r *reconcile) isCopy() bool {
	return !strings.HasSuffix(r.backup.Status.Location.Path, "-"+r.id())
}

// isCopied reports whether one of the other backups is Completed and names this one's files.
func (r *reconcile) isCopied(backups []*api.ValkeyBackup) bool {
	return slices.ContainsFunc(backups, func(other *api.ValkeyBackup) bool {
		return other.UID != r.backup.UID && other.DeletionTimestamp == nil && other.Status.Phase == api.BackupCompleted &&
			other.Status.Location != nil && spec.URL(*other.Status.Location) == spec.URL(*r.backup.Status.Location)
	})
}

// nextStatus returns a backup's status after an event.
func nextStatus(status api.ValkeyBackupStatus, event lifecycle.BackupEvent, message string, now time.Time) api.ValkeyBackupStatus {
	status = *status.DeepCopy()
	status.Phase, status.Message = lifecycle.NextBackup(status.Phase, event), message
	if status.Phase == api.BackupCompleted {
		status.Message = "saved to " + spec.URL(*status.Location)
	}
	if status.Finished() && status.CompletionTime == nil {
		status.CompletionTime = new(metav1.NewTime(now))
	}
	conditions := kube.Conditions{List: &status.Conditions}
	conditions.Set(api.ConditionReady, status.Phase == api.BackupCompleted, string(status.Phase), status.Message)
	conditions.Set(api.ConditionStalled, status.Phase == api.BackupFailed, string(status.Phase), "")
	return status
}
