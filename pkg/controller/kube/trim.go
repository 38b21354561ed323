package kube

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/names"
)

// trim drops what no controller reads, before an object is cached.
func trim(item any) (any, error) {
	switch object := item.(type) {
	case *corev1.Service:
		object.ManagedFields = othersFields(object)
	case *appsv1.StatefulSet:
		object.ManagedFields = othersFields(object)
	case *networkingv1.NetworkPolicy:
		object.ManagedFields = othersFields(object)
	case metav1.Object:
		object.SetManagedFields(nil)
	}
	switch object := item.(type) {
	case *corev1.Pod:
		containers, volumes := object.Spec.Containers, object.Spec.Volumes
		object.Spec = corev1.PodSpec{NodeName: object.Spec.NodeName}
		if i := slices.IndexFunc(volumes, IsDataClaim); i >= 0 {
			object.Spec.Volumes = []corev1.Volume{volumes[i]}
		}
		if i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == names.ServerContainer }); i >= 0 {
			object.Spec.Containers = []corev1.Container{{Name: containers[i].Name, Image: containers[i].Image, Resources: containers[i].Resources}}
		}
	case *batchv1.Job:
		object.Spec = batchv1.JobSpec{}
	case *corev1.ResourceQuota:
		object.Annotations, object.Status = nil, corev1.ResourceQuotaStatus{}
	case *corev1.LimitRange:
		object.Annotations = nil
	case *corev1.Node:
		return trimNode(object), nil
	case *metav1.PartialObjectMetadata:
		// Annotations go too: kubectl apply keeps a copy of a Secret's data in one.
		object.TypeMeta, object.Labels, object.Annotations, object.OwnerReferences = metav1.TypeMeta{}, nil, nil, nil
	}
	return item, nil
}

func trimNode(node *corev1.Node) *corev1.Node {
	trimmed := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion,
			Labels: map[string]string{corev1.LabelTopologyZone: node.Labels[corev1.LabelTopologyZone]},
		},
		Spec:   corev1.NodeSpec{Unschedulable: node.Spec.Unschedulable, Taints: node.Spec.Taints},
		Status: corev1.NodeStatus{Addresses: node.Status.Addresses},
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			trimmed.Status.Conditions = []corev1.NodeCondition{{Type: condition.Type, Status: condition.Status, LastTransitionTime: condition.LastTransitionTime}}
		}
	}
	return trimmed
}
