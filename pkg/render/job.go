package render

import (
	"encoding/json"
	"path"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/backup/task"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

const (
	caVolume = "valkeeper-s3-ca"
	// Kubernetes spreads jobRetries over a little more than a minute.
	jobRetries = 3
	// The deadlines end a Job whose pod never starts, which would hold up every later one.
	transferDeadline = 12 * time.Hour
	errandDeadline   = 5 * time.Minute
)

// Transfer is the work of one Job that talks to S3.
type Transfer struct {
	Name     string
	Verb     task.Verb
	Location api.Location
	// Paths are files below Location. Left out when there are none, they change no digest that a Job is named by.
	Paths *[]string `json:",omitempty"`
	// Attempt is that of a restore.
	Attempt int64
	// PodTemplate is the user's patch, and TemplatePath the field that it came from.
	PodTemplate  *runtime.RawExtension
	TemplatePath *field.Path
}

// Job returns the Job for a transfer, or what is wrong with its pod template.
func (in Instance) Job(t Transfer) (*batchv1.Job, field.ErrorList) {
	base := in.baseJobPod(t)
	template, errs := patched(base, t.PodTemplate, t.TemplatePath)
	template.ObjectMeta = CommonOf(in.Spec).under(template.ObjectMeta)
	in.Bounds.fit(template.Spec.Containers, names.BackupContainer, base.Spec.Containers[0].Resources, jobSizing)
	deadline := errandDeadline
	if t.Verb.NeedsMembers() {
		deadline = transferDeadline
	}
	meta := in.Meta(t.Name)
	meta.Labels = merged(meta.Labels, in.jobLabels())
	return &batchv1.Job{ObjectMeta: meta, Spec: batchv1.JobSpec{
		Template: template, BackoffLimit: new(int32(jobRetries)), ActiveDeadlineSeconds: new(int64(deadline.Seconds())),
		PodReplacementPolicy: new(batchv1.Failed),
		PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
			Action: batchv1.PodFailurePolicyActionFailJob,
			OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{
				ContainerName: new(names.BackupContainer), Operator: batchv1.PodFailurePolicyOnExitCodesOpIn, Values: []int32{task.ExitHopeless},
			},
		}}},
	}}, errs
}

// jobLabels let the instance's NetworkPolicy admit a Job, and match none of its Services or budgets.
func (in Instance) jobLabels() map[string]string {
	return merged(Labels(in.Name), map[string]string{api.LabelComponent: api.ComponentBackup})
}

func (in Instance) baseJobPod(t Transfer) corev1.PodTemplateSpec {
	s3 := t.Location.S3
	container := corev1.Container{
		Name: names.BackupContainer, Image: in.AgentImage, ImagePullPolicy: corev1.PullIfNotPresent,
		Command: []string{"/valkeeper-backup"}, Env: jobEnv(t), SecurityContext: restricted(),
		Resources: corev1.ResourceRequirements{Requests: jobSizing.requests.DeepCopy()},
	}
	var volumes []corev1.Volume
	mount := func(volume, secret, key, dir string) {
		volumes = append(volumes, secretVolume(volume, secret, key))
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: dir, ReadOnly: true})
	}
	if t.Verb.NeedsMembers() {
		mount(bundleVolume, names.Config(in.Name), protocol.BundleFile, protocol.BundleDir)
	}
	if s3.CASecret != "" {
		mount(caVolume, s3.CASecret, path.Base(task.CAFile), path.Dir(task.CAFile))
	}
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: in.jobLabels()}, Spec: corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
		ImagePullSecrets: in.Spec.ImagePullSecrets, Containers: []corev1.Container{container}, Volumes: volumes,
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}}
}

func jobEnv(t Transfer) []corev1.EnvVar {
	s3 := t.Location.S3
	encryption := ptr.Deref(s3.Encryption, api.Encryption{})
	encoded, _ := json.Marshal(task.Task{ // Strings and numbers always encode.
		Verb: t.Verb, Endpoint: s3.Endpoint, Region: s3.Region, Bucket: s3.Bucket, Key: task.Key(s3.Prefix, t.Location.Path),
		Files: t.Paths, CredentialsSecret: s3.CredentialsSecret, Attempt: t.Attempt,
		Addressing: string(s3.Addressing), Encryption: string(encryption.Type), KMSKey: encryption.KeyID,
	})
	// The kubelet would expand $(NAME) in a path.
	env := []corev1.EnvVar{{Name: task.Variable, Value: strings.ReplaceAll(string(encoded), "$", `\u0024`)}}
	if s3.CredentialsSecret == "" {
		return env
	}
	for _, key := range []string{task.AccessKey, task.SecretKey, task.SessionToken} {
		// Optional, so that the Job starts and says which key is missing.
		variable := fromSecret(key, s3.CredentialsSecret, key)
		variable.ValueFrom.SecretKeyRef.Optional = new(true)
		env = append(env, variable)
	}
	return env
}
