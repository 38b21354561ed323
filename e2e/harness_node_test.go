package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// commandTimeout leaves time for the slowest command, which downloads a Valkey release.
const commandTimeout = 5 * time.Minute

func runCommand(program string, args ...string) (string, error) {
	return runWithInput("", program, args...)
}

func runWithInput(input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if err != nil {
		return string(out), fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, &stderr)
	}
	return string(out), nil
}

func kubectl(args ...string) (string, error) { return kubectlWithInput("", args...) }

func kubectlWithInput(input string, args ...string) (string, error) {
	global := []string{"--kubeconfig", kubeconfig, "--cache-dir", kubectlHome}
	return runWithInput(input, os.Getenv("VALKEEPER_KUBECTL"), append(global, args...)...)
}

func testCluster(t testing.TB, args ...string) string {
	t.Helper()
	return must(runCommand(os.Getenv("VALKEEPER_TESTCLUSTER"), args...))(t)
}

// undoAtCleanup returns a function that runs undo once, and calls it when the test ends.
func undoAtCleanup(t testing.TB, undo func()) func() {
	var once sync.Once
	t.Cleanup(func() { once.Do(undo) })
	return func() { once.Do(undo) }
}

func powerOff(t testing.TB, node string) (powerOn func()) {
	t.Helper()
	powerOn = undoAtCleanup(t, func() {
		testCluster(t, "power-on", node)
		awaitNode(t, node)
	})
	testCluster(t, "power-off", node)
	return powerOn
}

// partition cuts the node off from a peer: "all", "control-plane" or another node.
func partition(t testing.TB, node, peer string) (heal func()) {
	t.Helper()
	return partitionWith(t, node, "--from", peer)
}

// partitionWith takes the arguments of `testcluster partition`, such as "--one-way" and "--reject".
func partitionWith(t testing.TB, node string, args ...string) (heal func()) {
	t.Helper()
	heal = undoAtCleanup(t, func() {
		testCluster(t, "heal", node)
		awaitNode(t, node)
	})
	testCluster(t, append([]string{"partition", node}, args...)...)
	return heal
}

func cordon(t testing.TB, node string) (uncordon func()) {
	t.Helper()
	uncordon = undoAtCleanup(t, func() { patchNode(t, node, `{"spec": {"unschedulable": null}}`) })
	patchNode(t, node, `{"spec": {"unschedulable": true}}`)
	return uncordon
}

func labelNode(t testing.TB, node, key string) {
	t.Helper()
	t.Cleanup(func() { patchNode(t, node, fmt.Sprintf(`{"metadata": {"labels": {%q: null}}}`, key)) })
	patchNode(t, node, fmt.Sprintf(`{"metadata": {"labels": {%q: "true"}}}`, key))
}

func patchNode(t testing.TB, node, patch string) {
	t.Helper()
	must(kube.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(t)
}

// awaitNode waits until the node is Ready and bears no mark of an outage.
func awaitNode(t testing.TB, name string) {
	t.Helper()
	eventually(t, "node "+name+" to be Ready", func() error {
		node, err := kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, taint := range node.Spec.Taints {
			if taint.Key == corev1.TaintNodeUnreachable || taint.Key == corev1.TaintNodeNotReady {
				return fmt.Errorf("it has the taint %s", taint.Key)
			}
		}
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady {
				return equal("its Ready condition", condition.Status, corev1.ConditionTrue)
			}
		}
		return fmt.Errorf("its conditions are %v", node.Status.Conditions)
	})
}

// preferNode is the spec that puts one member of each shard on the node, for as long as the node can take it.
func preferNode(node string) string {
	return fmt.Sprintf(`
spread: Required
podTemplate:
  spec:
    affinity:
      nodeAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}`, node)
}

// createFixedStorageClass makes a copy of the default class whose volumes cannot grow.
func createFixedStorageClass(t testing.TB, name string) {
	t.Helper()
	api := kube.StorageV1().StorageClasses()
	for _, class := range must(api.List(ctx, metav1.ListOptions{}))(t).Items {
		if class.Annotations["storageclass.kubernetes.io/is-default-class"] != "true" {
			continue
		}
		must(api.Create(ctx, &storagev1.StorageClass{
			ObjectMeta:        metav1.ObjectMeta{Name: name},
			Provisioner:       class.Provisioner,
			Parameters:        class.Parameters,
			VolumeBindingMode: class.VolumeBindingMode,
		}, metav1.CreateOptions{}))(t)
		t.Cleanup(func() { require(t, api.Delete(ctx, name, metav1.DeleteOptions{})) })
		return
	}
	t.Fatal("the cluster has no default StorageClass")
}
