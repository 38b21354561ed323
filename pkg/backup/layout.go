package backup

import (
	"errors"
	"fmt"
	"slices"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// standing is what must not change about a shard while a backup is taken.
type standing struct {
	primary string
	term    int64
	slots   slots.Set
	// lastMove shows a move that has come and gone, or failed and left its keys on both sides for a while.
	lastMove int64
}

// layout is every shard's standing.
type layout []standing

// layOut returns the layout of shards that can be backed up now, or says why they cannot.
func layOut(shards []election.Shard) (layout, error) {
	var result layout
	var owned []slots.Set
	for i, shard := range shards {
		primary, ok := shard.Primary()
		if !ok {
			return nil, fmt.Errorf("shard %d has no primary", i)
		}
		now := standing{primary: primary.Name, term: primary.Report.Copy.Term, slots: slots.All()}
		if cluster := primary.Report.Cluster; cluster != nil {
			if cluster.Move.Running || len(cluster.Importing)+len(cluster.Migrating) > 0 {
				return nil, errors.New("slots are moving")
			}
			now.slots, now.lastMove = cluster.Self.Slots, cluster.LastMove
		}
		result, owned = append(result, now), append(owned, now.slots)
	}
	if !coverOnce(owned) {
		return nil, errors.New("the shards do not own each slot once")
	}
	return result, nil
}

func (l layout) equal(other layout) bool {
	return slices.EqualFunc(l, other, func(a, b standing) bool {
		return a.primary == b.primary && a.term == b.term && a.lastMove == b.lastMove && slices.Equal(a.slots, b.slots)
	})
}

// donor returns a replica that has every write which the primary had at an offset, and false if none has yet.
func donor(shard election.Shard, primary string, offset int64) (election.Member, bool) {
	replicas := shard.Successors(primary)
	i := slices.IndexFunc(replicas, func(m election.Member) bool {
		return m.Report.Open && m.Report.Busy == "" && m.Report.Gauges.Offset >= offset
	})
	if i < 0 {
		return election.Member{}, false
	}
	return replicas[i], true
}

func shardCount(bundle *protocol.Bundle) int {
	count := 0
	for _, member := range bundle.Members {
		count = max(count, member.Shard+1)
	}
	return count
}
