package plan

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"valkeeper.dev/valkeeper/pkg/slots"
)

const reasonScaling = "ScalingIn"

// holdsNothing reports whether a member is known to have no copy.
func (s *Snapshot) holdsNothing(m Member) bool {
	if m.Report == nil {
		return s.empty(m)
	}
	return m.Report.Copy.Term == 0
}

// retireShards drops the shards beyond the spec once the others own every slot and the last key has left.
func (p *planner) retireShards() {
	staying := p.spec().ShardCount()
	if len(p.Shards) <= staying || p.slotsMoving() || len(p.openSlots()) > 0 || p.electing {
		return
	}
	elsewhere := slots.Set{}
	for _, shard := range p.Shards[:staying] {
		if primary, ok := shard.Primary(); ok && p.disagreement(primary) == "" {
			elsewhere = elsewhere.Union(primary.cluster().Self.Slots)
		}
	}
	for _, shard := range p.Shards[staying:] {
		primary, hasPrimary := shard.Primary()
		drained := elsewhere.Count() == slots.Total && (!hasPrimary || primary.Report.Gauges.Keys == 0)
		if !drained && (p.State.Formed || p.State.Restore != nil || !all(shard.Members, p.holdsNothing)) {
			return
		}
	}
	p.plan.State.Shards = p.plan.State.Shards[:staying]
	for _, shard := range p.Shards[staying:] {
		p.retire(shard.UID)
		p.disrupt(Step{
			Member: shard.Members[0], Action: Announce{}, Reason: reasonScaling,
			Why: fmt.Sprintf("removing shard %d, which has no slots and no keys", shard.Index),
		})
	}
}

// retire marks a StatefulSet or pod as surplus, which is what keeps Adopt from taking it back.
func (p *planner) retire(uid types.UID) {
	p.plan.State.Retired = append(slices.Clone(p.plan.State.Retired), uid)
}

// retiring reports whether a member is beyond the size that its shard should have.
func (s *Snapshot) retiring(m Member) bool {
	return slices.IndexFunc(s.Shards[m.Shard].Members, func(other Member) bool { return other.Name == m.Name }) >= s.wantedMembers(m.Shard)
}

// retireMembers shrinks shards. A StatefulSet drops its last pods, so the primary role first moves to one that stays.
func (p *planner) retireMembers() {
	for _, shard := range p.Shards[:min(len(p.Shards), p.spec().ShardCount())] {
		size := p.wantedMembers(shard.Index)
		if len(shard.Members) <= size || p.disrupted[shard.Index] {
			continue
		}
		staying, leaving := shard.Members[:size], shard.Members[size:]
		primary, hasPrimary := shard.Primary()
		if hasPrimary && p.retiring(primary) {
			if heirs := those(p.successors(shard), func(m Member) bool { return !p.retiring(m) }); len(heirs) > 0 {
				p.handOver(heirs[0], primary.Name+" is being removed")
			}
			continue
		}
		if !all(leaving, p.holdsNothing) && (!hasPrimary || !all(staying, p.works) || !p.agreed(primary)) {
			continue
		}
		// One that is out of sight may still be elected there, and the primary would no longer need its promise.
		if slices.ContainsFunc(leaving, Member.unseen) && !p.hasAuthority(primary) {
			continue
		}
		p.plan.State.Shards[shard.Index].Members = size
		for _, m := range those(leaving, func(m Member) bool { return m.Pod != nil }) {
			p.retire(m.Pod.UID)
		}
		p.disrupt(Step{
			Member: leaving[0], Action: Announce{}, Reason: reasonScaling,
			Why: fmt.Sprintf("shrinking shard %d to %d member(s)", shard.Index, size),
		})
	}
}

// agreed reports whether the authority has taken in who a shard's primary is, so that the old one may go.
func (s *Snapshot) agreed(primary Member) bool {
	return s.works(primary) && s.disagreement(primary) == "" && all(those(s.watchers(), Member.staying), s.works)
}

// Outgrown reports whether a volume is that of a member which was scaled in. Kept, it would be a stale copy that waits
// for the next scale-out.
func (s *Snapshot) Outgrown(shard, ordinal int) bool {
	if !s.spec().Persistent() || s.spec().Stopped || !s.State.Formed {
		return false
	}
	if shard >= len(s.Shards) {
		return s.spec().IsCluster() && s.available()
	}
	_, hasPrimary := s.Shards[shard].Primary()
	return ordinal >= len(s.Shards[shard].Members) && hasPrimary
}
