// Package jobs starts and reads the Jobs that talk to S3, for both the backup and the instance controller.
package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/backup/task"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// annotationSecrets holds a hash of the versions of the Secrets that a Job started with.
const annotationSecrets = "valkeeper.dev/secrets"

// Lag is how far the cache of pods may be behind that of Jobs. It is also how often an unfinished Job is polled.
const Lag = 10 * time.Second

// Runner keeps the Jobs of one resource.
type Runner struct {
	Cluster *kube.Cluster
	Writer  *kube.Writer
	// Instance names and labels the Jobs. Its owner is theirs.
	Instance render.Instance
}

// TemplateError is what is wrong with the pod template of a Job.
type TemplateError struct{ error }

// Unusable says which of a bucket's Secrets does not exist, or "". A pod would wait for it without a word.
func (r Runner) Unusable(s3 api.S3) string {
	for _, name := range []string{s3.CredentialsSecret, s3.CASecret} {
		if _, exists := r.Cluster.AllSecrets.Get(r.Instance.Namespace, name); name != "" && !exists {
			return "Secret " + name + " does not exist"
		}
	}
	return ""
}

func (r Runner) secretVersions(s3 api.S3) string {
	var versions []string
	for _, name := range []string{s3.CredentialsSecret, s3.CASecret} {
		if secret, exists := r.Cluster.AllSecrets.Get(r.Instance.Namespace, name); exists {
			versions = append(versions, secret.ResourceVersion)
		}
	}
	return spec.Digest(versions)
}

// BoundsOf returns what a namespace demands of containers.
func BoundsOf(cluster *kube.Cluster, namespace string) render.Bounds {
	return render.BoundsOf(cluster.LimitRanges.InNamespace(namespace), cluster.Quotas.InNamespace(namespace))
}

// Start makes a Job.
func (r Runner) Start(ctx context.Context, t render.Transfer) error {
	in := r.Instance
	in.Bounds = BoundsOf(r.Cluster, in.Namespace)
	if len(in.Spec.ValidateCommon()) > 0 {
		in.Spec.CommonLabels, in.Spec.CommonAnnotations = nil, nil // The instance is Stalled for them, and still needs its backups.
	}
	job, errs := in.Job(t)
	if len(errs) > 0 {
		return TemplateError{errs.ToAggregate()}
	}
	metav1.SetMetaDataAnnotation(&job.ObjectMeta, annotationSecrets, r.secretVersions(t.Location.S3))
	return r.Writer.Save(ctx, r.Cluster.Jobs.Kind, job)
}

// Prune deletes the resource's Jobs but the named one, with their pods.
func (r Runner) Prune(ctx context.Context, but string) error {
	for _, job := range r.Cluster.Jobs.OfInstance(r.key()) {
		if job.Name != but && job.DeletionTimestamp == nil && r.owns(job) {
			if err := r.Writer.Delete(ctx, r.Cluster.Jobs.Kind, job.Namespace, job.Name, job.UID, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// Outdated reports whether a Job started with other Secrets than there are now, so that its failure may be cured.
func (r Runner) Outdated(t render.Transfer) bool {
	job, exists := r.Cluster.Jobs.Get(r.Instance.Namespace, t.Name)
	return exists && job.Annotations[annotationSecrets] != r.secretVersions(t.Location.S3)
}

// Busy reports whether a pod of the named Job may still run, even if the Job is gone.
func (r Runner) Busy(name string) bool {
	return slices.ContainsFunc(r.Cluster.Pods.OfInstance(r.key()), func(pod *corev1.Pod) bool {
		return pod.Labels[batchv1.JobNameLabel] == name && ending(pod) == nil && pod.Status.Phase != corev1.PodFailed
	})
}

func (r Runner) key() cache.ObjectName {
	return cache.NewObjectName(r.Instance.Namespace, r.Instance.Name)
}

func (r Runner) owns(job *batchv1.Job) bool {
	owner := metav1.GetControllerOfNoCopy(job)
	return owner != nil && owner.UID == r.Instance.Owner.UID
}

// Observe says how a Job is doing. It goes by the pods where it can, which know first and know why.
func (r Runner) Observe(name string) plan.Job {
	job, exists := r.Cluster.Jobs.Get(r.Instance.Namespace, name)
	if !exists || !r.owns(job) {
		return plan.Job{Name: name}
	}
	pods := slices.DeleteFunc(r.Cluster.Pods.OfInstance(r.key()), func(pod *corev1.Pod) bool { return !metav1.IsControlledBy(pod, job) })
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	seen := judge(job, pods, time.Now())
	if len(pods) == 0 && !seen.Lost {
		seen = withRefusal(seen, r.Cluster.PodRefusal(job, time.Time{}), time.Since(job.CreationTimestamp.Time))
	}
	return seen
}

// refusalLimit is how long a Job may wait for a quota to have room. A backup that waited for ever would hold up all later ones.
const refusalLimit = 10 * time.Minute

// withRefusal adds the reason why Kubernetes makes no pod for a Job, if there is one.
func withRefusal(seen plan.Job, refusal string, age time.Duration) plan.Job {
	if refusal != "" {
		seen.Message, seen.Failed = "Kubernetes refuses the pod of Job "+seen.Name+": "+refusal, seen.Failed || age > refusalLimit
	}
	return seen
}

func judge(job *batchv1.Job, pods []*corev1.Pod, now time.Time) plan.Job {
	seen := plan.Job{Name: job.Name, Exists: true}
	var cause, trouble string
	for _, pod := range pods {
		switch ended := ending(pod); {
		case ended == nil:
			trouble = kube.PodTrouble(pod)
			// Kubernetes replaces no pod, and fails no Job, until this one has ended.
			seen.Lost = seen.Lost || pod.DeletionTimestamp != nil && now.Sub(pod.DeletionTimestamp.Time) > Lag
		case ended.ExitCode == 0:
			answer := []byte(ended.Message)
			seen.Succeeded = json.Unmarshal(answer, &seen.Contents) == nil && json.Unmarshal(answer, &seen.Conversion) == nil
		default:
			cause = cmp.Or(ended.Message, fmt.Sprintf("its pod ended with code %d (%s)", ended.ExitCode, ended.Reason))
			seen.Failed = seen.Failed || ended.ExitCode == task.ExitHopeless
		}
	}
	for _, condition := range job.Status.Conditions {
		settled := now.Sub(condition.LastTransitionTime.Time) > Lag
		switch {
		case condition.Status != corev1.ConditionTrue:
		case (condition.Type == batchv1.JobFailed || condition.Type == batchv1.JobFailureTarget) && (cause != "" || settled):
			seen.Failed, cause = true, cmp.Or(cause, condition.Message)
		case condition.Type == batchv1.JobComplete && settled && !seen.Succeeded:
			seen.Lost = true
		}
	}
	switch {
	case seen.Succeeded:
		seen.Failed, seen.Lost = false, false
	case seen.Failed:
		seen.Message, seen.Lost = cause, false
	case trouble != "":
		seen.Message = "the pod of Job " + job.Name + " does not run: " + trouble
	case cause != "":
		seen.Message = "trying again after: " + cause
	case len(pods) == 0 && now.Sub(job.CreationTimestamp.Time) > Lag:
		seen.Message = "Job " + job.Name + " has no pod; its Events say why"
	}
	return seen
}

func ending(pod *corev1.Pod) *corev1.ContainerStateTerminated {
	return kube.ContainerStatus(pod, names.BackupContainer).State.Terminated
}
