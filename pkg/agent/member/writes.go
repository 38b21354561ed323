package member

import (
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// writes is what a primary knows of the writes that it has taken in its term, and so of who lacks them.
type writes struct {
	// taken is true once there has surely been a write. The latest lies between the offsets after and through.
	taken          bool
	after, through int64
	// acked is the offset that each replica last acknowledged, also when it has gone since.
	acked map[string]int64
	// goals are the offsets that replicas have to reach after they connect, before they count as in sync.
	goals map[string]int64
	// askedForAcks is true once replicas that have acknowledged nothing have been asked to.
	askedForAcks bool
	// A replica that keeps up has reached due, the offset of a while ago. next takes its place in time.
	due, next int64
	nextAt    time.Time
}

// noticeWrites goes by the count of changes. The offset also moves for pings and for the Sentinels' messages.
func (s *state) noticeWrites(now valkey.Info) {
	saved := now.Changes < s.info.Changes || !now.LastSave.Equal(s.info.LastSave)
	switch {
	case !s.primary() || !now.Primary:
	case now.Changes > s.info.Changes:
		s.writes.taken, s.writes.after, s.writes.through = true, s.info.Offset, now.Offset
	case saved && now.Offset > s.info.Offset:
		// A save sets the count back, and may hide a write. That is enough to wait for this copy, but not to tell of a loss.
		s.writes.through = now.Offset
	}
}

// judgeReplicas works out which of the others keep up with this primary, and which have missed a write.
func (s *state) judgeReplicas(others []protocol.Member, bundle *protocol.Bundle) {
	patience := bundle.FailureTimeout + time.Second
	if time.Since(s.writes.nextAt) > patience {
		s.writes.due, s.writes.next, s.writes.nextAt = s.writes.next, s.info.Offset, time.Now()
	}
	// A busy primary reads no acknowledgements.
	lagLimit := patience
	if time.Since(s.busyAt) < patience {
		lagLimit += s.busyFor
	}
	var inSync, missed []string
	acked, goals := map[string]int64{}, map[string]int64{}
	for _, other := range others {
		acked[other.Name] = s.writes.acked[other.Name]
		keepsUp := false
		for _, replica := range s.info.Replicas {
			// One that is loading its snapshot is online, with no lag and at offset zero.
			if replica.Endpoint != other.Endpoint || !replica.Online || replica.Offset == 0 {
				continue
			}
			goal, hasGoal := s.writes.goals[other.Name]
			if !hasGoal {
				goal = s.writes.through
			}
			acked[other.Name], goals[other.Name] = max(acked[other.Name], replica.Offset), goal
			keepsUp = keepsUp || replica.Lag <= lagLimit && replica.Offset >= max(s.writes.due, goal)
		}
		if keepsUp {
			inSync = append(inSync, other.Name)
		} else if acked[other.Name] < s.writes.through || slices.Contains(s.copy.Missed, other.Name) {
			missed = append(missed, other.Name)
		}
	}
	// The offset moves only when it has to, since each change is news that the operator stores.
	if len(missed) == 0 {
		s.copy.MissedOffset = 0
	} else if slices.ContainsFunc(missed, func(name string) bool { return acked[name] >= s.copy.MissedOffset }) {
		s.copy.MissedOffset = s.writes.through
	}
	s.copy.InSync, s.copy.Missed, s.writes.acked, s.writes.goals = inSync, missed, acked, goals
}

// wantsAcks reports, once for each time that it is so, whether a replica is online and has acknowledged nothing. Left to
// itself it does within a second, but with a primary at offset zero only after the next ping.
func (s *state) wantsAcks() bool {
	asked := s.writes.askedForAcks
	s.writes.askedForAcks = slices.ContainsFunc(s.info.Replicas, func(r valkey.Replica) bool { return r.Online && r.Offset == 0 })
	return s.writes.askedForAcks && !asked
}

// noticeMissedWrites bars a replica that lacks writes which another's volume holds. The bar stays when that member goes silent.
func (s *state) noticeMissedWrites(view election.View, bundle *protocol.Bundle) {
	if !bundle.Persistent || s.confirmed {
		return
	}
	// A link that was cut without a reset still counts as up for a minute.
	unheard := view.Shard.Find(s.following(bundle, view.Self)).Report == nil
	s.leftBehind = s.leftBehind || view.Shard.Outdated(view.Self) ||
		!s.info.LinkUp && view.Shard.GoesOnWithout(view.Self) || (unheard || !s.info.LinkUp) && view.Behind()
}

// losesWritesTo reports whether this member has acknowledged writes that the primary's copy is known to lack.
func (s state) losesWritesTo(primary election.Member) bool {
	why := primary.Report.Why
	switch {
	case !s.copy.WasPrimary || why.Base.Term == 0 || why.Base.Term > s.copy.Term:
		return false
	case !s.copy.Live:
		return !s.copy.Periodic && slices.Contains(s.copy.Missed, primary.Name)
	}
	return s.writes.taken && (why.Base.Term < s.copy.Term || why.BaseOffset != 0 && s.writes.after >= why.BaseOffset)
}
