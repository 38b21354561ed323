package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const patience = 3 * time.Minute

// ErrNotReady marks a part of the cluster that cannot do its work yet.
var ErrNotReady = errors.New("not ready")

// Await repeats check until it passes. If it never does, the error carries its last complaint.
func Await(ctx context.Context, what string, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w (last: %w)", what, ctx.Err(), err)
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// AwaitWorkers waits until that many workers accept pods, and pods can be made in the default namespace.
func (c Client) AwaitWorkers(ctx context.Context, count int) error {
	return Await(ctx, "the nodes", func(ctx context.Context) error {
		nodes, err := c.Nodes(ctx)
		if err != nil {
			return err
		}
		nodes = slices.DeleteFunc(nodes, func(node corev1.Node) bool { return !IsWorker(node) || !isUp(node) })
		if len(nodes) < count {
			return fmt.Errorf("%d of %d workers %w", count-len(nodes), count, ErrNotReady)
		}
		return c.Get().Namespace(corev1.NamespaceDefault).Resource("serviceaccounts").Name("default").Do(ctx).Error()
	})
}

func isUp(node corev1.Node) bool {
	ready := slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
	})
	return ready && !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable
	})
}
