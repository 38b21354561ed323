package plan

import (
	"slices"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// oneShard keeps every key in one shard, and so has no slots and no gossip.
type oneShard struct{}

func (oneShard) sharded() bool                          { return false }
func (oneShard) unownedSlots(*Snapshot) slots.Set       { return nil }
func (oneShard) foundingSlots(*Snapshot, int) slots.Set { return nil }
func (oneShard) nextMove(*Snapshot) (move, bool)        { return move{}, false }
func (oneShard) gossipHealth(*Snapshot, Member) Health  { return Health{} }

// hashSlots spreads the keys over a cluster's shards.
type hashSlots struct{}

func (hashSlots) sharded() bool { return true }

func (hashSlots) unownedSlots(s *Snapshot) slots.Set {
	unowned := slots.All()
	primaries, _ := s.primaries()
	for _, primary := range primaries {
		unowned = unowned.Without(primary.cluster().Self.Slots)
	}
	return unowned
}

// foundingSlots returns none where the shards may hold an older cluster's data. Which slots are free is then known only
// once every shard has a primary.
func (hashSlots) foundingSlots(s *Snapshot, shard int) slots.Set {
	if s.State.Formed || s.State.Restore != nil || s.inheritsVolumes() {
		return nil
	}
	share := slots.Even(shard, len(s.Shards))
	for _, m := range s.Members() {
		share = share.Without(m.cluster().Self.Slots)
	}
	return share
}

func (h hashSlots) nextMove(s *Snapshot) (move, bool) {
	primaries, everyShard := s.primaries()
	if !everyShard || len(h.unownedSlots(s)) > 0 {
		return move{}, false
	}
	return planMove(ownership(primaries), s.spec().ShardCount())
}

func (hashSlots) gossipHealth(s *Snapshot, m Member) Health {
	if !m.cluster().OK {
		return Health{api.MemberPeersDisagree, "its cluster state is not ok"}
	}
	self := &m.cluster().Self
	for _, other := range s.Members() {
		if other.Name == m.Name || !other.Running() {
			continue
		}
		seen, _ := other.cluster().Peer(self.ID)
		agrees := seen.Connected && !seen.Failing && seen.PrimaryID == self.PrimaryID && slices.Equal(seen.Slots, self.Slots)
		// A member that does not work yet is the one that is behind, and its own health says so.
		if !agrees && s.works(other) {
			return Health{api.MemberPeersDisagree, other.Name + " does not yet see it as it is"}
		}
	}
	return Health{}
}
