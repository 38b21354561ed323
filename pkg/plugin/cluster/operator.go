package cluster

import (
	"context"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"valkeeper.dev/valkeeper/pkg/names"
)

const operatorNamespace = "valkeeper-system"

var operatorSelector = metav1.ListOptions{LabelSelector: names.OperatorSelector}

// OperatorPods returns the pods of operators that watch the namespace, for someone who may look only in the usual places too.
func (c *Cluster) OperatorPods(ctx context.Context) ([]corev1.Pod, error) {
	list, err := c.Kube.CoreV1().Pods(metav1.NamespaceAll).List(ctx, operatorSelector)
	for _, namespace := range []string{operatorNamespace, c.Namespace} {
		if apierrors.IsForbidden(err) {
			list, err = c.Kube.CoreV1().Pods(namespace).List(ctx, operatorSelector)
		}
	}
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !watches(pod, c.Namespace) }), nil
}

// SignsOfOperator names whatever shows that an operator still works on a namespace, or on any for "". A Lease gives
// away one that runs outside the cluster.
func (c *Cluster) SignsOfOperator(ctx context.Context, namespace string) ([]string, error) {
	pods, err := c.Kube.CoreV1().Pods(metav1.NamespaceAll).List(ctx, operatorSelector)
	if err != nil {
		return nil, err
	}
	leases, err := c.Kube.CoordinationV1().Leases(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: "metadata.namespace!=" + corev1.NamespaceNodeLease,
	})
	if err != nil {
		return nil, err
	}
	return signsOfOperator(pods.Items, leases.Items, namespace, time.Now()), nil
}

func signsOfOperator(pods []corev1.Pod, leases []coordinationv1.Lease, namespace string, now time.Time) []string {
	var signs []string
	for _, pod := range pods {
		if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed && watches(pod, namespace) {
			signs = append(signs, "pod "+pod.Namespace+"/"+pod.Name)
		}
	}
	for _, lease := range leases {
		holder, renewed := ptr.Deref(lease.Spec.HolderIdentity, ""), lease.Spec.RenewTime
		lasts := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
		judged := slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Name == holder })
		if strings.HasPrefix(lease.Name, names.Operator) && holder != "" && !judged && renewed != nil && now.Before(renewed.Add(lasts)) {
			signs = append(signs, "Lease "+lease.Namespace+"/"+lease.Name)
		}
	}
	return signs
}

// watches is false only for an operator whose flags plainly name another namespace.
func watches(pod corev1.Pod, namespace string) bool {
	for _, container := range pod.Spec.Containers {
		for _, arg := range container.Args {
			watched, limited := strings.CutPrefix(arg, "--namespace=")
			if watched = strings.ReplaceAll(watched, "$(POD_NAMESPACE)", pod.Namespace); limited && watched != "" && !strings.Contains(watched, "$") {
				return namespace == metav1.NamespaceAll || namespace == watched
			}
		}
	}
	return true
}
