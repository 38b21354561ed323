package election

import (
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Sentinels holds one group as each Sentinel that answered sees it.
type Sentinels []protocol.GroupView

// Latest returns the most recent choice of primary, which is the one that the others will adopt.
func (ss Sentinels) Latest() protocol.GroupView {
	var latest protocol.GroupView
	for _, view := range ss {
		if view.Primary != "" && (latest.Primary == "" || view.Epoch > latest.Epoch) {
			latest = view
		}
	}
	return latest
}

// ChoiceOf returns the failover in which a Sentinel is promoting the member, unless one of them knows of a later one.
func (ss Sentinels) ChoiceOf(member string) (protocol.Choice, bool) {
	var latest protocol.Choice
	for _, view := range ss {
		if view.Choice.Epoch > latest.Epoch {
			latest = view.Choice
		}
	}
	return latest, latest.Member == member && latest.Epoch > ss.Latest().Epoch
}

// Writer returns the latest record that any primary has registered with the Sentinels.
func (ss Sentinels) Writer() protocol.Writer {
	var latest protocol.Writer
	for _, view := range ss {
		if view.Writer.Compare(latest) > 0 {
			latest = view.Writer
		}
	}
	return latest
}

// Agree reports whether a majority of all Sentinels name the latest primary, and are not replacing it. A minority may be
// cut off along with that member.
func (ss Sentinels) Agree(total int) bool {
	atRest := slices.DeleteFunc(slices.Clone(ss), func(view protocol.GroupView) bool { return view.FailingOver })
	return atRest.MostName(ss.Latest().Primary, total)
}

// MostName reports whether a majority of all Sentinels name a member as the primary.
func (ss Sentinels) MostName(primary string, total int) bool {
	naming := slices.DeleteFunc(slices.Clone(ss), func(view protocol.GroupView) bool { return view.Primary != primary })
	return 2*len(naming) > total
}

// Vouch reports whether the Sentinels grant the primary a lease: so many hear it that the rest cannot make a quorum
// against it. It also returns how long ago the last of those heard it, which is when the lease began.
func (ss Sentinels) Vouch(primary string, total, quorum int) (time.Duration, bool) {
	var pongs []time.Duration
	for _, view := range ss {
		if view.Primary == primary && (view.Healthy || view.Unlinked) {
			pongs = append(pongs, view.LastPong)
		}
	}
	needed := neededToVouch(total, quorum)
	// Those that hear it again may have voted against it a moment ago.
	isFailingOver := slices.ContainsFunc(ss, func(view protocol.GroupView) bool {
		return view.FailingOver && view.Primary == primary && !view.Healthy
	})
	if len(pongs) < needed || isFailingOver || ss.Latest().Primary != primary {
		return 0, false
	}
	slices.Sort(pongs)
	return pongs[needed-1], true
}

func neededToVouch(total, quorum int) int { return max(total-quorum+1, total/2+1) }

// MayVouchForAnother reports whether enough Sentinels to grant a lease hear some other primary, or do not answer.
func (ss Sentinels) MayVouchForAnother(member string, total, quorum int) bool {
	ruledOut := slices.DeleteFunc(slices.Clone(ss), func(view protocol.GroupView) bool {
		return view.Primary != member && (view.Healthy || view.Unlinked)
	})
	return total-len(ruledOut) >= neededToVouch(total, quorum)
}

// Seed returns what a Sentinel that remembers nothing should start from: what its peers decided, or else what the
// members show. It reports false while nothing says who the primary is.
func (ss Sentinels) Seed(shard Shard) (protocol.GroupView, bool) {
	if latest := ss.Latest(); latest.Primary != "" {
		return latest, true
	}
	if primary, ok := shard.Primary(); ok {
		return protocol.GroupView{Primary: primary.Name}, true
	}
	// The primary was lost along with the Sentinels. They must watch it to be able to replace it.
	if best, ok := shard.Best(); ok && best.Live() && best.Report.Following != "" {
		return protocol.GroupView{Primary: best.Report.Following}, true
	}
	return protocol.GroupView{}, false
}

// Correction returns what a Sentinel should believe instead of own, when the members have a primary that it cannot
// learn of by itself: one that resumed after a full restart, or whose address changed.
func (ss Sentinels) Correction(own protocol.GroupView, shard Shard) (protocol.GroupView, bool) {
	primary, ok := shard.Primary()
	if !ok || primary.Name == own.Primary || own.FailingOver {
		return protocol.GroupView{}, false
	}
	named := shard.Find(own.Primary)
	namedMayLead := named.MayServe() || named.Live() && named.Report.Claiming
	// The operator has made sure that the named one is gone, and its choice can get a lease only once the Sentinels know of it.
	isNewChoice := primary.Report.AwaitsFirstLease && primary.Report.Copy.Term >= max(own.Writer.Term, ss.Writer().Term)
	if own.Primary != "" && !primary.Report.Accepting && !isNewChoice && namedMayLead {
		return protocol.GroupView{}, false
	}
	return protocol.GroupView{Primary: primary.Name, Epoch: max(own.Epoch, ss.Latest().Epoch) + 1}, true
}
