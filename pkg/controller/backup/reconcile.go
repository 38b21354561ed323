package backup

import (
	"cmp"
	"context"
	"errors"
	"path"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/backup/task"
	"valkeeper.dev/valkeeper/pkg/controller/jobs"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// reconcile is the work on one backup, from one reading of the caches.
type reconcile struct {
	*Controller
	backup *api.ValkeyBackup
	// instance is nil when it does not exist.
	instance     *api.Valkey
	jobs         jobs.Runner
	requeueAfter time.Duration
}

func (c *Controller) newReconcile(backup *api.ValkeyBackup) *reconcile {
	r := &reconcile{Controller: c, backup: backup}
	in := render.Instance{Namespace: backup.Namespace, Name: backup.Spec.InstanceName, Owner: render.Owner(kind, backup.Name, backup.UID), AgentImage: c.image}
	r.instance, _ = c.cluster.Valkeys.Get(in.Namespace, in.Name)
	if r.instance != nil {
		in.Spec = spec.Spec{ValkeySpec: r.instance.Spec}
	}
	r.jobs = jobs.Runner{Cluster: c.cluster, Writer: &c.writer, Instance: in}
	return r
}

func (r *reconcile) run(ctx context.Context) error {
	saved, hasResult := r.savedResult()
	statusWasErased := hasResult && !r.backup.Status.Finished()
	if statusWasErased {
		return r.report(ctx, saved, lifecycle.BackupWaiting, saved.Message)
	}
	if r.backup.DeletionTimestamp != nil {
		return r.finalize(ctx)
	}
	if err := r.syncFinalizer(ctx); err != nil {
		return err
	}
	if r.backup.Status.Finished() {
		return errors.Join(r.saveResult(ctx, r.backup.Status), r.jobs.Prune(ctx, ""))
	}
	r.requeueAfter = jobs.Lag / 2
	status := *r.backup.Status.DeepCopy()
	if r.instance != nil {
		status.InstanceUID = cmp.Or(status.InstanceUID, types.UID(r.backup.Labels[api.LabelScheduledBy]), r.instance.UID)
		if status.InstanceUID != r.instance.UID {
			return r.report(ctx, status, lifecycle.BackupGivenUp, "the instance was deleted, and another has its name")
		}
	}
	hasStarted := status.Phase == api.BackupRunning && status.Location != nil && !r.isCopy()
	if !hasStarted {
		return r.start(ctx, status)
	}
	return r.followJob(ctx, status)
}

// start stores the location before any Job writes there, so that deleting the backup always finds its files.
func (r *reconcile) start(ctx context.Context, status api.ValkeyBackupStatus) error {
	status.Phase = api.BackupPending
	event, message := plan.ClearBackup(r.request())
	if event == lifecycle.BackupCleared {
		status.Location, status.StartTime = r.location(), new(metav1.Now())
	}
	return r.report(ctx, status, event, message)
}

// followJob makes the Job that saves the backup, and reports how that is doing.
func (r *reconcile) followJob(ctx context.Context, status api.ValkeyBackupStatus) error {
	transfer := r.transfer(task.Save)
	job := r.jobs.Observe(transfer.Name)
	event, message := plan.FollowBackup(job, r.instance != nil && r.instance.DeletionTimestamp == nil)
	switch {
	case event != lifecycle.BackupWaiting:
		status.Contents = job.Contents
	case job.Lost:
		return r.jobs.Prune(ctx, "")
	case !job.Exists:
		if err := r.jobs.Start(ctx, transfer); isFinal(err) {
			event, message = lifecycle.BackupGivenUp, err.Error()
		} else if err != nil {
			return err
		}
	}
	return r.report(ctx, status, event, message)
}

// isFinal reports whether a Job could not be made, and never will be.
func isFinal(err error) bool {
	_, invalid := errors.AsType[jobs.TemplateError](err)
	return invalid || kube.IsRefused(err)
}

func (r *reconcile) request() plan.BackupRequest {
	request := plan.BackupRequest{Now: time.Now(), Created: r.backup.CreationTimestamp.Time, InstanceName: r.backup.Spec.InstanceName, Instance: r.instance}
	if location := r.location(); location != nil {
		request.HasBucket, request.Unusable = true, r.jobs.Unusable(location.S3)
	}
	for _, other := range r.cluster.Backups.OfInstance(cache.NewObjectName(r.backup.Namespace, r.backup.Spec.InstanceName)) {
		if other.UID != r.backup.UID && other.Status.Phase == api.BackupRunning && other.DeletionTimestamp == nil {
			request.Running = other.Name
		}
	}
	return request
}

// location returns where the backup is to go, or nil if nothing says. The UID keeps it apart from an earlier backup of
// the same name.
func (r *reconcile) location() *api.Location {
	s3 := r.backup.Spec.S3
	if s3 == nil && r.jobs.Instance.Spec.Backup != nil {
		s3 = &r.jobs.Instance.Spec.Backup.S3
	}
	if s3 == nil {
		return nil
	}
	return &api.Location{S3: *s3, Path: path.Join(r.backup.Namespace, r.backup.Spec.InstanceName, r.backup.Name+"-"+r.id())}
}

func (r *reconcile) id() string { return spec.Digest(r.backup.UID)[:8] }

func (r *reconcile) transfer(verb task.Verb) render.Transfer {
	return render.Transfer{
		Name: names.Job(r.backup.Spec.InstanceName, string(verb), r.id()), Verb: verb, Location: *r.backup.Status.Location,
		PodTemplate:  cmp.Or(r.backup.Spec.PodTemplate, r.jobs.Instance.Spec.Backups().PodTemplate),
		TemplatePath: field.NewPath("spec", "podTemplate"),
	}
}
