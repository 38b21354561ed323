package cluster

import (
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/agent/console/wire"
)

func TestSignsOfAnOperator(t *testing.T) {
	now := time.Now()
	pod := func(phase corev1.PodPhase, args ...string) []corev1.Pod {
		return []corev1.Pod{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "home", Name: "op"}, Status: corev1.PodStatus{Phase: phase},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Args: args}}},
		}}
	}
	lease := func(name, holder string, age time.Duration) []coordinationv1.Lease {
		return []coordinationv1.Lease{{ObjectMeta: metav1.ObjectMeta{Namespace: "home", Name: name}, Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &holder, LeaseDurationSeconds: new(int32(15)), RenewTime: new(metav1.NewMicroTime(now.Add(-age))),
		}}}
	}
	const own = "--namespace=$(POD_NAMESPACE)"
	for name, test := range map[string]struct {
		pods            []corev1.Pod
		leases          []coordinationv1.Lease
		namespace, want string
	}{
		"a pod":                  {pod(corev1.PodPending), lease("valkeeper", "op", 0), "shop", "pod home/op"},
		"an evicted pod":         {pod(corev1.PodFailed), nil, "shop", ""},
		"another namespace's":    {pod(corev1.PodRunning, own), lease("valkeeper-home", "op", 0), "shop", ""},
		"this namespace's":       {pod(corev1.PodRunning, own), nil, "home", "pod home/op"},
		"any namespace's":        {pod(corev1.PodRunning, own), nil, "", "pod home/op"},
		"an unknown namespace's": {pod(corev1.PodRunning, "--namespace=$(OTHER)"), nil, "shop", "pod home/op"},
		"one outside":            {nil, lease("valkeeper", "laptop", time.Second), "shop", "Lease home/valkeeper"},
		"an expired Lease":       {nil, lease("valkeeper", "laptop", time.Minute), "shop", ""},
		"a released Lease":       {nil, lease("valkeeper", "", 0), "shop", ""},
		"another program's":      {nil, lease("scheduler", "it", 0), "shop", ""},
	} {
		if got := strings.Join(signsOfOperator(test.pods, test.leases, test.namespace, now), ","); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestThePromptIsFoundWhereverTheStreamSplitsIt(t *testing.T) {
	stream := wire.Prompt + "PONG " + wire.Prompt
	for split := range len(stream) {
		var out strings.Builder
		watcher := &promptWatcher{out: &out, prompted: make(chan struct{})}
		for _, part := range []string{stream[:split], stream[split:]} {
			if n, err := watcher.Write([]byte(part)); n != len(part) || err != nil {
				t.Fatalf("wrote %d of %q: %v", n, part, err)
			}
		}
		if _, prompted := watcher.preamble(); !prompted || out.String() != "PONG "+wire.Prompt {
			t.Errorf("split at %d: prompted is %v, and the output %q", split, prompted, out.String())
		}
	}
}
