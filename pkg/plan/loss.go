package plan

import (
	"fmt"
	"strconv"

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
		p.tell(Step{
			Action: ClearAcceptDataLoss{}, Reason: api.ReasonRefused, Warning: true,
			Why: fmt.Sprintf("%s must name a shard from 0 to %d, not %q", api.AnnotationAcceptDataLoss, len(p.Shards)-1, p.AcceptDataLoss),
		})
		return
	}
	shard := p.Shards[index]
	lost := those(shard.Members, p.lost)
	for _, m := range lost {
		step := Step{Member: m, Reason: api.EventDataLost, Warning: true}
		if m.Claim != nil && !m.Claim.Terminating {
			step.Action, step.Why = DeleteClaim{}, "giving up the volume of "+m.Name+", as the annotation allows"
			p.disrupt(step)
		}
		step.Action, step.Why = DeletePod{Force: true}, "giving up "+m.Name+", as the annotation allows"
		p.disrupt(step)
	}

	_, hasPrimary := shard.Primary()
	if best, ok := p.ballot(shard).Best(); ok && !hasPrimary && best.Report.Copy.Damaged {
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
func (p *planner) lost(m Member) bool {
	unplaceable := m.Pod != nil && m.Pod.Node.Name == "" && m.Pod.Trouble != "" && m.Claim != nil && m.Claim.Bound
	return m.onLostNode() || unplaceable
}

// replaceLostMembers frees pods that have nothing to lose from nodes that do not come back. Kubernetes would leave
// them Terminating for ever.
func (p *planner) replaceLostMembers() {
	for _, m := range those(p.Own(), Member.onLostNode) {
		if m.Shard != NoShard && (!p.expendable(m) || p.disrupted[m.Shard]) {
			continue
		}
		if due := m.Pod.Node.SilentSince.Add(p.LostNodeTimeout); !m.Pod.Node.Gone && p.Now.Before(due) {
			p.recheckAt(due)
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

// expendable reports whether all that a data member holds is elsewhere too: on its primary, or in the backup that is
// being restored.
func (s *Snapshot) expendable(m Member) bool {
	if s.State.Restore != nil {
		return !s.Inherited(m.Claim)
	}
	return !s.spec().Persistent() && s.Shards[m.Shard].Led()
}
