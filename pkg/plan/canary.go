package plan

import (
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// A new shape is tried on one pod. The rest get it only once that one has proven it.

const (
	// canaryShard tries a new shape before any other shard.
	canaryShard = 0
	// canaryLimit is how long a pod of a new shape may take to appear, or to run and be ready. Kubernetes reports no
	// failure for one that is refused, lacks a volume's source or has a sidecar that is never ready.
	canaryLimit = time.Minute
	// refusalRetry is how long a shape that got no pod is left alone, since each try takes a member away.
	refusalRetry = 10 * time.Minute
)

// ShardShape returns the shape of a shard's pod template. An evicted pod comes back on that template, so an unproven
// shape is on the canary shard's only, and only until a pod has failed with it. A shard whose pods do not run as they are
// gets it too: a cluster that lacks those shards may never be well enough to prove it.
func (s *Snapshot) ShardShape(shard int) spec.Shape {
	wanted := s.spec().ServerShape()
	tries := shard == canaryShard || s.State.Shards[shard].Trying == wanted.Stamp()
	if !tries || s.failedWith(s.Members(), wanted) {
		return s.State.ProvenServer
	}
	return wanted
}

// trying returns the unproven stamp that a shard is to get out of turn, or zero.
func (s *Snapshot) trying(shard Set) spec.Stamp {
	stamp, unproven := s.unproven(shard)
	cannotStart := slices.ContainsFunc(shard.Members, func(m Member) bool {
		return m.Pod != nil && m.Pod.Stamp != stamp && !m.Running() && !m.onLostNode() && s.failsToStart(m)
	})
	getsNoPod := !shard.ShortSince.IsZero() && s.Now.Sub(shard.ShortSince) > canaryLimit
	if unproven && (cannotStart || getsNoPod || s.State.Shards[shard.Index].Trying == stamp) {
		return stamp
	}
	return spec.Stamp{}
}

// failsToStart reports whether a pod is in trouble, or has long been held up.
func (s *Snapshot) failsToStart(m Member) bool {
	return s.fault(m) != "" || m.Pod.Holdup != "" && s.Now.Sub(m.Pod.Created) > canaryLimit
}

// SentinelShape returns the shape of the Sentinels' pod template. They try an image only after a data member has.
func (s *Snapshot) SentinelShape() spec.Shape {
	wanted := s.spec().SentinelShape()
	if !s.serverIsProven() || s.failedWith(s.Sentinels.Members, wanted) {
		return s.State.ProvenSentinel
	}
	return wanted
}

func (s *Snapshot) serverIsProven() bool {
	_, unproven := s.unproven(Set{Index: canaryShard})
	return !unproven
}

func (s *Snapshot) failedWith(members []Member, shape spec.Shape) bool {
	stamp := shape.Stamp()
	return s.State.Refused.Stamp == stamp || slices.ContainsFunc(members, func(m Member) bool {
		return m.Pod != nil && m.Pod.Stamp == stamp && s.trouble(m) != ""
	})
}

// proves reports whether a pod of the given shape works.
func (s *Snapshot) proves(members []Member, shape spec.Shape) bool {
	stamp := shape.Stamp()
	return slices.ContainsFunc(members, func(m Member) bool {
		return m.Pod != nil && m.Pod.Stamp == stamp && m.Pod.Ready && !m.Pod.Resizing && !m.Pod.CannotResize &&
			s.works(m) && s.trouble(m) == ""
	})
}

// unproven returns the stamp that a set is to get, and whether no pod has worked with it yet.
func (s *Snapshot) unproven(set Set) (spec.Stamp, bool) {
	wanted, proven := s.spec().ServerShape(), s.State.ProvenServer
	if set.Index == NoShard {
		wanted, proven = s.spec().SentinelShape(), s.State.ProvenSentinel
	}
	stamp := wanted.Stamp()
	return stamp, stamp != proven.Stamp()
}

// isCanary reports whether a member's pod has a shape that it has yet to prove.
func (s *Snapshot) isCanary(m Member) bool {
	if m.Pod == nil {
		return false
	}
	stamp, unproven := s.unproven(s.setOf(m))
	return unproven && m.Pod.Stamp == stamp
}

// awaitsProof reports whether one of the members is a canary that is as far as replacing it can take it.
func (s *Snapshot) awaitsProof(members []Member) bool {
	return slices.ContainsFunc(members, func(m Member) bool { return s.isCanary(m) && !s.outdated(m) })
}

// overdue says what a canary has taken too long over, or "".
func (s *Snapshot) overdue(m Member) string {
	if m.Pod == nil || m.Pod.Terminating || m.Pod.Holdup == "" || s.Now.Sub(m.Pod.Created) < canaryLimit || !s.isCanary(m) {
		return ""
	}
	return m.Pod.Holdup
}

// refusal returns the shape, if any, of which Kubernetes makes no pod. No pod is there to show that, so the state does.
func (s *Snapshot) refusal() state.Refusal {
	for _, set := range append(slices.Clone(s.Shards), s.Sentinels) {
		switch stamp, unproven := s.unproven(set); {
		case !unproven || s.spec().Stopped:
		case s.State.Refused.Stamp == stamp && s.Now.Sub(s.State.Refused.At) < refusalRetry:
			return s.State.Refused
		case set.Template == stamp && !set.ShortSince.IsZero() && s.Now.Sub(set.ShortSince) > canaryLimit:
			return state.Refusal{Stamp: stamp, At: s.Now.UTC(), StatefulSet: set.Name}
		}
	}
	return state.Refusal{}
}
