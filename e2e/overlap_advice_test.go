//go:build sweep

package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// The tests of this file are about a stall that is missing, or is false.

func TestOverlapLostNodeGetsAdvice(t *testing.T) {
	ns := fw.NewQuietNamespace(t, "--lost-node-timeout=2s")
	create := func(name string) *fw.Instance {
		in := ns.CreateInstance(t, name, fw.WithStorage, fw.Unplaced)
		in.Place(t, name+"-0-0", fw.Workers[1])
		in.Place(t, name+"-0-1", fw.Workers[2])
		return in
	}
	stopping, shrinking := create("stopping"), create("shrinking")
	stranded := ns.CreatePairs(t, fw.Unsharded[:1], fw.WithStorage)[0]
	fw.Pair{Instance: stopping}.Aimed(t)
	fw.Pair{Instance: shrinking}.Aimed(t)

	powerOn := fw.PowerOff(t, fw.Workers[2])
	stopping.Edit(t, "stopped: true")
	shrinking.Edit(t, fw.OnePod)
	t.Run("a stop", func(t *testing.T) {
		stopping.AwaitStalled(t, v1alpha1.ReasonNodeLost, "stopping-0-1 is on node .* "+corev1.TaintNodeOutOfService)
	})
	t.Run("a scale-in", func(t *testing.T) {
		shrinking.AwaitStalled(t, v1alpha1.ReasonNodeLost, "shrinking-0-1 is on node .* "+corev1.TaintNodeOutOfService)
	})

	taint := corev1.TaintNodeOutOfService + "=nodeshutdown:NoExecute"
	fw.Must(fw.Kubectl("taint", "node", fw.Workers[2], taint))(t)
	untaint := fw.UndoAtCleanup(t, func() { fw.Must(fw.Kubectl("taint", "node", fw.Workers[2], taint+"-"))(t) })
	t.Run("a volume", func(t *testing.T) {
		stranded.AwaitStalled(t, v1alpha1.ReasonNodeLost, stranded.B+": .*where its volume is.*"+v1alpha1.AnnotationAcceptDataLoss)
	})
	stopping.AwaitPhase(t, v1alpha1.PhaseStopped)
	shrinking.AwaitWhole(t)
	untaint()
	powerOn()
	stranded.AwaitWhole(t)
}

func TestOverlapPodChangeDuringALongStop(t *testing.T) {
	t.Parallel()
	// A StatefulSet that lacks a pod of a new spec for this long counts as refused one.
	const canaryLimit = time.Minute
	in := fw.NewInstance(t, fw.OnePod, fw.WithStorage)
	in.Edit(t, "stopped: true")
	in.AwaitPhase(t, v1alpha1.PhaseStopped)
	in.Edit(t, fw.RestartSpec())
	fw.Consistently(t, canaryLimit+5*time.Second, "the instance to stay stopped", func() error {
		return fw.Equal("the phase", in.Get(t).Status.Phase, v1alpha1.PhaseStopped)
	})

	in.Edit(t, "stopped: false")
	in.AwaitStatus(t, "to be Ready", func(status v1alpha1.ValkeyStatus) error {
		fw.Require(t, in.NS.HasNoEvent(t, v1alpha1.ReasonMemberFailed))
		return fw.IsReady(status)
	})
}
