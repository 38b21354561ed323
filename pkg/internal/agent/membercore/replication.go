package membercore

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// This file works out what a replica's copy is worth: which term it is of, and whether it lacks writes.

// skipsOver is how long a replica must have skipped no command before a new copy is worth a try.
const skipsOver = 30 * time.Second

// observeReplication compares two polls.
func (m *member) observeReplication(before valkey.Info, polled Polled) {
	info, up := polled.Info, &m.replica.upstream
	up.observe(before, polled, m.out.Now)
	if !m.server.booted {
		return
	}
	// A replica that fails to run commands of its primary, such as those of a later release, keeps its link and its offset.
	if info.Skips > before.Skips && !before.Primary && (info.LinkUp || before.LinkUp) {
		up.skippedAt = m.out.Now
	}
	m.markSkips()

	if m.role == rolePrimary {
		return
	}
	// A full sync from the same primary keeps the replication ID, and yet the append-only file is stale until it is rewritten.
	// A short sync can fall between two polls, and then shows only as a rewrite that begins as the link returns.
	isReloading := info.Loading || info.Syncing
	beganRewrite := !info.AOFWhole && (before.AOFWhole || info.Rewrites > before.Rewrites)
	rewritesOnReturn := info.LinkUp && !before.LinkUp && beganRewrite
	m.copy.Unsaved = m.copy.Unsaved || isReloading || before.Syncing || rewritesOnReturn

	wasReloading := before.Loading || before.Syncing && before.Keys > 0
	if wasReloading && !isReloading && !info.LinkUp && info.Keys == 0 && !m.bundle.Persistent {
		// The full sync has broken off after it emptied the server.
		m.copy, m.stream, m.replica.mayServe = protocol.Copy{}, "", false
	}
}

func (m *member) markSkips() {
	up := m.replica.upstream
	// A cluster's replica also refuses commands about nodes that it has not met yet, and loses no key by that.
	losesKeys := up.isNewer || !m.authority.traits().sharded
	if !up.skippedAt.IsZero() && m.copy.Live && losesKeys {
		m.copy.Skipped = true
	}
}

// wantsResync reports whether a copy with holes is to be replaced now.
func (m *member) wantsResync() bool {
	return m.copy.Skipped && m.linked() && !m.stopping() && !m.out.Within(skipsOver, m.replica.upstream.skippedAt)
}

// observeShard learns the term of the primary that this replica has synced from, or notes that there is no primary.
func (m *member) observeShard(view election.View) effect.Task {
	primary, hasPrimary := view.Shard.Primary()
	best, anyCopy := view.Shard.Best()
	r := &m.replica

	couldSync := hasPrimary && primary.Name != m.Name && primary.Report.Open && primary.Report.Busy == ""
	r.upstream.judgeSync(couldSync, m.server.info, m.out.Now)
	r.sawNoCopy = !anyCopy
	// One that was promoted holds up the best copy until it is confirmed or gives up.
	isContender := m.copy.Live && (best.Name == m.Name || m.server.info.Primary)
	switch {
	case hasPrimary || !isContender:
		r.vacantSince = time.Time{}
	case r.vacantSince.IsZero():
		r.vacantSince = m.out.Now
	}
	r.leftBehind = r.leftBehind || m.hasMissedWrites(view)
	if !hasPrimary {
		return effect.Nothing
	}
	r.upstream.dataMemory = primary.Report.Gauges.DataMemory
	if !m.hasJustSyncedFrom(primary) {
		return effect.Nothing
	}
	m.adoptTermOf(primary)
	return m.changeVolume(func(v *volume.Volume) error {
		v.Discard(volume.DamagedDir)
		return nil
	})
}

func (m *member) hasJustSyncedFrom(primary election.Member) bool {
	info := &m.server.info
	synced := info.LinkUp && !m.linked() && m.following() == primary.Name && primary.Report.Copy.Stream == info.Stream
	// A primary that has not heard of this member needs no lease from it, and so must not be replaced by it.
	isKnown := m.authority.traits().fencesItself || m.replica.grantedTo == primary.Name || primary.Report.Generation >= m.bundle.Generation
	// After a partial sync it may still lack writes from before the promotion, and must not outrank the copies that have them.
	hasEarlierTerms := info.Offset >= primary.Report.Why.BaseOffset
	return synced && isKnown && hasEarlierTerms
}

func (m *member) adoptTermOf(primary election.Member) {
	m.out.Info("in sync", zap.String("primary", primary.Name))
	if m.losesWritesTo(primary) {
		m.notify(protocol.Notice{OverwrittenBy: primary.Name})
	}
	m.copy = protocol.Copy{Term: primary.Report.Copy.Term, Live: true, Unsaved: true, Skipped: m.copy.Skipped}
	m.stream, m.writes = m.server.info.Stream, writes{}
	m.replica.mayServe, m.replica.leftBehind = true, false
	m.replica.upstream.isNewer = primary.Report.Version.Release() > m.Version.Release()
	if m.upstreamIsFailing() {
		m.replica.syncedWhileFailing = m.out.Now
	}
	m.markSkips()
}

// hasMissedWrites reports whether another member's volume holds writes that this replica lacks.
func (m *member) hasMissedWrites(view election.View) bool {
	if !m.bundle.Persistent || m.role == rolePrimary {
		return false
	}
	unlinked := !m.server.info.LinkUp
	// A link that was cut without a reset still counts as up for a minute.
	upstream := view.Shard.Find(m.following())
	primaryIsSilent := upstream.Report == nil || upstream.MayServe()
	sawLaterTerm := view.Shard.Outdated(m.Name)
	primaryGoesOn := unlinked && view.Shard.GoesOnWithout(m.Name)
	witnessesSaySo := (unlinked || primaryIsSilent) && view.Behind()
	return sawLaterTerm || primaryGoesOn || witnessesSaySo
}

// losesWritesTo reports whether this member has acknowledged writes that the primary's copy is known to lack.
func (m *member) losesWritesTo(primary election.Member) bool {
	why := primary.Report.Why
	switch {
	case !m.copy.WasPrimary || why.Base.Term == 0 || why.Base.Term > m.copy.Term:
		return false
	case !m.copy.Live:
		return !m.copy.Periodic && slices.Contains(m.copy.Missed, primary.Name)
	}
	branchedBeforeLastWrite := why.BaseOffset != 0 && m.writes.after >= why.BaseOffset
	return m.writes.taken && (why.Base.Term < m.copy.Term || branchedBeforeLastWrite)
}
