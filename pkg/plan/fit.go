package plan

import (
	"fmt"
	"slices"

	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

const mebibyte = 1 << 20

// fullest returns the most that one member holds on the way from shards of the given sizes to the wanted ones. Memory is
// cut before any slot moves, so more shards in the same edit do not help the largest.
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

// measured returns the usage to remember, so that neither a stop nor a crash lets a cut through. It is taken once, or
// the state would be written at every pass.
func (s *Snapshot) measured(wanted spec.Spec, cutIsHeld bool) state.Usage {
	switch _, everyShard := s.primaries(); {
	case wanted.Stopped && !s.spec().Stopped, cutIsHeld && s.State.Measured == state.Usage{}:
		return s.usage()
	case !wanted.Stopped && !cutIsHeld && everyShard:
		return state.Usage{}
	}
	return s.State.Measured
}

// cuts reports whether a spec leaves less room for data that has to stay.
func (s *Snapshot) cuts(wanted spec.Spec) bool {
	capacity, before := wanted.Capacity(), s.spec().Capacity()
	shrinks := before == 0 || capacity < before || wanted.ShardCount() < s.spec().ShardCount()
	return shrinks && capacity != 0 && !wanted.SentinelsOnly && !wanted.Evicts() && s.State.Formed
}

// awaitsMeasure reports whether a cut is to wait for a primary that will say how much its shard holds. It does not wait
// for pods that cannot run, since the cut may be their cure.
func (s *Snapshot) awaitsMeasure(wanted spec.Spec) bool {
	return s.cuts(wanted) && slices.ContainsFunc(s.Members(), func(m Member) bool {
		return m.Pod != nil && s.fault(m) == "" && !s.Shards[m.Shard].Led()
	})
}

// misfit says why the data would not fit in fewer shards or less memory, or "" if it would.
func (s *Snapshot) misfit(wanted spec.Spec) string {
	if !s.cuts(wanted) {
		return ""
	}
	needed, capacity := fullest(wanted, s.usage()), wanted.Capacity()
	if needed <= capacity {
		return ""
	}
	return fmt.Sprintf("the change is held: with %d shard(s) each would hold %d MiB of data and has room for %d MiB; "+
		"give them more memory, keep more shards or delete keys", wanted.ShardCount(), needed/mebibyte, capacity/mebibyte)
}
