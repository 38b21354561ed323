// Package upstream reads a Redis or Valkey of any shape: who serves which slots, their snapshots, and their writes in
// order. It knows nothing of where those go.
package upstream

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// Server is one that has answered.
type Server struct {
	Address string
	valkey.Node
}

// Shard is a primary and its replicas. An unsharded source has one, with every slot.
type Shard struct {
	Slots slots.Set
	// Primary is zero if none has answered, and Err then says why.
	Primary Server
	Err     error
	// Replicas are those that answered and follow the primary.
	Replicas []Server
	// Moving is true while slots go to or from the shard key by key.
	Moving bool
}

// Head returns the server that knows best how far the shard's writes go. A source may show only a replica to outsiders.
func (s Shard) Head() (Server, bool) {
	if s.Err == nil {
		return s.Primary, true
	}
	if len(s.Replicas) > 0 {
		return s.Replicas[0], true
	}
	return Server{}, false
}

// servers lists the replicas first, since what a follower costs them does not slow the source's writes.
func (s Shard) servers() []Server {
	if s.Err != nil {
		return s.Replicas
	}
	return append(slices.Clone(s.Replicas), s.Primary)
}

// Survey is one look at a source.
type Survey struct {
	// At is a time before any server was asked.
	At        time.Time
	IsCluster bool
	// Shards are in the order of their slots. If there are none, Err says why.
	Shards []Shard
	Err    error
}

// Shard finds the shard that has exactly these slots.
func (s Survey) Shard(owned slots.Set) (Shard, bool) {
	i := slices.IndexFunc(s.Shards, func(shard Shard) bool { return slices.Equal(shard.Slots, owned) })
	if i < 0 {
		return Shard{}, false
	}
	return s.Shards[i], true
}

// Unreachable returns why some shard has no Head, or nil.
func (s Survey) Unreachable() error {
	for _, shard := range s.Shards {
		if _, ok := shard.Head(); !ok {
			return shard.Err
		}
	}
	return s.Err
}

// Unsettled returns why snapshots that were taken now might not add up to the source's data, or nil.
func (s Survey) Unsettled() error {
	var owned slots.Set
	var claims int
	for _, shard := range s.Shards {
		if shard.Moving {
			return fmt.Errorf("the source is moving slots at %s; if no one is resharding it, run `redis-cli --cluster fix` there", shard.Primary.Address)
		}
		owned, claims = owned.Union(shard.Slots), claims+shard.Slots.Count()
	}
	if err := s.Unreachable(); err != nil {
		return err
	}
	if missing := slots.All().Without(owned); len(missing) > 0 {
		return fmt.Errorf("no shard of the source serves the slots %.100s", missing)
	} else if claims > slots.Total {
		return fmt.Errorf("two shards of the source claim %d of the same slots", claims-slots.Total)
	}
	return nil
}

// HasShards reports whether the source's shards are those of the positions.
func (s Survey) HasShards(positions []Position) bool {
	return slices.EqualFunc(s.Shards, positions, func(shard Shard, p Position) bool { return slices.Equal(shard.Slots, p.Slots) })
}

// Keys counts the source's keys by database, and in all.
func (s Survey) Keys() (byDatabase map[int]int64, total int64) {
	byDatabase = map[int]int64{}
	for _, shard := range s.Shards {
		head, _ := shard.Head()
		for database, count := range head.Keys {
			byDatabase[database] += count
			total += count
		}
	}
	return byDatabase, total
}

func sortShards(shards []Shard) {
	slices.SortFunc(shards, func(a, b Shard) int { return cmp.Compare(a.Slots[0].First, b.Slots[0].First) })
}
