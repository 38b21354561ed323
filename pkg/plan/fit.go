package plan

import (
	"fmt"
	"slices"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

const mebibyte = 1 << 20

// fullest returns the most that one member holds on the way from shards of the given sizes to the wanted ones. Memory is
// lowered before any slot moves, so more shards in the same edit do not help the largest.
func fullest(wanted spec.Spec, used state.Usage) int64 {
	return max(used.Largest, used.Total/int64(wanted.ShardCount()))
}

// usage returns the memory that the data takes. While a primary is away, that is at least what was last remembered.
func (s *Snapshot) usage() state.Usage {
	primaries, everyShard := s.primaries()
	var used state.Usage
	for _, primary := range primaries {
		used.Total += primary.Report.Gauges.UsedMemory
		used.Largest = max(used.Largest, primary.Report.Gauges.UsedMemory)
	}
	if everyShard {
		return used
	}
	// A shard that has no primary just now is taken to be as full as the fullest.
	used.Total += used.Largest * int64(len(s.Shards)-len(primaries))
	return state.Usage{Largest: max(used.Largest, s.State.Measured.Largest), Total: max(used.Total, s.State.Measured.Total)}
}

// measured returns the usage to keep in the state, so that a smaller size can be checked while the instance is stopped
// or a primary is down. It is taken only once, or the state would be written in every reconcile.
func (s *Snapshot) measured(wanted spec.Spec, held *Stall) state.Usage {
	_, everyShard := s.primaries()
	stopping := wanted.Stopped && !s.spec().Stopped
	newlyHeld := held != nil && s.State.Measured == state.Usage{}
	switch {
	case stopping || newlyHeld:
		return s.usage()
	case !wanted.Stopped && held == nil && everyShard:
		return state.Usage{}
	}
	return s.State.Measured
}

// shrinks reports whether a spec leaves less room for data that has to stay.
func (s *Snapshot) shrinks(wanted spec.Spec) bool {
	capacity, before := wanted.Capacity(), s.spec().Capacity()
	smaller := before == 0 || capacity < before || wanted.ShardCount() < s.spec().ShardCount()
	return smaller && capacity != 0 && s.State.Formed && !wanted.SentinelsOnly && !wanted.Evicts()
}

// awaitsMeasure reports whether a smaller size must wait for a primary that will say how much its shard holds. It does
// not wait for pods that cannot run, since the smaller size may be what lets them.
func (s *Snapshot) awaitsMeasure(wanted spec.Spec) bool {
	primaryIsComing := slices.ContainsFunc(s.Members(), func(m Member) bool {
		return m.Pod != nil && !s.Shards[m.Shard].Led() && s.reportedFailure(m).OK()
	})
	return primaryIsComing && s.shrinks(wanted)
}

// checkFit returns a stall if the data would not fit in fewer shards or less memory.
func (s *Snapshot) checkFit(wanted spec.Spec) *Stall {
	if !s.shrinks(wanted) {
		return nil
	}
	needed, capacity := fullest(wanted, s.usage()), wanted.Capacity()
	if needed <= capacity {
		return nil
	}
	return &Stall{api.ReasonDataDoesNotFit, fmt.Sprintf("the change is held: with %d shard(s) each would hold %d MiB of data and has room for %d MiB; "+
		"give them more memory, keep more shards or delete keys", wanted.ShardCount(), needed/mebibyte, capacity/mebibyte)}
}
