package kube

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestAResizeLastsUntilEveryFigureIsThere(t *testing.T) {
	size := func(cpu, memory string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
	}
	running := corev1.ContainerStatus{
		State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}, AllocatedResources: size("1m", "1Gi"),
		Resources: &corev1.ResourceRequirements{Requests: size("2m", "1Gi"), Limits: size("10m", "2Gi")},
	}
	for name, c := range map[string]struct {
		requests, limits corev1.ResourceList
		awaits           bool
	}{
		"only rounded":   {size("1m", "1024Mi"), size("5m", "2Gi"), false},
		"CPU request":    {size("2m", "1Gi"), size("10m", "2Gi"), true},
		"memory request": {size("1m", "2Gi"), size("10m", "2Gi"), true},
		"CPU limit":      {size("1m", "1Gi"), size("1", "2Gi"), true},
		"memory limit":   {size("1m", "1Gi"), size("10m", "3Gi"), true},
	} {
		if got := AwaitsResize(corev1.ResourceRequirements{Requests: c.requests, Limits: c.limits}, running); got != c.awaits {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestOnlyOurOwnContainersLastWordsAreRepeated(t *testing.T) {
	for name, repeated := range map[string]bool{"valkey": true, "sidecar": false} {
		ended := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error", Message: "last words"}}
		trouble := PodTrouble(&corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: name, State: ended}}}})
		if !strings.Contains(trouble, name) || strings.Contains(trouble, "last words") != repeated {
			t.Errorf("the trouble of %s is %q", name, trouble)
		}
	}
}
