package backup

import (
	"context"
	"encoding/json"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
)

// This file holds every write to a ValkeyBackup.

// syncFinalizer gives the finalizer only to a backup whose files are to be deleted with it.
func (r *reconcile) syncFinalizer(ctx context.Context) error {
	deletesFiles := r.backup.Spec.DeletionPolicy == api.DeletionDelete
	return r.writer.SetFinalizer(ctx, r.cluster.Backups.Kind, r.backup, deletesFiles)
}

func (r *reconcile) removeFinalizer(ctx context.Context) error {
	return r.writer.SetFinalizer(ctx, r.cluster.Backups.Kind, r.backup, false)
}

// report writes the status after an event, if that has changed, and makes an Event of a new phase.
func (r *reconcile) report(ctx context.Context, status api.ValkeyBackupStatus, event lifecycle.BackupEvent, message string) error {
	before := r.backup.Status
	status = nextStatus(status, event, message, time.Now())
	if equality.Semantic.DeepEqual(before, status) {
		return nil
	}
	// The annotation first, so that no copy of a finished backup lacks it.
	if err := r.saveResult(ctx, status); err != nil {
		return err
	}
	r.backup.Status = status
	if err := r.writer.SaveStatus(ctx, r.cluster.Backups.Kind, r.backup); err != nil || before.Phase == status.Phase {
		return err
	}
	severity := corev1.EventTypeNormal
	if status.Phase == api.BackupFailed {
		severity = corev1.EventTypeWarning
	}
	r.log.Info(status.Message, zap.Stringer("resource", cache.MetaObjectToName(r.backup)), zap.String("phase", string(status.Phase)))
	r.cluster.Events.Event(r.backup, severity, string(status.Phase), status.Message)
	return nil
}

// saveResult stores a final status in the annotation, unless that has one already.
func (r *reconcile) saveResult(ctx context.Context, status api.ValkeyBackupStatus) error {
	if _, saved := r.savedResult(); saved || !status.Finished() {
		return nil
	}
	status.Conditions = nil
	encoded, err := json.Marshal(result{status, r.resultOf()})
	if err != nil || string(encoded) == r.backup.Annotations[annotationResult] {
		return err
	}
	change := kube.Metadata{ResourceVersion: r.backup.ResourceVersion, Annotations: map[string]*string{annotationResult: new(string(encoded))}}
	saved, err := r.writer.PatchMetadata(ctx, r.cluster.Backups.Kind, r.backup.Namespace, r.backup.Name, change)
	if saved != "" {
		r.backup.ResourceVersion = saved
	}
	return err
}
