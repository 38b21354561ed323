package membercore

import (
	"math"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

const (
	// auditInterval is how often the server's accounts and options are compared with what was set, to undo changes made by hand.
	auditInterval = 2 * time.Second
	// hungFor is how long after a pause the agent looks for clients that it has left hanging.
	hungFor = 5 * time.Second
	// evictionWait is how long a server that is above its new maxmemory must have evicted nothing before it is compacted.
	evictionWait    = 10 * time.Second
	compactionRetry = 5 * time.Second
	// HoldLength is how long one pause of the memory guard lasts. A hold is renewed, never ended, so it outlasts neither its
	// cause nor the agent, and cuts no handover's pause short.
	HoldLength = 700 * time.Millisecond
)

// upkeep is the part of a sync that does not concern the role.
type upkeep struct {
	*member
	auditedAt, sweptAt time.Time
	// wasReadOnly is what endSupersededHold last found.
	wasReadOnly bool
	// bookmarkDropped is true once dropRestoredBookmark has done so.
	bookmarkDropped bool
}

// configure applies the bundle if it is new, and audits the server if that is due.
func (u *upkeep) configure(done func(error)) {
	isApplied := u.configured.Generation == u.bundle.Generation && u.configured.Err == nil
	if isApplied && u.out.Within(auditInterval, u.auditedAt) {
		done(nil)
		return
	}
	u.auditedAt = u.out.Now
	u.out.Emit(Configure{Bundle: u.bundle, Timeout: u.timeout(), Then: awaiting(&u.server, func(result Configured) {
		u.configured = result
		if len(result.Reverted) > 0 {
			u.out.Warn("put back options that were changed by hand", zap.Strings("options", result.Reverted))
			u.notify(protocol.Notice{Reverted: result.Reverted})
		}
		if len(result.Reverted) > 0 || result.Err != nil {
			u.gates.setFor = nil // Configure finds gates that have drifted, and leaves them to be set again.
		}
		done(result.Err)
	})})
}

// dropHungClients follows up each pause of writes: a hold, a handover or the end of an atomic move. A client that is
// disconnected tries again, and one that hangs may have no timeout.
func (u *upkeep) dropHungClients(done func(error)) {
	recent := func(t time.Time) bool { return u.out.Within(hungFor, t) }
	moved := u.export.running || recent(u.export.endedAt)
	wasPaused := moved || recent(u.hold.renewedAt) || recent(u.primary.pause.at) || recent(u.server.ledUntil)
	if !wasPaused || u.out.Within(time.Second, u.sweptAt) || u.Version.Major() < 9 {
		done(nil)
		return
	}
	u.sweptAt = u.out.Now
	u.out.Emit(DropHungClients{Then: awaiting(&u.server, done)})
}

// compaction is the rewrite of the files for one maxmemory. A server loads all that its files ever held before it replays
// the deletions, and evicts nothing meanwhile. So before a memory limit falls, the files are written anew from what is left.
type compaction struct {
	maxMemory int64
	// lowest is the least memory that the server has used since, as it did at fellAt.
	lowest            int64
	fellAt, startedAt time.Time
	// children is the count of rewrites or saves that includes this one.
	children int64
	done     bool
}

// compacting reports whether the files may not load under the limit that the member is about to get.
func (m *member) compacting() bool {
	hasFiles := m.bundle.Persistent || m.server.info.AOFEnabled
	done := m.compaction.done && m.compaction.maxMemory == m.self.MaxMemory
	return m.self.Shrinking && hasFiles && m.server.info.PeakMemory > m.self.MaxMemory && !done
}

func (u *upkeep) compact(done func(error)) {
	c, info, limit := &u.compaction, &u.server.info, u.self.MaxMemory
	if !u.self.Shrinking {
		*c = compaction{}
	}
	if !u.compacting() || u.configured.Generation != u.bundle.Generation || info.Forked {
		done(nil)
		return
	}
	if c.maxMemory != limit {
		*c = compaction{maxMemory: limit, lowest: math.MaxInt64}
	}
	if info.UsedMemory < c.lowest-c.lowest/100 {
		c.lowest, c.fellAt = info.UsedMemory, u.out.Now
	}
	begun, rewrite := info.Saves, Server.Save
	if info.AOFEnabled {
		begun, rewrite = info.Rewrites, Server.RewriteAOF
	}
	c.done = c.children != 0 && begun >= c.children && info.DiskProblem == ""
	evicting := info.UsedMemory > limit*21/20 && u.out.Within(evictionWait, c.fellAt)
	if c.done || evicting || u.out.Within(compactionRetry, c.startedAt) {
		done(nil)
		return
	}
	c.startedAt, c.children = u.out.Now, begun+1
	u.command(rewrite)(done)
}

// hold is a pause of writes by the memory guard.
type hold struct{ since, renewedAt time.Time }

func (h hold) length(now time.Time) time.Duration {
	if !effect.Within(HoldLength, h.renewedAt, now) {
		return 0
	}
	return now.Sub(h.since)
}

func (m *member) recordHold() {
	if !m.out.Within(HoldLength, m.hold.renewedAt) {
		m.hold.since, m.registerAt = m.out.Now, time.Time{}
	}
	m.hold.renewedAt = m.out.Now
}

func (m *member) recordRelief(relief protocol.Relief) {
	if relief == protocol.EndedChild {
		m.compaction = compaction{} // The child may have been its rewrite.
	}
	for _, notice := range m.notices {
		if notice.Relief == relief && m.out.Within(NoticeInterval, time.Unix(0, notice.At)) {
			return
		}
	}
	m.out.Warn("memory is short while a copy of the data is made", zap.String("relief", string(relief)))
	m.notify(protocol.Notice{Relief: relief})
}
