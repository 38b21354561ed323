package plan

import (
	"fmt"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// bumpStaleEpochs corrects a node that lists a replica as an empty primary, which happens when two packets pass each other
// on the bus. A replica sends its primary's epoch. If its own was higher before it joined, that node drops all its
// packets as stale until the primary's epoch has caught up.
func (p *planner) bumpStaleEpochs() {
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
			p.requeueAt(p.Now.Add(time.Second)) // A primary that has not heard of the epoch yet cannot pass it.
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
			seen, _ := node.cluster().Peer(replica.cluster().Self.ID)
			if seen.PrimaryID == "" {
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
		agrees := seen.PrimaryID == "" && !seen.Failing && slices.Equal(seen.Slots, self.Slots)
		return m.Name == primary.Name || agrees && !rival
	})
}
