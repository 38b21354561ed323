package plan

import (
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// acceptDataLoss gives up a shard's lost members on a person's word. Once they are gone, the other rules find nothing
// left to wait for.
func (p *planner) acceptDataLoss() {
	if p.AcceptDataLoss == "" {
		return
	}
	index, err := strconv.Atoi(p.AcceptDataLoss)
	if err != nil || index < 0 || index >= len(p.Shards) {
		p.add(Step{
			Action: ClearAcceptDataLoss{}, Reason: api.ReasonRefused, Warning: true,
			Why: fmt.Sprintf("%s must name a shard from 0 to %d, not %q", api.AnnotationAcceptDataLoss, len(p.Shards)-1, p.AcceptDataLoss),
		})
		return
	}
	shard := p.Shards[index]
	lost := those(shard.Members, Member.lost)
	for _, m := range lost {
		step := Step{Member: m, Reason: api.EventDataLost, Warning: true}
		if m.Claim != nil && !m.Claim.Terminating {
			step.Action, step.Why = DeleteClaim{}, "giving up the volume of "+m.Name+", as the annotation allows"
			p.disrupt(step)
		}
		step.Action, step.Why = DeletePod{Force: true}, "giving up "+m.Name+", as the annotation allows"
		p.disrupt(step)
	}

	hasPrimary := shard.Led()
	best, anyCopy := p.copies(shard).Best()
	if anyCopy && !hasPrimary && best.Report.Copy.Damaged {
		m, _ := shard.find(best.Name)
		p.disrupt(Step{
			Member: m, Action: Order{Order: protocol.Order{Salvage: true}}, Reason: api.EventDataLost, Warning: true,
			Why: "cutting the damage out of the files of " + m.Name + ", as the annotation allows",
		})
	}
	if hasPrimary && len(lost) == 0 {
		p.routine(shard.Members[0], ClearAcceptDataLoss{}, fmt.Sprintf("shard %d waits for nothing", index))
	}
}

// lost reports whether a member's data is out of reach: on a lost node, or on a volume that no node can take. A pod
// that merely fails to start, say for a bad image, is not lost.
func (m Member) lost() bool { return m.onLostNode() || m.unplaceable() }

// unplaceable reports whether the member has a volume, and no node can run its pod with that.
func (m Member) unplaceable() bool {
	return m.Pod != nil && m.Pod.Node.Name == "" && m.Pod.Trouble != "" && m.Claim != nil && m.Claim.Bound
}

// adviseOnStrandedVolumes is for the pod that follows one whose node was deleted or tainted out-of-service. It has no node, so
// only its volume ties it to the lost one.
func (p *planner) adviseOnStrandedVolumes() {
	for _, m := range those(p.Members(), Member.unplaceable) {
		if !p.State.Formed && !p.Inherited(m.Claim) {
			continue
		}
		if due := m.Pod.Created.Add(p.LostNodeTimeout); p.Now.Before(due) {
			p.requeueAt(due)
			continue
		}
		reason, remedy := api.ReasonNodeLost, "make room for it where its volume is"
		if p.isCanary(m) {
			reason, remedy = api.ReasonMemberFailed, "revert the last change to the spec"
		}
		p.stall(reason, fmt.Sprintf("%s: %s; %s, or if the node of its volume is gone for good, %s", m.Name, m.Pod.Trouble, remedy, acceptAdvice(m.Shard)))
	}
}

// replaceLostMembers frees pods that have nothing to lose from nodes that do not come back. Kubernetes would leave
// them Terminating for ever. For the others it asks for a person's word.
func (p *planner) replaceLostMembers() {
	for _, m := range those(p.Own(), Member.onLostNode) {
		due := m.Pod.Node.SilentSince.Add(p.LostNodeTimeout)
		if !m.Pod.Node.Gone && p.Now.Before(due) {
			p.requeueAt(due)
			continue
		}
		if !p.expendable(m) {
			p.stall(api.ReasonNodeLost, p.lostNodeAdvice(m))
			continue
		}
		if m.Shard != NoShard && p.disrupted[m.Shard] {
			continue
		}
		step := Step{Member: m, Reason: reasonReplacing, Warning: true}
		if p.State.Restore != nil && m.Claim != nil && !m.Claim.Terminating {
			step.Action, step.Why = DeleteClaim{}, "giving up the half-restored volume of "+m.Name
			p.disrupt(step)
		}
		step.Action, step.Why = DeletePod{Force: true}, fmt.Sprintf("replacing %s, whose node %s does not answer", m.Name, m.Pod.Node.Name)
		p.disrupt(step)
	}
}

// stuckDeparture is the stall of a scale-in or a stop whose pod cannot go, since no kubelet confirms that it has ended.
func (s *Snapshot) stuckDeparture() *Stall {
	for _, m := range s.Departing {
		isWanted := !s.spec().Stopped && slices.ContainsFunc(s.Own(), func(own Member) bool { return own.Name == m.Name })
		if !isWanted && m.onLostNode() && s.Now.Sub(m.Pod.Node.SilentSince) > s.LostNodeTimeout {
			return &Stall{api.ReasonNodeLost, s.lostNodeAdvice(m)}
		}
	}
	return nil
}

func (s *Snapshot) lostNodeAdvice(m Member) string {
	node := m.Pod.Node
	if m.Claim != nil && (node.Gone || s.Shards[m.Shard].Led()) {
		return fmt.Sprintf("%s and its volume are on node %s, which does not answer; bring the node back, or %s", m.Name, node.Name, acceptAdvice(m.Shard))
	}
	return fmt.Sprintf("%s is on node %s, which does not answer, and may still be running there; bring the node back, "+
		"or make sure that it is off and then delete the Node or taint it %s", m.Name, node.Name, corev1.TaintNodeOutOfService)
}

// expendable reports whether a pod on a lost node can be replaced with no harm. All that it holds must be elsewhere too,
// and it must have no vote: a pod that is deleted by force runs on, and with its replacement it could make a second majority.
func (s *Snapshot) expendable(m Member) bool {
	if m.Shard == NoShard {
		return m.down() || !s.State.Formed
	}
	if s.State.Restore != nil {
		return !s.Inherited(m.Claim)
	}
	primary, hasPrimary := s.Shards[m.Shard].Primary()
	if s.hasVolume(m) || !hasPrimary {
		return false
	}
	// A primary whose own node is silent would not learn of the new pod, and would go on taking the old one's heartbeat acks.
	cutOff := !slices.Contains(primary.Report.Copy.InSync, m.Name) && primary.Pod.Node.SilentSince.IsZero()
	// One whose agent has just spoken has only lost the API server. Its kubelet would restart it beside its replacement.
	willRestart := m.Exited && !m.Pod.Node.Gone
	return !willRestart && (m.down() || cutOff && s.isBacked(primary))
}

// isBacked reports whether members that the operator cannot reach cannot have elected another in place of this primary.
func (s *Snapshot) isBacked(primary Member) bool { return s.arch().backs(s, primary) }
