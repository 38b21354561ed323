package kube

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// ContainerStatus returns the status of one of a pod's containers, which is empty until the kubelet reports it.
func ContainerStatus(pod *corev1.Pod, name string) corev1.ContainerStatus {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == name {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// PodTrouble says in Kubernetes' words why a pod does not run, or "" if it does or is merely starting.
func PodTrouble(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return "it cannot be scheduled (" + condition.Reason + "): " + condition.Message
		}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting := status.State.Waiting
		ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		switch {
		case status.State.Running == nil && ended != nil && ended.ExitCode != 0:
			return strings.TrimSuffix("container "+status.Name+" ended ("+ended.Reason+"): "+ended.Message, ": ")
		case waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing":
			return "container " + status.Name + " cannot start (" + waiting.Reason + "): " + waiting.Message
		}
	}
	return ""
}
