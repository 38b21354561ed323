package framework

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// SimulatedNode is a Node without a kubelet, for more instances of one pod than a machine can run. Its pods have the address of the
// namespace's client, which answers for their agents.
type SimulatedNode struct {
	ns   *Namespace
	name string
}

// NewSimulatedNode adds one, which stays Ready until the test ends. Kubernetes then collects its pods.
func (ns *Namespace) NewSimulatedNode(t testing.TB) SimulatedNode {
	t.Helper()
	n, meta := SimulatedNode{ns, ns.Name}, metav1.ObjectMeta{Name: ns.Name}
	Must(Kube.CoreV1().Nodes().Create(ctx, &corev1.Node{
		ObjectMeta: meta, // It offers no room, so the scheduler passes it over.
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}, metav1.CreateOptions{}))(t)
	leases := Kube.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease := Must(leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: meta}, metav1.CreateOptions{}))(t)
	go wait.UntilWithContext(t.Context(), func(ctx context.Context) {
		lease.Spec.RenewTime = new(metav1.NowMicro())
		if renewed, err := leases.Update(ctx, lease, metav1.UpdateOptions{}); err == nil {
			lease = renewed
		}
	}, 4*time.Second)
	t.Cleanup(func() {
		Require(t, Kube.CoreV1().Nodes().Delete(ctx, n.name, metav1.DeleteOptions{}))
		Require(t, leases.Delete(ctx, n.name, metav1.DeleteOptions{}))
	})
	return n
}

// Spec puts an instance on the node.
func (n SimulatedNode) Spec() string { return "podTemplate: {spec: {nodeName: " + n.name + "}}" }

// StartPods does what a kubelet would, for the pods that have come since the last call.
func (n SimulatedNode) StartPods(t testing.TB) {
	t.Helper()
	client, pods := n.ns.Client(t), Kube.CoreV1().Pods(n.ns.Name)
	ip := Must(pods.Get(ctx, client.Pod, metav1.GetOptions{}))(t).Status.PodIP
	for _, pod := range Must(pods.List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Pending,spec.nodeName=" + n.name}))(t).Items {
		member := wire.StandIn{Pod: pod.Name, Version: NewestVersion}
		config := n.ns.Secret(t, names.Config(pod.Labels[v1alpha1.LabelInstance]))
		Require(t, json.Unmarshal(config[protocol.BundleFile], &member.Bundle))
		Require(t, client.Order(wire.PathStandIn, member))
		pod.Status, pod.ResourceVersion = runningStatus(pod.Spec, ip), ""
		Must(pods.UpdateStatus(ctx, &pod, metav1.UpdateOptions{}))(t)
	}
}

func runningStatus(spec corev1.PodSpec, ip string) corev1.PodStatus {
	now := metav1.Now()
	status := corev1.PodStatus{Phase: corev1.PodRunning, PodIP: ip, StartTime: &now}
	for _, condition := range []corev1.PodConditionType{
		corev1.PodScheduled, corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady,
	} {
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	describe := func(containers []corev1.Container, state corev1.ContainerState) (statuses []corev1.ContainerStatus) {
		for _, c := range containers {
			statuses = append(statuses, corev1.ContainerStatus{
				Name: c.Name, Image: c.Image, ContainerID: "simulated://" + c.Name, Ready: true, State: state,
				Resources: &c.Resources, AllocatedResources: c.Resources.Requests,
			})
		}
		return statuses
	}
	status.InitContainerStatuses = describe(spec.InitContainers, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed"}})
	status.ContainerStatuses = describe(spec.Containers, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}})
	return status
}
