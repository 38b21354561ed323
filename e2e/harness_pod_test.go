package e2e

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

const serverContainer = "valkey"

func (in *instance) pod(name string) (*corev1.Pod, error) {
	return kube.CoreV1().Pods(in.ns.name).Get(ctx, name, metav1.GetOptions{})
}

// pods returns the members and the Sentinels.
func (in *instance) pods(t testing.TB) []corev1.Pod {
	t.Helper()
	options := metav1.ListOptions{LabelSelector: v1alpha1.LabelInstance + "=" + in.name}
	return must(kube.CoreV1().Pods(in.ns.name).List(ctx, options))(t).Items
}

func podReady(pod *corev1.Pod) error {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil {
			return nil
		}
	}
	return fmt.Errorf("%s is not ready", pod.Name)
}

// incarnation changes whenever a pod's server starts anew, or is about to.
type incarnation struct {
	uid         types.UID
	restarts    int32
	terminating bool
}

// incarnations is by pod name.
type incarnations map[string]incarnation

func (in *instance) incarnations(t testing.TB) incarnations {
	t.Helper()
	all := incarnations{}
	for _, pod := range in.pods(t) {
		current := incarnation{uid: pod.UID, terminating: pod.DeletionTimestamp != nil}
		for _, container := range pod.Status.ContainerStatuses {
			current.restarts += container.RestartCount
		}
		all[pod.Name] = current
	}
	return all
}

// notRestartedSince passes if the named pods, or all when none is named, still run the same servers.
func (in *instance) notRestartedSince(t testing.TB, before incarnations, names ...string) error {
	t.Helper()
	now := in.incarnations(t)
	if len(names) == 0 && !maps.Equal(before, now) {
		return fmt.Errorf("the pods were %+v and are %+v", before, now)
	}
	var errs []error
	for _, name := range names {
		errs = append(errs, equal("the incarnation of "+name, now[name], before[name]))
	}
	return errors.Join(errs...)
}

// replacedSince passes if each of the named pods exists and is a new one.
func (in *instance) replacedSince(t testing.TB, before incarnations, names ...string) error {
	t.Helper()
	now := in.incarnations(t)
	for _, name := range names {
		if current, found := now[name]; !found || current.uid == before[name].uid {
			return fmt.Errorf("%s has not been replaced", name)
		}
	}
	return nil
}

// shell runs a script in the server's container. The stock image has few programs, so scripts use only builtins.
func (in *instance) shell(pod, script string) (string, error) {
	return kubectl("exec", "--namespace", in.ns.name, pod, "--container", serverContainer, "--", "sh", "-c", script)
}

// shellInAll runs a script in several pods at the same time.
func (in *instance) shellInAll(names []string, script string) error {
	errs := make([]error, len(names))
	var running sync.WaitGroup
	for i, pod := range names {
		running.Go(func() { _, errs[i] = in.shell(pod, script) })
	}
	running.Wait()
	return errors.Join(errs...)
}

// signalServer is the script that signals the server, which is the child of the agent.
func signalServer(signal string) string {
	return `status=1
for stat in /proc/[0-9]*/stat; do
  read -r pid _ _ parent _ < "$stat" && [ "$parent" = 1 ] && kill -` + signal + ` "$pid" && status=0
done
exit $status`
}

// killContainer is the script that ends the agent, and with it the container, without any shutdown.
const killContainer = "kill -QUIT 1"

// crash runs a script that ends the server in each pod, and waits until the restart counts show it.
func (in *instance) crash(t testing.TB, script string, names ...string) {
	t.Helper()
	before := in.incarnations(t)
	// The shell may die with its container, so an error says little unless no restart follows.
	err := in.shellInAll(names, script)
	eventually(t, fmt.Sprintf("%v to restart", names), func() error {
		now := in.incarnations(t)
		for _, name := range names {
			if now[name].restarts <= before[name].restarts {
				return errors.Join(fmt.Errorf("%s was %+v and is %+v", name, before[name], now[name]), err)
			}
		}
		return nil
	})
}

func (in *instance) freeze(t testing.TB, names ...string) {
	t.Helper()
	require(t, in.shellInAll(names, signalServer("STOP")))
}

func (in *instance) thaw(t testing.TB, pod string) {
	t.Helper()
	if _, err := in.shell(pod, signalServer("CONT")); err != nil {
		t.Logf("%s has no server to thaw, as happens once its agent has killed it: %v", pod, err)
	}
}

// The ways to delete a pod.
var (
	gracefully = metav1.DeleteOptions{}
	byForce    = metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
)

// deletePods deletes them all at once and waits for their replacements.
func (in *instance) deletePods(t testing.TB, how metav1.DeleteOptions, names ...string) {
	t.Helper()
	before := in.incarnations(t)
	for _, name := range names {
		require(t, kube.CoreV1().Pods(in.ns.name).Delete(ctx, name, how))
	}
	eventually(t, "new pods", func() error { return in.replacedSince(t, before, names...) })
}
