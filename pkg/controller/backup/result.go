package backup

import (
	"context"
	"encoding/json"
	"path"
	"slices"
	"strings"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// annotationResult holds a finished backup's status. With the instance gone, nothing else could tell an erased one again.
// It also goes with a copy of the resource, which has neither the status nor the UID.
const annotationResult = "valkeeper.dev/result"

// result is what annotationResult holds.
type result struct {
	api.ValkeyBackupStatus
	// Of is <instance>/<backup>, for one that failed before it had a folder to tell by.
	Of string `json:"of,omitempty"`
}

// subject returns the <instance>/<backup> that the result is of.
func (r result) subject() string {
	if r.Location == nil {
		return r.Of
	}
	_, folder, _ := strings.Cut(r.Location.Path, "/")
	return folder[:max(strings.LastIndex(folder, "-"), 0)]
}

func (p *pass) subject() string { return path.Join(p.backup.Spec.InstanceName, p.backup.Name) }

// keepResult stores a final status in the annotation, unless that has one already.
func (p *pass) keepResult(ctx context.Context, status api.ValkeyBackupStatus) error {
	if _, kept := p.keptResult(); kept || !status.Finished() {
		return nil
	}
	status.Conditions = nil
	encoded, err := json.Marshal(result{status, p.subject()})
	if err != nil || string(encoded) == p.backup.Annotations[annotationResult] {
		return err
	}
	change := kube.Metadata{ResourceVersion: p.backup.ResourceVersion, Annotations: map[string]*string{annotationResult: new(string(encoded))}}
	saved, err := p.writer.PatchMetadata(ctx, p.cluster.Backups.Kind, p.backup.Namespace, p.backup.Name, change)
	if saved != "" {
		p.backup.ResourceVersion = saved
	}
	return err
}

// keptResult ignores one that was copied under another name, which asks for a new backup.
func (p *pass) keptResult() (api.ValkeyBackupStatus, bool) {
	var kept result
	err := json.Unmarshal([]byte(p.backup.Annotations[annotationResult]), &kept)
	usable := kept.Phase == api.BackupFailed || kept.Phase == api.BackupCompleted && kept.Location != nil
	return kept.ValkeyBackupStatus, err == nil && usable && kept.subject() == p.subject()
}

// isCopy reports whether another resource made the backup's folder.
func (p *pass) isCopy() bool { return !strings.HasSuffix(p.backup.Status.Location.Path, "-"+p.id()) }

// isCopied reports whether one of the other backups is Completed on the strength of this one's files.
func (p *pass) isCopied(backups []*api.ValkeyBackup) bool {
	return slices.ContainsFunc(backups, func(other *api.ValkeyBackup) bool {
		return other.UID != p.backup.UID && other.DeletionTimestamp == nil && other.Status.Phase == api.BackupCompleted &&
			other.Status.Location != nil && spec.URL(*other.Status.Location) == spec.URL(*p.backup.Status.Location)
	})
}
