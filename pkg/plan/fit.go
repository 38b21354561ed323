package plan

import (
	"fmt"

	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

const mebibyte = 1 << 20

// fullest returns the most that one member holds on the way from shards of the given sizes to the wanted ones. Memory is
// cut before any slot moves, so more shards in the same edit do not help the largest.
func fullest(wanted spec.Spec, used state.Usage) int64 {
	return max(used.Largest, used.Total/int64(wanted.ShardCount()))
}

// usage returns the memory that the data takes. With no primary to ask, that is what it took when it was stopped.
func (s *Snapshot) usage() state.Usage {
	primaries, _ := s.primaries()
	if len(primaries) == 0 {
		return s.State.StoppedWith
	}
	var used state.Usage
	for _, primary := range primaries {
		used.Total += primary.Report.Gauges.UsedMemory
		used.Largest = max(used.Largest, primary.Report.Gauges.UsedMemory)
	}
	// A shard that has no primary just now is taken to be as full as the fullest.
	used.Total += used.Largest * int64(len(s.Shards)-len(primaries))
	return used
}

// stoppedWith returns the usage to remember: from the moment that an instance is stopped until every shard is back.
func (s *Snapshot) stoppedWith(wanted spec.Spec) state.Usage {
	switch _, everyShard := s.primaries(); {
	case wanted.Stopped && !s.spec().Stopped:
		return s.usage()
	case !wanted.Stopped && everyShard:
		return state.Usage{}
	}
	return s.State.StoppedWith
}

// misfit says why the data would not fit in fewer shards or less memory, or "" if it would.
func (s *Snapshot) misfit(wanted spec.Spec) string {
	capacity, before := wanted.Capacity(), s.spec().Capacity()
	shrinks := before == 0 || capacity < before || wanted.ShardCount() < s.spec().ShardCount()
	if capacity == 0 || wanted.SentinelsOnly || !shrinks || wanted.Evicts() || !s.State.Formed {
		return ""
	}
	needed := fullest(wanted, s.usage())
	if needed <= capacity {
		return ""
	}
	return fmt.Sprintf("the change is held: with %d shard(s) each would hold %d MiB of data and has room for %d MiB; "+
		"give them more memory, keep more shards or delete keys", wanted.ShardCount(), needed/mebibyte, capacity/mebibyte)
}
