package instance

import (
	"cmp"
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/util/validation/field"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/backup/task"
	"valkeeper.dev/valkeeper/pkg/controller/jobs"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// restores finds backups, and runs the Jobs that inspect and load them.
type restores struct{ *client }

func (r restores) jobs() jobs.Runner {
	return jobs.Runner{Cluster: r.cluster, Writer: r.writer, Instance: r.instance(reconcile.Desired{Spec: r.subject.spec()})}
}

func (r restores) Locate(ctx context.Context, wanted spec.Spec) (reconcile.Source, reconcile.Result) {
	source, from := reconcile.Source{}, wanted.RestoreFrom
	source.Restore = state.Restore{PodTemplate: wanted.RestoreTemplate(), Asked: wanted.RestoreDigest()}
	if from.BackupName == "" {
		source.Restore.From, source.Restore.Paths = api.Location{S3: *from.S3, Path: from.Path}, from.Paths
	} else {
		backup, _ := r.cluster.Backups.Get(r.key.Namespace, from.BackupName)
		if result := checkBackup(from.BackupName, backup); result.Waiting != "" {
			return source, result
		}
		source.Restore.From, source.Contents = *backup.Status.Location, backup.Status.Contents
		source.Restore.PodTemplate = cmp.Or(source.Restore.PodTemplate, backup.Spec.PodTemplate)
	}
	if unusable := r.jobs().Unusable(source.Restore.From.S3); unusable != "" {
		return source, awaitSource("waiting to restore: " + unusable)
	}
	if from.BackupName == "" {
		return r.inspect(ctx, source)
	}
	source.Found = true
	return source, reconcile.Result{}
}

// checkBackup waits unless a ValkeyBackup, which may be nil, can be restored.
func checkBackup(name string, backup *api.ValkeyBackup) reconcile.Result {
	switch {
	case backup == nil:
		return reconcile.Result{Waiting: "waiting for the ValkeyBackup " + name + ", which does not exist"}
	case backup.DeletionTimestamp != nil:
		return reconcile.CannotRestore("the ValkeyBackup %s is being deleted: name another in spec.restoreFrom.backupName", name)
	case backup.Status.Phase == api.BackupFailed:
		return reconcile.CannotRestore("the ValkeyBackup %s has failed: name another in spec.restoreFrom.backupName", name)
	case backup.Status.Phase != api.BackupCompleted || backup.Status.Location == nil || backup.Status.Shards < 1:
		return reconcile.Result{Waiting: "waiting for the ValkeyBackup " + name + " to complete"}
	}
	return reconcile.Result{}
}

// awaitSource is for what may come without any watch of the instance telling, such as a Secret.
func awaitSource(what string) reconcile.Result {
	return reconcile.Result{Waiting: what, RequeueAfter: jobs.Lag / 2}
}

// inspect has a Job read what a path holds.
func (r restores) inspect(ctx context.Context, source reconcile.Source) (reconcile.Source, reconcile.Result) {
	transfer, reading := r.transfer(task.Inspect, source.Restore), "reading "+spec.URL(source.Restore.From)
	job, result := r.syncJob(ctx, transfer)
	source.Inspecting, source.Found, source.Contents = true, job.Succeeded, job.Contents
	source.Restore.Converted = job.Conversion.Converted
	switch {
	case job.Succeeded:
		return source, result
	case job.Failed:
		return source, result.And(reconcile.CannotRestore("%s; correct spec.restoreFrom, or delete Job %s to try again", job.Message, job.Name))
	case job.Exists:
		return source, result.And(awaitSource(cmp.Or(job.Message, reading)))
	}
	err := r.jobs().Start(ctx, transfer)
	if invalid, ok := errors.AsType[jobs.TemplateError](err); ok {
		err = &reconcile.StallError{Reason: api.ReasonInvalidSpec, Message: invalid.Error()}
	}
	result.Fail(err)
	return source, result.And(awaitSource(reading))
}

func (r restores) transfer(verb task.Verb, restore state.Restore) render.Transfer {
	transfer := render.Transfer{
		Verb: verb, Location: restore.From, Paths: restore.Paths, Attempt: restore.Attempt,
		PodTemplate: restore.PodTemplate, TemplatePath: field.NewPath("spec", "restoreFrom", "podTemplate"),
	}
	transfer.Name = names.Job(r.key.Name, string(verb), spec.Digest([]string{spec.Digest(transfer), string(r.owner.UID)})[:8])
	return transfer
}

// syncJob deletes the instance's other Jobs, and this one if it is worth another run.
func (r restores) syncJob(ctx context.Context, transfer render.Transfer) (plan.Job, reconcile.Result) {
	job, kept := r.jobs().Observe(transfer.Name), transfer.Name
	if job.Lost || job.Failed && r.jobs().Outdated(transfer) {
		job, kept = plan.Job{Name: job.Name, Exists: true}, ""
	}
	if r.subject.spec().Paused {
		return job, reconcile.Result{}
	}
	return job, reconcile.Failed(r.jobs().Prune(ctx, kept))
}

func (r restores) SyncJob(ctx context.Context, restore state.Restore) (plan.Job, reconcile.Result) {
	return r.syncJob(ctx, r.transfer(task.Restore, restore))
}

func (r restores) StartJob(ctx context.Context, restore state.Restore) error {
	return r.jobs().Start(ctx, r.transfer(task.Restore, restore))
}
