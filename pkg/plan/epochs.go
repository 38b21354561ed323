package plan

import (
	"fmt"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// outrankStaleRoles frees a node that takes a replica for an empty primary, as it does when two packets pass each other
// on the bus. A replica speaks with its primary's epoch. If it had a higher one of its own before it joined, the node
// drops all that it says as stale, until the primary's epoch has caught up.
func (p *planner) outrankStaleRoles() {
	primaries, everyShard := p.primaries()
	if !everyShard || p.electing || p.slotsMoving() || len(p.openSlots()) > 0 {
		return
	}
	for _, primary := range primaries {
		epoch := p.staleEpoch(primary)
		if epoch > primary.cluster().Self.Epoch && !p.disrupted[primary.Shard] && p.undisputed(primary) {
			p.routine(primary, Order{Order: protocol.Order{Outrank: epoch}},
				fmt.Sprintf("raising the epoch of %s, so that every node believes its replicas", primary.Name))
			p.electing = true
			p.recheckAt(p.Now.Add(time.Second)) // A primary that has not heard of the epoch yet cannot pass it.
			return
		}
	}
}

// staleEpoch returns the highest epoch under which any node lists a working replica of the primary as a primary.
func (s *Snapshot) staleEpoch(primary Member) int64 {
	var epoch int64
	for _, replica := range s.Shards[primary.Shard].Members {
		if replica.Name == primary.Name || !s.works(replica) {
			continue
		}
		for _, node := range s.nodes() {
			if seen, _ := node.cluster().Peer(replica.cluster().Self.ID); seen.PrimaryID == "" {
				epoch = max(epoch, seen.Epoch)
			}
		}
	}
	return epoch
}

// undisputed reports whether no one is about to take over from a primary, and every node gives it the slots that it
// claims. Only then does a higher epoch take nothing from anyone.
func (s *Snapshot) undisputed(primary Member) bool {
	self := primary.cluster().Self
	return primary.staying() && all(s.nodes(), func(m Member) bool {
		seen, _ := m.cluster().Peer(self.ID)
		rival := m.Shard == primary.Shard && (m.Report.Primary || m.Report.Claiming)
		return m.Name == primary.Name || !rival && seen.PrimaryID == "" && !seen.Failing && slices.Equal(seen.Slots, self.Slots)
	})
}
