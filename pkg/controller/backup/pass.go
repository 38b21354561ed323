package backup

import (
	"cmp"
	"context"
	"errors"
	"path"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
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

// pass is one look at one backup.
type pass struct {
	*Controller
	backup *api.ValkeyBackup
	// instance is nil when it does not exist.
	instance *api.Valkey
	jobs     jobs.Runner
	recheck  time.Duration
}

func (c *Controller) newPass(backup *api.ValkeyBackup) *pass {
	p := &pass{Controller: c, backup: backup}
	in := render.Instance{Namespace: backup.Namespace, Name: backup.Spec.InstanceName, Owner: render.Owner(kind, backup.Name, backup.UID), AgentImage: c.image}
	if p.instance, _ = c.cluster.Valkeys.Get(in.Namespace, in.Name); p.instance != nil {
		in.Spec = spec.Spec{ValkeySpec: p.instance.Spec}
	}
	p.jobs = jobs.Runner{Cluster: c.cluster, Writer: &c.writer, Instance: in}
	return p
}

func (p *pass) run(ctx context.Context) error {
	if kept, ok := p.keptResult(); ok && !p.backup.Status.Finished() {
		return p.report(ctx, kept, lifecycle.BackupWaiting, kept.Message)
	}
	if p.backup.DeletionTimestamp != nil {
		return p.finalize(ctx)
	}
	if err := p.writer.SetFinalizer(ctx, p.cluster.Backups.Kind, p.backup, p.backup.Spec.DeletionPolicy == api.DeletionDelete); err != nil {
		return err
	}
	if p.backup.Status.Finished() {
		return errors.Join(p.keepResult(ctx, p.backup.Status), p.jobs.Prune(ctx, ""))
	}
	p.recheck = jobs.Lag / 2
	status := *p.backup.Status.DeepCopy()
	if p.instance != nil {
		status.InstanceUID = cmp.Or(status.InstanceUID, types.UID(p.backup.Labels[api.LabelScheduledBy]), p.instance.UID)
		if status.InstanceUID != p.instance.UID {
			return p.report(ctx, status, lifecycle.BackupGivenUp, "the instance was deleted, and another has its name")
		}
	}
	if status.Phase != api.BackupRunning || status.Location == nil || p.isCopy() {
		// The location is stored before any Job writes there, so that deleting the backup always finds its files.
		status.Phase = api.BackupPending
		event, message := plan.ClearBackup(p.request())
		if event == lifecycle.BackupCleared {
			status.Location, status.StartTime = p.location(), new(metav1.Now())
		}
		return p.report(ctx, status, event, message)
	}

	transfer := p.transfer(task.Save)
	job := p.jobs.Observe(transfer.Name)
	event, message := plan.FollowBackup(job, p.instance != nil && p.instance.DeletionTimestamp == nil)
	switch {
	case event != lifecycle.BackupWaiting:
		status.Contents = job.Contents
	case job.Lost:
		return p.jobs.Prune(ctx, "")
	case !job.Exists:
		if err := p.jobs.Start(ctx, transfer); isFinal(err) {
			event, message = lifecycle.BackupGivenUp, err.Error()
		} else if err != nil {
			return err
		}
	}
	return p.report(ctx, status, event, message)
}

// isFinal reports whether a Job could not be made, and never will be.
func isFinal(err error) bool {
	_, invalid := errors.AsType[jobs.TemplateError](err)
	return invalid || kube.IsRefused(err)
}

func (p *pass) request() plan.BackupRequest {
	request := plan.BackupRequest{Now: time.Now(), Created: p.backup.CreationTimestamp.Time, InstanceName: p.backup.Spec.InstanceName, Instance: p.instance}
	if location := p.location(); location != nil {
		request.HasBucket, request.Unusable = true, p.jobs.Unusable(location.S3)
	}
	for _, other := range p.cluster.Backups.OfInstance(cache.NewObjectName(p.backup.Namespace, p.backup.Spec.InstanceName)) {
		if other.UID != p.backup.UID && other.Status.Phase == api.BackupRunning && other.DeletionTimestamp == nil {
			request.Running = other.Name
		}
	}
	return request
}

// location returns where the backup is to go, or nil if nothing says. The UID keeps it apart from an earlier backup of
// the same name.
func (p *pass) location() *api.Location {
	s3 := p.backup.Spec.S3
	if s3 == nil && p.jobs.Instance.Spec.Backup != nil {
		s3 = &p.jobs.Instance.Spec.Backup.S3
	}
	if s3 == nil {
		return nil
	}
	return &api.Location{S3: *s3, Path: path.Join(p.backup.Namespace, p.backup.Spec.InstanceName, p.backup.Name+"-"+p.id())}
}

func (p *pass) id() string { return spec.Digest(p.backup.UID)[:8] }

func (p *pass) transfer(verb task.Verb) render.Transfer {
	return render.Transfer{
		Name: names.Job(p.backup.Spec.InstanceName, string(verb), p.id()), Verb: verb, Location: *p.backup.Status.Location,
		PodTemplate:  cmp.Or(p.backup.Spec.PodTemplate, p.jobs.Instance.Spec.Backups().PodTemplate),
		TemplatePath: field.NewPath("spec", "podTemplate"),
	}
}

func (p *pass) report(ctx context.Context, status api.ValkeyBackupStatus, event lifecycle.BackupEvent, message string) error {
	before := p.backup.Status
	status.Phase, status.Message = lifecycle.NextBackup(status.Phase, event), message
	if status.Phase == api.BackupCompleted {
		status.Message = "saved to " + spec.URL(*status.Location)
	}
	if status.Finished() && status.CompletionTime == nil {
		status.CompletionTime = new(metav1.Now())
	}
	conditions := kube.Conditions{List: &status.Conditions}
	conditions.Set(api.ConditionReady, status.Phase == api.BackupCompleted, string(status.Phase), status.Message)
	conditions.Set(api.ConditionStalled, status.Phase == api.BackupFailed, string(status.Phase), "")
	if equality.Semantic.DeepEqual(before, status) {
		return nil
	}
	// The annotation first, so that no copy of a finished backup lacks it.
	if err := p.keepResult(ctx, status); err != nil {
		return err
	}
	p.backup.Status = status
	if err := p.writer.SaveStatus(ctx, p.cluster.Backups.Kind, p.backup); err != nil || before.Phase == status.Phase {
		return err
	}
	severity := corev1.EventTypeNormal
	if status.Phase == api.BackupFailed {
		severity = corev1.EventTypeWarning
	}
	p.log.Info(status.Message, zap.Stringer("resource", cache.MetaObjectToName(p.backup)), zap.String("phase", string(status.Phase)))
	p.cluster.Events.Event(p.backup, severity, string(status.Phase), status.Message)
	return nil
}
