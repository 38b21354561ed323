package render

import (
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// followerLeavesAfter is how many seconds a follower stays on a silent node. A second one is harmless, and by Kubernetes'
// default the source's backlog would be long gone.
const followerLeavesAfter = 10

var followerSizing = sizing{requests: cpuAndMemory("1m", "150Mi"), limits: cpuAndMemory("1", "512Mi"), alone: true}

// Follower returns the Deployment that follows spec.source, or what is wrong with its pod template.
func (in Instance) Follower() (*appsv1.Deployment, field.ErrorList) {
	selector := map[string]string{api.LabelInstance: in.Name, api.LabelComponent: api.ComponentFollower}
	base := in.baseFollowerPod(merged(Labels(in.Name), selector))
	template, errs := patched(base, ptr.Deref(in.Spec.Source, api.Source{}).PodTemplate, field.NewPath("spec", "source", "podTemplate"))
	template.ObjectMeta = CommonOf(in.Spec).under(template.ObjectMeta)
	in.Bounds.fit(template.Spec.Containers, names.FollowerContainer, base.Spec.Containers[0].Resources, followerSizing)
	// A patch replaces the whole list.
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		template.Spec.Tolerations = append(template.Spec.Tolerations, corev1.Toleration{
			Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(followerLeavesAfter)),
		})
	}
	meta := in.Meta(names.Follower(in.Name))
	maps.Copy(meta.Labels, selector)
	return &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(1)), RevisionHistoryLimit: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: selector}, Template: template,
		// Recreate would wait for a pod on a lost node.
		Strategy: appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{
			MaxSurge: new(intstr.FromInt32(0)), MaxUnavailable: new(intstr.FromInt32(1)),
		}},
	}}, errs
}

func (in Instance) baseFollowerPod(labels map[string]string) corev1.PodTemplateSpec {
	container := corev1.Container{
		Name: names.FollowerContainer, Image: in.AgentImage, ImagePullPolicy: corev1.PullIfNotPresent, Command: []string{"/valkeeper-follower"},
		Env:       []corev1.EnvVar{fromPod("POD_NAME", "metadata.name"), fromPod("VALKEEPER_NAMESPACE", "metadata.namespace")},
		Resources: corev1.ResourceRequirements{Requests: followerSizing.requests.DeepCopy()}, SecurityContext: restricted(),
		LivenessProbe: probe(protocol.PathLive, 20, 6),
		VolumeMounts: []corev1.VolumeMount{
			{Name: runVolume, MountPath: protocol.RunDir},
			{Name: bundleVolume, MountPath: protocol.BundleDir, ReadOnly: true},
			{Name: names.DataVolume, MountPath: protocol.DataDir},
		},
	}
	annotations := map[string]string{AnnotationAgentImage: in.AgentImage, annotationSafeToEvict: runVolume + "," + names.DataVolume}
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: annotations}, Spec: corev1.PodSpec{
		AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false), TerminationGracePeriodSeconds: new(int64(5)),
		ImagePullSecrets: in.Spec.ImagePullSecrets, Containers: []corev1.Container{container},
		Volumes: []corev1.Volume{
			emptyDir(runVolume, corev1.StorageMediumMemory), secretVolume(bundleVolume, names.Config(in.Name), protocol.BundleFile),
			emptyDir(names.DataVolume, corev1.StorageMediumDefault),
		},
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}}
}
