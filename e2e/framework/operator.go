package framework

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

// How deploy/ installs the operator.
const (
	OperatorNamespace = "valkeeper-system"
	// OperatorName is that of the Deployment, the ServiceAccount and the Lease.
	OperatorName     = "valkeeper"
	OperatorReplicas = 2
)

// StopOperator scales the Deployment to zero until the test ends. The test must not be parallel.
func StopOperator(t testing.TB) (start func()) {
	t.Helper()
	start = UndoAtCleanup(t, func() {
		scaleOperator(t, OperatorReplicas)
		AwaitLeader(t)
	})
	scaleOperator(t, 0)
	return start
}

func scaleOperator(t testing.TB, replicas int) {
	t.Helper()
	PatchOperator(t, fmt.Sprintf(`{"spec": {"replicas": %d}}`, replicas))
	Eventually(t, "the operator to scale", func() error { return Equal("the number of its pods", len(OperatorPods(t)), replicas) })
}

// PatchOperator applies a strategic merge patch to the operator's Deployment.
func PatchOperator(t testing.TB, patch string) {
	t.Helper()
	Must(Kube.AppsV1().Deployments(OperatorNamespace).Patch(ctx, OperatorName, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}))(t)
}

// OperatorPods returns the pods of the Deployment, and none that a test made.
func OperatorPods(t testing.TB) []corev1.Pod {
	t.Helper()
	return Must(Kube.CoreV1().Pods(OperatorNamespace).List(ctx, metav1.ListOptions{LabelSelector: "pod-template-hash"}))(t).Items
}

// OperatorLease reads the leader election Lease.
func OperatorLease(t testing.TB) coordinationv1.LeaseSpec {
	t.Helper()
	return Must(Kube.CoordinationV1().Leases(OperatorNamespace).Get(ctx, OperatorName, metav1.GetOptions{}))(t).Spec
}

// AwaitLeader waits until every operator pod is ready and one of them holds the Lease, and returns that one.
func AwaitLeader(t testing.TB) (leader corev1.Pod) {
	t.Helper()
	Eventually(t, "the operator to have a leader", func() error {
		all := OperatorPods(t)
		errs := []error{Equal("the number of its pods", len(all), OperatorReplicas)}
		for _, pod := range all {
			errs = append(errs, PodReady(&pod))
		}
		holder := LeaseHolder(t)
		i := slices.IndexFunc(all, func(pod corev1.Pod) bool { return pod.Name == holder })
		if i < 0 {
			return fmt.Errorf("the Lease is held by %q, which is not one of its pods", holder)
		}
		leader = all[i]
		return errors.Join(errs...)
	})
	return leader
}

// LeaseHolder names the operator pod that holds the Lease, or returns "".
func LeaseHolder(t testing.TB) string {
	t.Helper()
	if holder := OperatorLease(t).HolderIdentity; holder != nil {
		return *holder
	}
	return ""
}

// OperatorPanic returns the first panic in the logs of the operator's present pods. The operator recovers from a panic
// and retries, so a test can pass in spite of one.
func OperatorPanic() error { return firstSite.operatorPanic() }

func (s site) operatorPanic() error {
	for _, log := range s.podLogs(OperatorNamespace, corev1.PodLogOptions{}) {
		for line := range strings.Lines(log.text) {
			if strings.Contains(line, ` panicked"`) {
				return fmt.Errorf("%s logged %s", log.source, line)
			}
		}
	}
	return nil
}

// PrivateOperator is an operator pod that serves one namespace while the Deployment is stopped.
type PrivateOperator struct {
	pod string
	// Stop deletes the pod and waits until it is gone.
	Stop func()
}

// RunOperator starts a private operator with further flags. An empty node leaves the choice to the scheduler.
func (ns *Namespace) RunOperator(t testing.TB, node string, flags ...string) PrivateOperator {
	t.Helper()
	return ns.RunOperatorImage(t, "", node, flags...)
}

// RunOperatorImage is RunOperator with another image than the Deployment's, unless that is empty.
func (ns *Namespace) RunOperatorImage(t testing.TB, image, node string, flags ...string) PrivateOperator {
	t.Helper()
	template := Must(Kube.AppsV1().Deployments(OperatorNamespace).Get(ctx, OperatorName, metav1.GetOptions{}))(t).Spec.Template
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: ns.Name + "-", Labels: template.Labels}, Spec: template.Spec}
	pod.Spec.NodeName, pod.Spec.Affinity, pod.Spec.TopologySpreadConstraints = node, nil, nil
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	container := &pod.Spec.Containers[0]
	container.Image = cmp.Or(image, container.Image)
	container.Args = slices.Concat(container.Args, []string{"--namespace=" + ns.Name, "--leader-elect=false"}, flags)
	// A process that keeps replacing itself misses probes, and many of these pods have to fit on a small node.
	container.LivenessProbe, container.StartupProbe, container.Resources = nil, nil, corev1.ResourceRequirements{}

	api := Kube.CoreV1().Pods(OperatorNamespace)
	name := Must(api.Create(ctx, pod, metav1.CreateOptions{}))(t).Name
	return PrivateOperator{pod: name, Stop: UndoAtCleanup(t, func() {
		if t.Failed() {
			log, err := api.GetLogs(name, &corev1.PodLogOptions{TailLines: new(int64(operatorLogLines))}).DoRaw(ctx)
			t.Logf("log of the operator %s:\n%s", name, OrError(string(log), err))
		}
		Require(t, api.Delete(ctx, name, metav1.DeleteOptions{}))
		Eventually(t, "the operator "+name+" to go", func() error { return Absent(api.Get(ctx, name, metav1.GetOptions{})) })
	})}
}

// Crashed tells whether the operator has exited at the write that --crash-after-writes named.
func (o PrivateOperator) Crashed(t testing.TB) bool {
	t.Helper()
	const injectedCrash = 3
	pod := Must(Kube.CoreV1().Pods(OperatorNamespace).Get(ctx, o.pod, metav1.GetOptions{}))(t)
	for _, container := range pod.Status.ContainerStatuses {
		if exit := container.State.Terminated; exit != nil {
			Require(t, Equal("the exit code of "+o.pod, exit.ExitCode, injectedCrash))
			return true
		}
	}
	return false
}
