package framework

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// ServerContainer names the container of the agent and its server.
const ServerContainer = "valkey"

// Pod reads a pod.
func (in *Instance) Pod(name string) (*corev1.Pod, error) {
	return in.NS.site.kube().CoreV1().Pods(in.NS.Name).Get(ctx, name, metav1.GetOptions{})
}

// Pods returns the members and the Sentinels.
func (in *Instance) Pods(t testing.TB) []corev1.Pod {
	t.Helper()
	options := metav1.ListOptions{LabelSelector: fmt.Sprintf("%s=%s,%s!=%s",
		v1alpha1.LabelInstance, in.Name, v1alpha1.LabelComponent, v1alpha1.ComponentFollower)}
	return Must(in.NS.site.kube().CoreV1().Pods(in.NS.Name).List(ctx, options))(t).Items
}

// PodReady passes if the pod is ready and not terminating.
func PodReady(pod *corev1.Pod) error {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil {
			return nil
		}
	}
	return fmt.Errorf("%s is not ready", pod.Name)
}

// Incarnation changes whenever a pod's server starts anew, or is about to.
type Incarnation struct {
	uid         types.UID
	Restarts    int32
	terminating bool
}

// Incarnations maps pod names to their incarnations.
type Incarnations map[string]Incarnation

// Incarnations records the current pods, for NotRestartedSince and ReplacedSince.
func (in *Instance) Incarnations(t testing.TB) Incarnations {
	t.Helper()
	all := Incarnations{}
	for _, pod := range in.Pods(t) {
		current := Incarnation{uid: pod.UID, terminating: pod.DeletionTimestamp != nil}
		for _, container := range pod.Status.ContainerStatuses {
			current.Restarts += container.RestartCount
		}
		all[pod.Name] = current
	}
	return all
}

// NotRestartedSince passes if the named pods, or all when none is named, still run the same servers.
func (in *Instance) NotRestartedSince(t testing.TB, before Incarnations, names ...string) error {
	t.Helper()
	now := in.Incarnations(t)
	if len(names) == 0 && !maps.Equal(before, now) {
		return fmt.Errorf("the pods were %+v and are %+v", before, now)
	}
	var errs []error
	for _, name := range names {
		errs = append(errs, Equal("the incarnation of "+name, now[name], before[name]))
	}
	return errors.Join(errs...)
}

// ReplacedSince passes if each of the named pods exists and is a new one.
func (in *Instance) ReplacedSince(t testing.TB, before Incarnations, names ...string) error {
	t.Helper()
	now := in.Incarnations(t)
	for _, name := range names {
		if current, found := now[name]; !found || current.uid == before[name].uid {
			return fmt.Errorf("%s has not been replaced", name)
		}
	}
	return nil
}

// Shell runs a script in the server's container. The stock image has few programs, so scripts use only builtins.
func (in *Instance) Shell(pod, script string) (string, error) {
	return in.NS.Kubectl("exec", pod, "--container", ServerContainer, "--", "sh", "-c", script)
}

// shellInAll runs a script in several pods at the same time.
func (in *Instance) shellInAll(names []string, script string) error {
	errs := make([]error, len(names))
	var running sync.WaitGroup
	for i, pod := range names {
		running.Go(func() { _, errs[i] = in.Shell(pod, script) })
	}
	running.Wait()
	return errors.Join(errs...)
}

// SignalServer is the script that signals the server, which is the child of the agent.
func SignalServer(signal string) string {
	return `status=1
for stat in /proc/[0-9]*/stat; do
  read -r pid _ _ parent _ < "$stat" && [ "$parent" = 1 ] && kill -` + signal + ` "$pid" && status=0
done
exit $status`
}

// KillContainer is the script that ends the agent, and with it the container, without any shutdown.
const KillContainer = "kill -QUIT 1"

// Crash runs a script that ends the server in each pod, and waits until the restart counts show it.
func (in *Instance) Crash(t testing.TB, script string, names ...string) {
	t.Helper()
	before := in.Incarnations(t)
	// The shell may die with its container, so an error says little unless no restart follows.
	err := in.shellInAll(names, script)
	Eventually(t, fmt.Sprintf("%v to restart", names), func() error {
		now := in.Incarnations(t)
		for _, name := range names {
			if now[name].Restarts <= before[name].Restarts {
				return errors.Join(fmt.Errorf("%s was %+v and is %+v", name, before[name], now[name]), err)
			}
		}
		return nil
	})
}

// Freeze stops the pods' servers with SIGSTOP. Their agents keep running.
func (in *Instance) Freeze(t testing.TB, names ...string) {
	t.Helper()
	Require(t, in.shellInAll(names, SignalServer("STOP")))
}

// Thaw resumes a frozen server.
func (in *Instance) Thaw(t testing.TB, pod string) {
	t.Helper()
	if _, err := in.Shell(pod, SignalServer("CONT")); err != nil {
		t.Logf("%s has no server to thaw, as happens once its agent has killed it: %v", pod, err)
	}
}

// The ways to delete a pod.
var (
	Gracefully = metav1.DeleteOptions{}
	ByForce    = metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
)

// DeletePods deletes them all at once and waits for their replacements.
func (in *Instance) DeletePods(t testing.TB, how metav1.DeleteOptions, names ...string) {
	t.Helper()
	before := in.Incarnations(t)
	for _, name := range names {
		Require(t, in.NS.site.kube().CoreV1().Pods(in.NS.Name).Delete(ctx, name, how))
	}
	Eventually(t, "new pods", func() error { return in.ReplacedSince(t, before, names...) })
}
