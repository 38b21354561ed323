package audit

import (
	"slices"
	"time"
)

const (
	// lag is how far a replica in sync may be behind when a fault strikes.
	lag = time.Second
	// slack is how late a fence may close on a busy machine.
	slack = 2 * time.Second
	// unsynced is how much `appendfsync everysec` may keep from the disk.
	unsynced = 2 * time.Second
)

// Cause explains a lost write.
type Cause string

// The losses that are allowed, and the one that is not.
const (
	Tail      Cause = "the tail of a lost primary"
	Unnoticed Cause = "acknowledged before the primary noticed that its replica was cut off"
	NotOnDisk Cause = "not yet on disk at a power cut"
	OnlyCopy  Cause = "held only by a primary that was lost"
	EveryCopy Cause = "every copy was hit"
	Forbidden Cause = "nothing allows it"
)

func (h History) explain(w Write) Cause {
	switch {
	case h.inTail(w):
		return Tail
	case h.beforeCutWasNoticed(w):
		return Unnoticed
	case h.notOnDisk(w):
		return NotOnDisk
	case h.lostEveryCopy(w):
		return EveryCopy
	case h.lostOnlyCopy(w):
		return OnlyCopy
	default:
		return Forbidden
	}
}

// needsEvent tells whether a loss is allowed only with a DataLost Event.
func (h History) needsEvent(cause Cause) bool {
	blind := h.anyFault(func(f Fault) bool { return f.Blinds })
	return (cause == OnlyCopy || cause == EveryCopy) && !blind
}

func within(moment, from, to time.Time) bool { return !moment.Before(from) && !moment.After(to) }

func (h History) inTail(w Write) bool {
	return !w.Confirmed && h.anyFault(func(f Fault) bool {
		strikesPrimary := f.hits(w.Member) || f.hitsSiblingOf(w.Member) && h.cutsOffMostVoters(f)
		return !f.is(Harmless, Change, Deletion) && strikesPrimary &&
			within(w.Acked, f.Began.Add(-lag), f.Struck.Add(h.FailureTimeout+slack))
	})
}

// cutsOffMostVoters tells whether a cut struck most of a cluster's primaries. It is then the others that are in a minority.
func (h History) cutsOffMostVoters(f Fault) bool {
	if !h.Cluster || !f.is(Cut, LongCut) {
		return false
	}
	shards, struck := map[string]bool{}, map[string]bool{}
	for _, member := range h.Members {
		shards[shardOf(member)] = true
	}
	for _, w := range h.Writes {
		if f.hits(w.Member) && within(w.Acked, f.Began.Add(-lag), f.Struck) {
			struck[shardOf(w.Member)] = true
		}
	}
	return 2*len(struck) > len(shards)
}

// beforeCutWasNoticed covers a primary that was lost or fenced before it could tell anyone that its replica was behind.
// One that lasted longer has later writes, which this does not cover.
func (h History) beforeCutWasNoticed(w Write) bool {
	primaryLost := h.anyFault(func(f Fault) bool { return f.is(PowerCut, Cut, LongCut) && f.hits(w.Member) })
	return !w.Confirmed && primaryLost && h.anyFault(func(f Fault) bool {
		return f.is(Cut, LongCut) && f.hitsSiblingOf(w.Member) && within(w.Acked, f.Began.Add(-lag), f.Struck.Add(2*h.FailureTimeout))
	})
}

// notOnDisk covers a confirmed write only if the replica that confirmed it may have lost it too.
func (h History) notOnDisk(w Write) bool {
	replicaLost := h.anyFault(func(f Fault) bool { return f.is(PowerCut, DiskLoss) && f.hitsSiblingOf(w.Member) })
	return h.Storage && (!w.Confirmed || replicaLost) && h.anyFault(func(f Fault) bool {
		return f.is(PowerCut) && f.hits(w.Member) && within(w.Acked, f.Began.Add(-unsynced), f.Struck)
	})
}

// erases tells whether a fault may cost a member its copy of the write.
func (h History) erases(f Fault, w Write) bool {
	if h.Storage && !f.is(DiskLoss) || f.is(Harmless, Change, Cut) {
		return false
	}
	// A pod that is deleted goes on serving for a while, and nothing tells for how long.
	return f.is(Deletion) || w.Acked.Before(f.Ended.Add(h.FailureTimeout+slack))
}

func (h History) replicaHitBefore(w Write, kinds ...Kind) bool {
	return h.anyFault(func(f Fault) bool {
		return f.is(kinds...) && f.hitsSiblingOf(w.Member) && f.Began.Add(-lag).Before(w.Acked)
	})
}

// lostOnlyCopy needs a fault on the replica that kept the write from it, and another that cost the primary its copy
// or, without storage, its role. A Change never does the latter, since the operator can wait.
func (h History) lostOnlyCopy(w Write) bool {
	return !w.Confirmed && h.replicaHitBefore(w, Change, Deletion, Crash, ForceDeletion, DiskLoss, PowerCut, Cut, LongCut) &&
		h.anyFault(func(f Fault) bool {
			return f.hits(w.Member) && (h.erases(f, w) || !h.Storage && f.is(Cut) && w.Acked.Before(f.Ended.Add(slack)))
		})
}

// lostEveryCopy lets a Change account for one copy, which it may have been replacing when a fault took the other.
func (h History) lostEveryCopy(w Write) bool {
	var erased, spared int
	for _, member := range h.Members {
		switch {
		case shardOf(member) != shardOf(w.Member):
		case h.anyFault(func(f Fault) bool { return slices.Contains(f.Hit, member) && h.erases(f, w) }):
			erased++
		default:
			spared++
		}
	}
	changing := !h.Storage && h.anyFault(func(f Fault) bool { return f.is(Change) && f.hitsSiblingOf(w.Member) })
	return erased > 0 && (spared == 0 || spared == 1 && changing)
}
