package upstream

import (
	"fmt"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/slots"
)

// Position is a place between two transactions in the writes of one shard. Bookmarks store it.
type Position struct {
	Slots slots.Set `json:"slots"`
	// Stream is the replication ID, and RunID the primary's process.
	Stream string `json:"stream"`
	RunID  string `json:"runID"`
	Offset int64  `json:"offset"`
	// Database is the one that is selected there.
	Database int `json:"database,omitempty"`
}

// Copy is what someone holds of a source.
type Copy struct {
	// Positions are the furthest that any part of it has come.
	Positions []Position
	Keys      int64
	// SyncedAt is when it was last known to have every write.
	SyncedAt time.Time
}

// Doubt says why a source's data may not have come from the copy's by writes alone, or returns "". Only then may it
// replace the copy without a person's word. Every shard of the survey must have a Head.
func (c Copy) Doubt(source Survey) string {
	_, keys := source.Keys()
	if c.Keys == 0 {
		return ""
	} else if keys == 0 {
		return "the source is empty"
	}
	var proven, known int
	for _, position := range c.Positions {
		head, bond := position.heir(source)
		_, slotsRemain := source.Shard(position.Slots)
		lacksWrites := !head.Descends(position.Stream, position.Offset) || head.Offset < position.Offset
		switch {
		// A failover may lose the last writes too, but a restart goes back to a snapshot of any age.
		case bond == byStream && lacksWrites && source.At.Add(-head.Uptime).After(c.SyncedAt):
			return fmt.Sprintf("%s has restarted, and lost writes that this instance has", head.Address)
		case bond == byStream && lacksWrites && head.shortfall(position) > longestLostTail:
			return fmt.Sprintf("%s lacks %d MiB of writes that this instance has", head.Address, head.shortfall(position)>>20)
		case bond == byStream && lacksWrites:
			known++
		case bond == byStream:
			proven++
			known++
		case bond == byProcess:
			known++
		case slotsRemain:
			shard, _ := source.Shard(position.Slots)
			head, _ = shard.Head()
			return fmt.Sprintf("%s has restarted or been replaced, and nothing shows that its data is the same", head.Address)
		}
	}
	switch {
	case known == 0 && len(c.Positions) > 0:
		return "no server of the source is one that this instance has followed"
	// A shard that was emptied and removed looks the same as one that was lost.
	case proven < len(c.Positions) && keys < c.Keys-c.Keys/10:
		return "the source's history has a gap, and it has lost more than a tenth of its keys"
	}
	return ""
}

// longestLostTail is the most that a failover may lose without a question. A replica that lacks more was cut off for long.
const longestLostTail = 16 << 20

// shortfall returns how much of a position's stream the server lacks.
func (s Server) shortfall(p Position) int64 {
	if s.Stream == p.Stream {
		return p.Offset - s.Offset
	}
	return p.Offset - s.Branch
}

// bond is zero for a stranger.
type bond int

const (
	// byProcess is a primary that has not restarted. It takes a new replication ID after an hour without replicas.
	byProcess bond = iota + 1
	byStream
)

func (p Position) heir(source Survey) (heir Server, strongest bond) {
	for _, shard := range source.Shards {
		head, _ := shard.Head()
		if slices.Contains([]string{head.Stream, head.PreviousStream}, p.Stream) {
			return head, byStream
		} else if head.RunID == p.RunID {
			heir, strongest = head, byProcess
		}
	}
	return heir, strongest
}
