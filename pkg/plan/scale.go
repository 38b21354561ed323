package plan

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

const reasonScaling = "ScalingIn"

// holdsNothing reports whether a member is known to have no copy.
func (s *Snapshot) holdsNothing(m Member) bool {
	if m.Report == nil {
		return s.empty(m)
	}
	// A member's first snapshot comes before its first term. A server that has ended still reports its last count of keys.
	hasKeys := m.Report.Gauges.Keys > 0 && m.Report.State != protocol.Exited
	return m.Report.Copy.Term == 0 && !hasKeys && m.Report.State != protocol.Starting
}

// retireShards drops the shards beyond the spec once the others own every slot and the last key has left.
func (p *planner) retireShards() {
	staying := p.spec().ShardCount()
	if len(p.Shards) <= staying || p.slotsMoving() || len(p.openSlots()) > 0 || p.electing {
		return
	}
	if slices.ContainsFunc(p.Shards[staying:], p.isBeingMadeAnew) {
		return
	}
	elsewhere := slots.Set{}
	for _, shard := range p.Shards[:staying] {
		if primary, ok := shard.Primary(); ok && p.peersAgree(primary) {
			elsewhere = elsewhere.Union(primary.cluster().Self.Slots)
		}
	}
	for _, shard := range p.Shards[staying:] {
		primary, hasPrimary := shard.Primary()
		drained := elsewhere.Count() == slots.Total && (!hasPrimary || primary.Report.Gauges.Keys == 0)
		neverUsed := !p.State.Formed && p.State.Restore == nil && all(shard.Members, p.holdsNothing)
		if !drained && !neverUsed {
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
	for _, shard := range p.stayingShards() {
		size := p.wantedMembers(shard.Index)
		if len(shard.Members) <= size || p.disrupted[shard.Index] {
			continue
		}
		staying, leaving := shard.Members[:size], shard.Members[size:]
		primary, hasPrimary := shard.Primary()
		if hasPrimary && p.retiring(primary) {
			p.handOverToBest(those(p.successors(shard), func(m Member) bool { return !p.retiring(m) }), CauseScaleIn)
			continue
		}
		dataStays := hasPrimary && all(staying, p.standsIn) && p.settled(primary)
		if !dataStays && !all(leaving, p.holdsNothing) {
			continue
		}
		// A member that the operator cannot reach may still be elected, once the primary's lease no longer needs its heartbeat ack.
		if slices.ContainsFunc(leaving, Member.unseen) && !p.isBacked(primary) {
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

// settled reports whether the authority has learnt who a shard's primary is, so that the old one may go.
func (s *Snapshot) settled(primary Member) bool {
	return s.works(primary) && s.peersAgree(primary) && all(those(s.watchers(), Member.staying), s.works)
}

// Outgrown reports whether a volume is that of a member which was scaled in. Kept, it would be a stale copy that waits
// for the next scale-out.
func (s *Snapshot) Outgrown(shard, ordinal int) bool {
	if !s.spec().Persistent() && !s.changesStorage() || s.spec().Stopped || !s.State.Formed {
		return false
	}
	if shard >= len(s.Shards) {
		return s.arch().sharded() && s.available()
	}
	return ordinal >= len(s.Shards[shard].Members) && s.Shards[shard].Led()
}
