package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	operatorNamespace = "valkeeper-system"
	// operatorName is that of the Deployment, the ServiceAccount and the Lease.
	operatorName     = "valkeeper"
	operatorReplicas = 2
)

// stopOperator scales the Deployment to zero until the test ends. The test must not be parallel.
func stopOperator(t testing.TB) (start func()) {
	t.Helper()
	start = undoAtCleanup(t, func() {
		scaleOperator(t, operatorReplicas)
		awaitLeader(t)
	})
	scaleOperator(t, 0)
	return start
}

func scaleOperator(t testing.TB, replicas int) {
	t.Helper()
	patchOperator(t, fmt.Sprintf(`{"spec": {"replicas": %d}}`, replicas))
	eventually(t, "the operator to scale", func() error { return equal("the number of its pods", len(operatorPods(t)), replicas) })
}

func patchOperator(t testing.TB, patch string) {
	t.Helper()
	must(kube.AppsV1().Deployments(operatorNamespace).Patch(ctx, operatorName, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}))(t)
}

// operatorPods returns the pods of the Deployment, and none that a test made.
func operatorPods(t testing.TB) []corev1.Pod {
	t.Helper()
	return must(kube.CoreV1().Pods(operatorNamespace).List(ctx, metav1.ListOptions{LabelSelector: "pod-template-hash"}))(t).Items
}

func operatorLease(t testing.TB) coordinationv1.LeaseSpec {
	t.Helper()
	return must(kube.CoordinationV1().Leases(operatorNamespace).Get(ctx, operatorName, metav1.GetOptions{}))(t).Spec
}

// awaitLeader waits until every operator pod is ready and one of them holds the Lease, and returns that one.
func awaitLeader(t testing.TB) (leader corev1.Pod) {
	t.Helper()
	eventually(t, "the operator to have a leader", func() error {
		all := operatorPods(t)
		errs := []error{equal("the number of its pods", len(all), operatorReplicas)}
		for _, pod := range all {
			errs = append(errs, podReady(&pod))
		}
		holder := leaseHolder(t)
		i := slices.IndexFunc(all, func(pod corev1.Pod) bool { return pod.Name == holder })
		if i < 0 {
			return fmt.Errorf("the Lease is held by %q, which is not one of its pods", holder)
		}
		leader = all[i]
		return errors.Join(errs...)
	})
	return leader
}

func leaseHolder(t testing.TB) string {
	t.Helper()
	if holder := operatorLease(t).HolderIdentity; holder != nil {
		return *holder
	}
	return ""
}

// operatorPanic returns the first panic in the logs of the operator's present pods. It recovers from one and tries
// again, so a test may well pass over it.
func operatorPanic() error {
	for _, log := range podLogs(operatorNamespace, corev1.PodLogOptions{}) {
		for line := range strings.Lines(log.text) {
			if strings.Contains(line, "a pass panicked") {
				return fmt.Errorf("%s logged %s", log.source, line)
			}
		}
	}
	return nil
}

// privateOperator is an operator pod that serves one namespace while the Deployment is stopped.
type privateOperator struct {
	pod string
	// stop deletes the pod and waits until it is gone.
	stop func()
}

// runOperator starts a private operator with further flags. An empty node leaves the choice to the scheduler.
func (ns *namespace) runOperator(t testing.TB, node string, flags ...string) privateOperator {
	t.Helper()
	return ns.runOperatorImage(t, "", node, flags...)
}

// runOperatorImage is runOperator with another image than the Deployment's, unless that is empty.
func (ns *namespace) runOperatorImage(t testing.TB, image, node string, flags ...string) privateOperator {
	t.Helper()
	template := must(kube.AppsV1().Deployments(operatorNamespace).Get(ctx, operatorName, metav1.GetOptions{}))(t).Spec.Template
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: ns.name + "-", Labels: template.Labels}, Spec: template.Spec}
	pod.Spec.NodeName, pod.Spec.Affinity, pod.Spec.TopologySpreadConstraints = node, nil, nil
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	container := &pod.Spec.Containers[0]
	container.Image = cmp.Or(image, container.Image)
	container.Args = slices.Concat(container.Args, []string{"--namespace=" + ns.name, "--leader-elect=false"}, flags)
	// A process that keeps replacing itself misses probes, and many of these pods have to fit on a small node.
	container.LivenessProbe, container.StartupProbe, container.Resources = nil, nil, corev1.ResourceRequirements{}

	api := kube.CoreV1().Pods(operatorNamespace)
	name := must(api.Create(ctx, pod, metav1.CreateOptions{}))(t).Name
	return privateOperator{pod: name, stop: undoAtCleanup(t, func() {
		if t.Failed() {
			log, err := api.GetLogs(name, &corev1.PodLogOptions{TailLines: new(int64(operatorLogLines))}).DoRaw(ctx)
			t.Logf("log of the operator %s:\n%s", name, orError(string(log), err))
		}
		require(t, api.Delete(ctx, name, metav1.DeleteOptions{}))
		eventually(t, "the operator "+name+" to go", func() error { return absent(api.Get(ctx, name, metav1.GetOptions{})) })
	})}
}

// crashed tells whether the operator has exited at the write that --crash-after-writes named.
func (o privateOperator) crashed(t testing.TB) bool {
	t.Helper()
	const injectedCrash = 3
	pod := must(kube.CoreV1().Pods(operatorNamespace).Get(ctx, o.pod, metav1.GetOptions{}))(t)
	for _, container := range pod.Status.ContainerStatuses {
		if exit := container.State.Terminated; exit != nil {
			require(t, equal("the exit code of "+o.pod, exit.ExitCode, injectedCrash))
			return true
		}
	}
	return false
}
