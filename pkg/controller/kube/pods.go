package kube

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/pkg/names"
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
			trouble := "container " + status.Name + " ended (" + ended.Reason + ")"
			if ended.Message != "" && names.IsOwnContainer(status.Name) {
				trouble += ": " + ended.Message
			} else if ended.Reason == "OOMKilled" {
				trouble += ": it ran out of memory, so raise its limit"
			}
			return trouble
		case waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing":
			return "container " + status.Name + " cannot start (" + waiting.Reason + "): " + waiting.Message
		}
	}
	return ""
}

// HasRun reports whether a container has ever been started.
func HasRun(container corev1.ContainerStatus) bool {
	return container.ContainerID != "" || container.RestartCount > 0
}

// PodHoldup says what a pod waits for, other than its main container's own start, or "".
func PodHoldup(pod *corev1.Pod, main corev1.ContainerStatus) string {
	if !HasRun(main) {
		return "its pod has not started, perhaps for want of a volume's source; the pod's Events say why"
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionFalse && main.Ready {
			return "its pod is not ready: " + condition.Message
		}
	}
	return ""
}

// leastCPULimit is the lowest that the kernel takes, in thousandths of a core. The kubelet raises a lower one to it.
const leastCPULimit = 10

// AwaitsResize reports whether the kubelet has yet to give a running container its CPU and memory.
func AwaitsResize(wanted corev1.ResourceRequirements, container corev1.ContainerStatus) bool {
	if container.State.Running == nil || container.Resources == nil {
		return false
	}
	// Requests are compared with what the node has admitted, since those that the runtime reports are rounded.
	admitted, limits := container.AllocatedResources, container.Resources.Limits
	if admitted != nil && (!admitted.Cpu().Equal(*wanted.Requests.Cpu()) || !admitted.Memory().Equal(*wanted.Requests.Memory())) {
		return true
	}
	return limits.Memory().Value() != wanted.Limits.Memory().Value() ||
		max(limits.Cpu().MilliValue(), leastCPULimit) != max(wanted.Limits.Cpu().MilliValue(), leastCPULimit)
}

// IsDataClaim reports whether a pod's volume holds a member's data and outlives the pod.
func IsDataClaim(volume corev1.Volume) bool {
	return volume.Name == names.DataVolume && volume.PersistentVolumeClaim != nil
}
