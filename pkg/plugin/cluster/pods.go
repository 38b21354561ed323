package cluster

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
)

// IsServer reports whether a pod of an instance is a data member.
func IsServer(pod corev1.Pod) bool { return pod.Labels[api.LabelComponent] == api.ComponentServer }

// IsSentinel reports whether a pod of an instance is a Sentinel.
func IsSentinel(pod corev1.Pod) bool { return pod.Labels[api.LabelComponent] == api.ComponentSentinel }

// IsPrimary reports whether the client Service takes a pod for a primary.
func IsPrimary(pod corev1.Pod) bool { return pod.Labels[api.LabelRole] == string(api.RolePrimary) }

// IsReady reports whether a pod takes clients, and is not on its way out.
func IsReady(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// IsRunning reports whether a pod has a container to run a command in.
func IsRunning(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.Name == names.ServerContainer && s.State.Running != nil
	})
}

// Reachable returns the data members that can run a command: ready primaries, then ready replicas, then the rest.
func Reachable(pods []corev1.Pod) []corev1.Pod {
	rank := func(pod corev1.Pod) int {
		switch {
		case !IsReady(pod):
			return 2
		case !IsPrimary(pod):
			return 1
		}
		return 0
	}
	members := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return !IsServer(pod) || !IsRunning(pod) })
	slices.SortStableFunc(members, func(a, b corev1.Pod) int { return cmp.Compare(rank(a), rank(b)) })
	return members
}

// Names returns the pods' names.
func Names(pods []corev1.Pod) []string {
	all := make([]string, len(pods))
	for i, pod := range pods {
		all[i] = pod.Name
	}
	return all
}
