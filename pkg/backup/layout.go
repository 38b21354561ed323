package backup

import (
	"errors"
	"fmt"
	"slices"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// shardLayout is what must not change about a shard while a backup is taken.
type shardLayout struct {
	primary string
	term    int64
	slots   slots.Set
	// lastMove reveals a slot migration that began and ended during the backup. Even a failed one leaves keys on both
	// shards for a while.
	lastMove int64
}

// layout has an entry for each shard.
type layout []shardLayout

// layoutOf returns the layout of shards that can be backed up now, or says why they cannot.
func layoutOf(shards []election.Shard) (layout, error) {
	var result layout
	var owned []slots.Set
	for i, shard := range shards {
		primary, ok := shard.Primary()
		if !ok {
			return nil, fmt.Errorf("shard %d has no primary", i)
		}
		now := shardLayout{primary: primary.Name, term: primary.Report.Copy.Term, slots: slots.All()}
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
	return slices.EqualFunc(l, other, func(a, b shardLayout) bool {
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
