package plan

import (
	"slices"

	"valkeeper.dev/valkeeper/pkg/spec"
)

// derived holds what many rules need and is costly to work out. Each value is computed on first use, and lasts for one
// call into the package, since the caller may change its snapshot between calls. Callers must not change the slices.
type derived struct {
	members, own, nodes, primaries lazy[[]Member]
	server, sentinel               revisions
}

// revisions are those of one kind of pod. Each is a hash of a pod config's JSON.
type revisions struct{ wanted, lastGood lazy[spec.Stamp] }

type lazy[T any] struct {
	value T
	known bool
}

func (l *lazy[T]) get(compute func() T) T {
	if !l.known {
		l.value, l.known = compute(), true
	}
	return l.value
}

// cached returns a copy of the snapshot that remembers derived values. The copy must not be changed.
func (s *Snapshot) cached() *Snapshot {
	snapshot := *s
	snapshot.derived = &derived{}
	return &snapshot
}

func (s *Snapshot) cache() *derived {
	if s.derived == nil {
		return &derived{}
	}
	return s.derived
}

// Members returns every data member.
func (s *Snapshot) Members() []Member {
	return s.cache().members.get(func() []Member {
		size := 0
		for _, shard := range s.Shards {
			size += len(shard.Members)
		}
		members := slices.Grow([]Member(nil), size)
		for _, shard := range s.Shards {
			members = append(members, shard.Members...)
		}
		return slices.Clip(members)
	})
}

// Own returns every data member and Sentinel that the instance runs.
func (s *Snapshot) Own() []Member {
	return s.cache().own.get(func() []Member { return slices.Clip(append(s.Members(), s.Sentinels.Members...)) })
}

// nodes returns the members that are cluster nodes and answer.
func (s *Snapshot) nodes() []Member {
	return s.cache().nodes.get(func() []Member {
		return slices.Clip(those(s.Members(), func(m Member) bool { return m.Running() && m.Report.Cluster != nil }))
	})
}

// primaries returns the primary of each shard that has one, and whether every shard does.
func (s *Snapshot) primaries() ([]Member, bool) {
	primaries := s.cache().primaries.get(func() []Member {
		primaries := make([]Member, 0, len(s.Shards))
		for _, shard := range s.Shards {
			if primary, ok := shard.Primary(); ok {
				primaries = append(primaries, primary)
			}
		}
		return slices.Clip(primaries)
	})
	return primaries, len(primaries) == len(s.Shards)
}

// wantedConfig returns the pod config that the accepted spec gives a shard, or the Sentinels for NoShard.
func (s *Snapshot) wantedConfig(shard int) spec.Shape {
	if shard == NoShard {
		return s.spec().SentinelShape()
	}
	return s.spec().ServerShape()
}

// lastGoodConfig returns the last pod config that a pod of the same kind has been seen to work with.
func (s *Snapshot) lastGoodConfig(shard int) spec.Shape {
	if shard == NoShard {
		return s.State.ProvenSentinel
	}
	return s.State.ProvenServer
}

func (s *Snapshot) revisions(shard int) *revisions {
	if shard == NoShard {
		return &s.cache().sentinel
	}
	return &s.cache().server
}

func (s *Snapshot) wantedRevision(shard int) spec.Stamp {
	return s.revisions(shard).wanted.get(func() spec.Stamp { return s.wantedConfig(shard).Stamp() })
}

// isUntested reports whether no pod has yet worked with the revision that a shard, or the Sentinels, should have.
func (s *Snapshot) isUntested(shard int) bool {
	lastGood := s.revisions(shard).lastGood.get(func() spec.Stamp { return s.lastGoodConfig(shard).Stamp() })
	return s.wantedRevision(shard) != lastGood
}
