package sim

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// followAdvice reads the status as a person would, does what it says, and reports whether that is anything.
func (in *injector) followAdvice(reason string) bool {
	k := in.w.kube
	switch reason {
	case api.ReasonWaitingForCopy, api.ReasonNodeLost, api.ReasonRetainedData, api.ReasonMemberFailed:
	default:
		return false
	}
	advice := k.resource.Status.Message
	if strings.Contains(advice, corev1.TaintNodeOutOfService) {
		return in.taintLostNode()
	}
	if in.correctImage() {
		return true
	}
	for shard := range len(k.sets) {
		if strings.Contains(advice, api.AnnotationAcceptDataLoss+"="+strconv.Itoa(shard)) && k.resource.AcceptDataLoss != strconv.Itoa(shard) {
			in.judgeAdviceToAcceptLoss(shard)
			in.acceptLoss(shard)
			return true
		}
	}
	return false
}

// judgeAdviceToAcceptLoss fails unless a volume really is out of reach or damaged.
func (in *injector) judgeAdviceToAcceptLoss(shard int) {
	in.w.stats.count("advice to accept a loss")
	isHit := func(c *claim) bool { return c.disk.aof != nil && c.disk.aof.damaged }
	if !in.hasDestroyed && !slices.ContainsFunc(sorted(in.w.kube.claims), isHit) {
		in.w.oracle.fail(neverWaitsInSilence, "it advises to give up shard %d, though nothing is lost: %s", shard, in.w.kube.resource.Status.Message)
	}
}

// correctImage is for a pod that the operator cannot replace, since its deleted claim would go with it.
func (in *injector) correctImage() bool {
	for _, p := range sorted(in.w.kube.pods) {
		if p.image == badImage && p.claim != nil && p.claim.Terminating {
			in.w.trace("person", "sets the image of ", p.name)
			p.image = ""
			in.w.kube.objectsChanged()
			return true
		}
	}
	return false
}

func (in *injector) taintLostNode() bool {
	for _, n := range in.w.kube.nodes {
		if n.lost && !n.gone {
			in.w.trace("person", "taints ", n.name, " out-of-service")
			n.gone = true
			in.w.kube.objectsChanged()
			return true
		}
	}
	return false
}

func (in *injector) acceptLoss(shard int) {
	in.w.trace("person", "accepts the loss of data in shard ", strconv.Itoa(shard))
	in.w.kube.resource.AcceptDataLoss = strconv.Itoa(shard)
	in.w.oracle.acceptedAt = in.w.now
	in.w.kube.resourceChanged()
}
