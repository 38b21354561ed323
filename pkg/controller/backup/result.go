package backup

import (
	"context"
	"encoding/json"
	"strings"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
)

// annotationResult holds a finished backup's status. With the instance gone, nothing else could tell an erased one again.
const annotationResult = "valkeeper.dev/result"

func (p *pass) keepResult(ctx context.Context) error {
	if _, kept := p.keptResult(); kept || p.backup.Status.Location == nil {
		return nil
	}
	status := p.backup.Status
	status.Conditions = nil
	encoded, err := json.Marshal(status)
	if err != nil || string(encoded) == p.backup.Annotations[annotationResult] {
		return err
	}
	change := kube.Metadata{UID: p.backup.UID, Annotations: map[string]*string{annotationResult: new(string(encoded))}}
	_, err = p.writer.PatchMetadata(ctx, p.cluster.Backups.Kind, p.backup.Namespace, p.backup.Name, change)
	return err
}

// keptResult ignores one that was copied from another resource, whose files are not this one's to delete.
func (p *pass) keptResult() (api.ValkeyBackupStatus, bool) {
	var status api.ValkeyBackupStatus
	err := json.Unmarshal([]byte(p.backup.Annotations[annotationResult]), &status)
	return status, err == nil && status.Finished() && status.Location != nil && strings.HasSuffix(status.Location.Path, p.id())
}
