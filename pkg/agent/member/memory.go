package member

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// Making a copy of the data must not cost the only one. While a child of the server runs, each page that a write touches is
// doubled, and while a replica loads, the writes pile up for it. The agent holds writes before either reaches its limit, so
// that the copy is finished, and ends the child if memory still rises.

const (
	// forkTick is how often memory is read while a child runs. A server copies up to about 20 MB in that time.
	forkTick = 10 * time.Millisecond
	syncTick = 100 * time.Millisecond
	// A hold is renewed, never ended, so it outlasts neither its cause nor the agent, and cuts no handover's pause short.
	holdLength  = 700 * time.Millisecond
	holdRenewal = 200 * time.Millisecond
)

// hold is a pause of writes for the sake of memory.
type hold struct{ since, renewedAt time.Time }

func (h hold) length() time.Duration {
	if time.Since(h.renewedAt) > holdLength {
		return 0
	}
	return time.Since(h.since)
}

// pressure is the container's memory while a child runs.
type pressure struct {
	limit, used int64
	// growth is how much more is used than at the last reading.
	growth int64
	// held is true if writes are held for this child already, or are to be from its start.
	held bool
}

func (p pressure) relief() protocol.Relief {
	// A hold takes effect a few readings after it is asked for.
	const readingsAhead = 5
	reserve, free := max(p.limit/12, 16<<20), p.limit-p.used
	switch {
	case p.growth > 0 && free-p.growth < reserve/4:
		return protocol.EndedChild
	case p.held || free-readingsAhead*max(p.growth, 0) < reserve:
		return protocol.HeldForFork
	}
	return ""
}

// feedsNewReplica reports whether a replica has yet to load its snapshot. A backup has no port, and no writes are kept for it.
func feedsNewReplica(info valkey.Info) bool {
	return info.Primary && slices.ContainsFunc(info.Replicas, func(r valkey.Replica) bool { return r.Endpoint.Port != 0 && r.Offset == 0 })
}

func feedsOnlyBackup(info valkey.Info) bool {
	return !feedsNewReplica(info) && slices.ContainsFunc(info.Replicas, func(r valkey.Replica) bool { return r.Endpoint.Port == 0 })
}

type memoryGuard struct {
	*agent
	cgroup pod.Cgroup

	child pod.Child
	last  pressure
	// ended is true if the last child had to be ended. Writes are then held for the whole of the next.
	ended bool
	// askedAt is when the primary was last asked to hold writes for this child, or zero if it is not to be.
	askedAt time.Time
	// overflowingSince is when writes were first held for the replica that is loading now, and overflows counts the holds in
	// a row that were too short for it.
	overflowingSince time.Time
	overflows        int
	toldAt           map[protocol.Relief]time.Time
}

func (a *agent) guardMemory(ctx context.Context) {
	g := memoryGuard{agent: a, cgroup: pod.OwnCgroup(), toldAt: map[protocol.Relief]time.Time{}}
	for timer := time.NewTimer(restingTick); ; {
		// The server logs each fork, unless its log level is high.
		var logged pod.Signal
		if process := a.read().process; process != nil && g.child == 0 {
			logged = process.Logged
		}
		select {
		case <-ctx.Done():
			return
		case <-logged:
		case <-a.guard:
		case <-timer.C:
		}
		next := restingTick
		s, limit := a.read(), g.cgroup.Limit()
		if s.booted && limit != 0 {
			next = min(g.watchChild(ctx, s, limit), g.watchBuffers(ctx, s))
		}
		if s.primary() && time.Since(s.holdAskedAt) < holdRenewal {
			g.holdWrites(ctx, protocol.HeldForReplica)
		}
		timer.Reset(next)
	}
}

// watchChild returns when to look again.
func (g *memoryGuard) watchChild(ctx context.Context, s state, limit int64) time.Duration {
	now := pressure{limit: limit, used: g.cgroup.Used()}
	// A child can at most double what is in use.
	if g.child == 0 && now.used < limit*2/5 {
		return restingTick
	}
	if child := s.process.Child(); child == 0 {
		g.child = 0
		return syncTick * 2
	} else if child != g.child {
		child.Sacrifice()
		g.askedAt = time.Time{}
		if g.ended {
			g.askedAt = time.Now().Add(-holdRenewal)
		}
		g.child, g.last, g.ended = child, pressure{used: now.used, held: g.ended}, false
	}
	now.growth, now.held = now.used-g.last.used, g.last.held
	relief := now.relief()
	// A backup goes at the pace of its bucket, and is not worth an outage.
	if s.primary() && feedsOnlyBackup(s.info) && s.hold.length() > busyTimeout(g.bundles.Current()) {
		relief = protocol.EndedChild
	}
	switch relief {
	case protocol.EndedChild:
		g.child.End()
		g.ended = true
		g.update(func(s *state) { s.compaction = compaction{} })
		g.tell(relief)
		fallthrough
	case protocol.HeldForFork:
		now.held = true
		g.holdWrites(ctx, protocol.HeldForFork)
		g.askPrimaryToHold(ctx, s)
	}
	g.last = now
	return forkTick
}

// askPrimaryToHold is for a replica whose rewrite has had to be ended once. Held writes pile up in a replica's memory, and
// until it has rewritten its files they do not hold its data.
func (g *memoryGuard) askPrimaryToHold(ctx context.Context, s state) {
	bundle := g.bundles.Current()
	primary, follows := bundle.Member(s.following(bundle, g.Name))
	if !follows || g.askedAt.IsZero() || time.Since(g.askedAt) < holdRenewal || !s.info.Forked || s.info.Saving {
		return
	}
	g.askedAt = time.Now()
	go func() {
		ctx, cancel := context.WithTimeout(ctx, holdLength)
		defer cancel()
		_ = g.peers.Link(primary, bundle.Keys).Order(ctx, protocol.Order{HoldWrites: true}) // The next order follows in a moment.
	}()
}

// watchBuffers keeps a full sync from overflowing the limit that Valkeeper has set, though at first for no longer than the
// busy timeout: the replica may be stuck. Each further try gets twice as long. It returns when to look again.
func (g *memoryGuard) watchBuffers(ctx context.Context, s state) time.Duration {
	bundle := g.bundles.Current()
	self, _ := bundle.Member(g.Name)
	const mostDoublings = 5
	allowance := busyTimeout(bundle) << min(g.overflows, mostDoublings)
	if !feedsNewReplica(s.info) || setsReplicaBuffer(bundle.Settings.Options) || self.MaxMemory == 0 {
		if !g.overflowingSince.IsZero() && time.Since(g.overflowingSince) > allowance {
			g.overflows++
		} else if _, others := g.self(bundle); len(s.copy.InSync) == len(others) {
			g.overflows = 0
		}
		g.overflowingSince = time.Time{}
		return restingTick
	}
	if time.Since(s.answeredAt) > syncTick {
		g.wake.Raise()
	}
	if s.info.ReplicaBuffers > replicaBuffer(self.MaxMemory)/2 {
		if g.overflowingSince.IsZero() {
			g.overflowingSince = time.Now()
		}
		if time.Since(g.overflowingSince) < allowance {
			g.holdWrites(ctx, protocol.HeldForReplica)
		}
	}
	return syncTick
}

func (g *memoryGuard) holdWrites(ctx context.Context, why protocol.Relief) {
	before := g.read().hold
	if time.Since(before.renewedAt) < holdRenewal {
		return
	}
	// If the server is slow, the command still reaches it, and memory must be watched meanwhile.
	ctx, cancel := context.WithTimeout(ctx, forkTick*2)
	defer cancel()
	if g.server.PauseWrites(ctx, holdLength) != nil {
		return
	}
	next := hold{since: before.since, renewedAt: time.Now()}
	if before.length() == 0 {
		next.since = next.renewedAt
		defer g.register.Raise()
		defer g.tell(why)
	}
	g.update(func(s *state) { s.hold = next })
}

func (g *memoryGuard) tell(relief protocol.Relief) {
	if time.Since(g.toldAt[relief]) < noticeInterval {
		return
	}
	g.toldAt[relief] = time.Now()
	g.Log.Warn("memory is short while a copy of the data is made", zap.String("relief", string(relief)))
	g.update(func(s *state) { s.notify(protocol.Notice{Relief: relief}) })
	g.publish()
}
