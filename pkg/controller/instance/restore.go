package instance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/backup/task"
	"valkeeper.dev/valkeeper/pkg/controller/jobs"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

func (p *pass) jobs() jobs.Runner {
	return jobs.Runner{Cluster: p.cluster, Writer: p.writer, Instance: p.instanceOf(p.subject.spec())}
}

// startRestore puts a new attempt in the state once the spec's source has been found fit, and reports false until then.
func (p *pass) startRestore(ctx context.Context, wanted spec.Spec) bool {
	restore := state.Restore{PodTemplate: wanted.RestoreTemplate(), Asked: wanted.RestoreDigest()}
	locate := p.inspect
	if wanted.RestoreFrom.BackupName != "" {
		locate = p.lookUpBackup
	}
	contents, known := locate(ctx, *wanted.RestoreFrom, &restore)
	if !known {
		return false
	}
	if problem := plan.Unrestorable(wanted, contents); problem != "" {
		p.cannotRestore("%s cannot be restored: %s", spec.URL(restore.From), problem)
		return false
	}
	restore.Shards = int(contents.Shards)
	p.stored.state = plan.StartRestore(p.stored.state, wanted, restore, time.Now())
	return true
}

// cannotRestore also keeps an earlier attempt, from another source, from making the instance Ready.
func (p *pass) cannotRestore(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	p.stall(api.ReasonRestoreFailed, err)
	p.await(err.Error())
}

// awaitSource is for what may come without any watch of the instance telling, such as a Secret.
func (p *pass) awaitSource(what string) {
	p.await(what)
	p.recheckIn(jobs.Lag / 2)
}

func (p *pass) lookUpBackup(_ context.Context, from api.RestoreFrom, restore *state.Restore) (api.Contents, bool) {
	switch backup, exists := p.cluster.Backups.Get(p.key.Namespace, from.BackupName); {
	case !exists:
		p.await("waiting for the ValkeyBackup " + from.BackupName + ", which does not exist")
	case backup.DeletionTimestamp != nil:
		p.cannotRestore("the ValkeyBackup %s is being deleted: name another in spec.restoreFrom.backupName", from.BackupName)
	case backup.Status.Phase == api.BackupFailed:
		p.cannotRestore("the ValkeyBackup %s has failed: name another in spec.restoreFrom.backupName", from.BackupName)
	case backup.Status.Phase != api.BackupCompleted || backup.Status.Location == nil || backup.Status.Shards < 1:
		p.await("waiting for the ValkeyBackup " + from.BackupName + " to complete")
	default:
		restore.From, restore.PodTemplate = *backup.Status.Location, cmp.Or(restore.PodTemplate, backup.Spec.PodTemplate)
		return backup.Status.Contents, p.bucketIsUsable(restore.From.S3)
	}
	return api.Contents{}, false
}

func (p *pass) bucketIsUsable(s3 api.S3) bool {
	unusable := p.jobs().Unusable(s3)
	if unusable != "" {
		p.awaitSource("waiting to restore: " + unusable)
	}
	return unusable == ""
}

// inspect has a Job read what a path holds.
func (p *pass) inspect(ctx context.Context, from api.RestoreFrom, restore *state.Restore) (api.Contents, bool) {
	if restore.From = (api.Location{S3: *from.S3, Path: from.Path}); !p.bucketIsUsable(*from.S3) {
		return api.Contents{}, false
	}
	transfer := p.transfer(task.Inspect, *restore)
	p.inspecting = true
	job := p.keepJob(ctx, transfer)
	switch {
	case job.Succeeded:
	case job.Failed:
		p.cannotRestore("%s; correct spec.restoreFrom, or delete Job %s to try again", job.Message, job.Name)
	case job.Exists:
		p.awaitSource(cmp.Or(job.Message, "reading "+spec.URL(restore.From)))
	default:
		p.failJob(p.jobs().Start(ctx, transfer))
		p.awaitSource("reading " + spec.URL(restore.From))
	}
	return job.Contents, job.Succeeded
}

func (p *pass) failJob(err error) {
	if invalid, ok := errors.AsType[jobs.TemplateError](err); ok {
		p.stall(api.ReasonInvalidSpec, invalid)
	} else {
		p.fail(err)
	}
}

func (p *pass) transfer(verb task.Verb, restore state.Restore) render.Transfer {
	transfer := render.Transfer{
		Verb: verb, Location: restore.From, Attempt: restore.Attempt,
		PodTemplate: restore.PodTemplate, TemplatePath: field.NewPath("spec", "restoreFrom", "podTemplate"),
	}
	transfer.Name = names.Job(p.key.Name, string(verb), spec.Digest([]string{spec.Digest(transfer), string(p.uid)})[:8])
	return transfer
}

// keepJob deletes the instance's other Jobs, and this one if it is worth another run.
func (p *pass) keepJob(ctx context.Context, transfer render.Transfer) plan.Job {
	job, kept := p.jobs().Observe(transfer.Name), transfer.Name
	if job.Lost || job.Failed && p.jobs().Outdated(transfer) {
		job, kept = plan.Job{Name: job.Name, Exists: true}, ""
	}
	if !p.paused() {
		p.fail(p.jobs().Prune(ctx, kept))
	}
	return job
}

// observeRestoreJob also clears the Jobs away once the restore is over.
func (p *pass) observeRestoreJob(ctx context.Context) plan.Job {
	switch restore := p.stored.state.Restore; {
	case p.inspecting && p.waiting != "":
		return plan.Job{Exists: true} // The source is about to change.
	case restore != nil:
		return p.keepJob(ctx, p.transfer(task.Restore, *restore))
	case !p.paused():
		p.fail(p.jobs().Prune(ctx, ""))
	}
	return plan.Job{}
}

func (p *pass) startRestoreJob(ctx context.Context) error {
	if p.stored.bundle.Restore == nil || p.stored.bundle.Restore.Attempt != p.stored.state.Restore.Attempt {
		return kube.ErrStale
	}
	return p.jobs().Start(ctx, p.transfer(task.Restore, *p.stored.state.Restore))
}

// bundledRestore returns what the agents need to know of the restore, or nil.
func (p *pass) bundledRestore() *protocol.Restore {
	restore := p.stored.state.Restore
	if restore == nil {
		return nil
	}
	bundled := &protocol.Restore{Attempt: restore.Attempt}
	for shard := range restore.Shards {
		bundled.Loaders = append(bundled.Loaders, names.Pod(names.Shard(p.key.Name, shard), plan.LoaderOrdinal))
	}
	return bundled
}
