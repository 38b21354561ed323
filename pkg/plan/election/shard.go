// Package election decides which member of a shard holds the best copy and who may become its primary. It is pure,
// and the agents and the operator share it, so they cannot rank copies differently.
package election

import (
	"cmp"
	"slices"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Member is what is known of one member.
type Member struct {
	Name string
	// Report is nil when the member's agent did not answer.
	Report *protocol.Report
	// Down is true when there is no answer and the server is known not to run.
	Down bool
	// Empty is true when there is no answer and the member is known to hold no copy.
	Empty bool
}

// Shard is every member of one shard.
type Shard []Member

// Find returns the named member, or one of which nothing is known.
func (s Shard) Find(name string) Member {
	if i := slices.IndexFunc(s, func(m Member) bool { return m.Name == name }); i >= 0 {
		return s[i]
	}
	return Member{Name: name}
}

// Primary returns the confirmed primary whose server runs. One that was cut off still reports itself as that, so
// any copy of a later term, even one that only a volume holds, shows that it has been superseded.
func (s Shard) Primary() (Member, bool) {
	latest := s.NextTerm() - 1
	for _, m := range s {
		if m.running() && m.Report.Primary && m.Report.Copy.Term == latest {
			return m, true
		}
	}
	return Member{}, false
}

// GoesOnWithout reports whether the primary that a live replica has synced from takes writes which do not reach it.
func (s Shard) GoesOnWithout(name string) bool {
	replica := s.Find(name)
	primary, ok := s.Primary()
	return ok && primary.Name != name && replica.Live() && primary.Report.Accepting &&
		primary.Report.Copy.Term == replica.Report.Copy.Term && !slices.Contains(primary.Report.Copy.InSync, name)
}

// Outdated reports whether a live copy is of an earlier term than another's, and so lacks whatever was written since.
func (s Shard) Outdated(name string) bool {
	member := s.Find(name)
	return member.Live() && member.Report.Copy.Term < s.NextTerm()-1
}

// Best returns the member that holds the best copy among those that answered, and false if none holds any.
func (s Shard) Best() (Member, bool) {
	holders := slices.DeleteFunc(slices.Clone(s), func(m Member) bool { return m.Report == nil || m.Report.Copy.Term == 0 })
	if len(holders) == 0 {
		return Member{}, false
	}
	return slices.MaxFunc(holders, func(a, b Member) int {
		return cmp.Or(
			cmp.Compare(a.Report.Copy.Term, b.Report.Copy.Term),
			cmp.Compare(s.standing(a), s.standing(b)),
			cmp.Compare(s.reach(a), s.reach(b)),
			cmp.Compare(b.Name, a.Name),
		)
	}), true
}

// Outdone reports whether a member that answered will not lead with its copy: a better one is live, or of a later term.
func (s Shard) Outdone(name string) bool {
	best, ok := s.Best()
	return ok && best.Name != name && (best.Live() || best.Report.Copy.Term > s.Find(name).Report.Copy.Term)
}

// standing orders the copies of one term.
type standing int

const (
	damaged standing = iota
	// A periodic snapshot of the primary, when another copy goes further.
	outdatedSnapshot
	liveButShortOfSnapshot
	replicaOnDisk
	liveButBehind
	// A primary's files may lack its last writes after a crash, which a replica that kept up has.
	primaryOnDisk
	liveAndCurrent
)

func (s Shard) standing(m Member) standing {
	held := m.Report.Copy
	switch {
	case held.Damaged:
		return damaged
	case !m.Live() && held.WasPrimary && slices.ContainsFunc(s, func(other Member) bool { return other.goesBeyond(held) }):
		return outdatedSnapshot
	case !m.Live() && held.WasPrimary:
		return primaryOnDisk
	case !m.Live():
		return replicaOnDisk
	case slices.ContainsFunc(s, m.fallsShortOf):
		return liveButShortOfSnapshot
	case held.Skipped:
		return liveButBehind
	}
	leftBehind := slices.ContainsFunc(s, func(other Member) bool {
		if other.Report == nil || other.Name == m.Name {
			return false
		}
		theirs := other.Report.Copy
		wasItsPrimary := theirs.WasPrimary && !theirs.Damaged && theirs.Term == held.Term
		return wasItsPrimary && !slices.Contains(theirs.InSync, m.Name) && !m.goesBeyond(theirs)
	})
	if leftBehind {
		return liveButBehind
	}
	return liveAndCurrent
}

// goesBeyond reports whether the member went on receiving writes after a periodic snapshot of the same term was taken.
// Offsets decide. Clocks do only where a snapshot has none.
func (m Member) goesBeyond(snapshot protocol.Copy) bool {
	if m.Report == nil || !snapshot.Periodic {
		return false
	}
	switch held := m.Report.Copy; {
	case held.Term != snapshot.Term || held.Damaged || held.Skipped:
		return false
	case held.Live && snapshot.SavedOffset > 0:
		return m.Report.Gauges.Offset >= snapshot.SavedOffset
	case held.Live:
		return held.UnlinkedAt > snapshot.Written
	case held.SavedOffset > 0 && snapshot.SavedOffset > 0:
		return held.SavedOffset > snapshot.SavedOffset
	default:
		// An older agent reports no offset and lacks this rule. It must rank copies as the others do, so the rule is left out.
		return held.SavedOffset != 0 && snapshot.SavedOffset != 0 && held.Written > snapshot.Written
	}
}

// fallsShortOf reports whether the other member's snapshot holds more of the same term than this live copy.
func (m Member) fallsShortOf(other Member) bool {
	if other.Report == nil {
		return false
	}
	snapshot := other.Report.Copy
	return snapshot.Term == m.Report.Copy.Term && !snapshot.Damaged && !snapshot.Skipped && snapshot.SavedOffset > m.Report.Gauges.Offset
}

// reach orders copies of the same standing. Files are compared by offset if all whole ones of the term have one, since a file
// that was written late need not hold late writes. Otherwise it falls back on progress.
func (s Shard) reach(m Member) int64 {
	lacksOffset := slices.ContainsFunc(s, func(other Member) bool {
		if other.Report == nil || other.Live() || other.Report.Copy.Damaged {
			return false
		}
		return other.Report.Copy.Term == m.Report.Copy.Term && other.Report.Copy.SavedOffset <= 0
	})
	if m.Live() || lacksOffset {
		return m.progress()
	}
	return m.Report.Copy.SavedOffset
}

// progress is the offset of a live copy. A server that started from its files has none, so it is their time of writing.
func (m Member) progress() int64 {
	if m.Live() {
		return m.Report.Gauges.Offset
	}
	return m.Report.Copy.Written
}

// Live reports whether the member has been in sync since its server started, and is staying.
func (m Member) Live() bool { return m.running() && m.Report.Copy.Live && !m.Report.Stopping }

// Promoted reports whether the member's server has become a primary, and its agent has yet to confirm that. It does so even if it is stopping.
func (m Member) Promoted() bool { return m.running() && m.Report.Copy.Live && m.Report.Claiming }

func (m Member) running() bool { return m.Report != nil && m.Report.State == protocol.Running }

// MayServe reports whether the member's server may be running without our knowing what it does.
func (m Member) MayServe() bool {
	if m.Report == nil {
		return !m.Down
	}
	return m.Report.State == protocol.Unresponsive
}

// outOfReach reports whether the member does not answer, and is not known to have stopped.
func (m Member) outOfReach() bool { return m.Report == nil && m.MayServe() }

// Unaccounted returns the members that may hold a copy of which nothing is known.
func (s Shard) Unaccounted() []Member {
	return slices.DeleteFunc(slices.Clone(s), func(m Member) bool {
		copyIsKnown := m.Report != nil || m.Empty
		return copyIsKnown && !m.MayServe()
	})
}

// NextTerm returns a term above every copy's.
func (s Shard) NextTerm() int64 {
	var term int64
	for _, m := range s {
		if m.Report != nil {
			term = max(term, m.Report.Copy.Term)
		}
	}
	return term + 1
}

// HasHeir reports whether a replica could replace the primary whose copy this is, were its server killed now. The link need
// not be up: a replica drops it when the primary is busy for long.
func (s Shard) HasHeir(primary protocol.Copy) bool {
	return slices.ContainsFunc(s, func(m Member) bool {
		keptUp := m.Live() && m.Report.Copy.Term == primary.Term && slices.Contains(primary.InSync, m.Name)
		return keptUp && !m.Report.LeftBehind && !m.Report.Copy.Skipped && m.Report.Busy == ""
	})
}

// Successors returns the replicas that could take over from the primary without losing a write, furthest first.
func (s Shard) Successors(primary string) []Member {
	successors := slices.DeleteFunc(slices.Clone(s), func(m Member) bool {
		return !m.Live() || !m.Report.Linked || m.Report.Following != primary || m.Report.Copy.Skipped
	})
	slices.SortStableFunc(successors, func(a, b Member) int {
		// The older server first: the newer can follow it, but not always the other way round.
		return cmp.Or(cmp.Compare(a.Report.Version.Release(), b.Report.Version.Release()), cmp.Compare(b.progress(), a.progress()))
	})
	return successors
}
