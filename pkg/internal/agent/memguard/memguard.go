// Package memguard decides how to keep a copy of the data from costing the only one. It does no I/O and reads no clock.
//
// While a child of the server runs, each page that a write touches is doubled. While a replica loads, the writes pile up for
// it. The guard holds writes before either reaches its limit, so that the copy is finished, and ends the child if memory
// still rises.
package memguard

import (
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/membercore"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	// ForkTick is how often memory is read while a child runs. A server copies up to about 20 MB in that time.
	ForkTick = 10 * time.Millisecond
	// RestingTick is how often it is read while nothing is near a limit.
	RestingTick = 500 * time.Millisecond
	syncTick    = 100 * time.Millisecond
	holdRenewal = 200 * time.Millisecond
)

// Facts are the input of a Step.
type Facts struct {
	Bundle *protocol.Bundle
	Report *protocol.Report
	// Info is the server's as of AnsweredAt.
	Info       valkey.Info
	AnsweredAt time.Time
	// Limit and Used are the container's memory. A Limit of zero is none.
	Limit, Used int64
	// Child is needed only if NeedsChild says so.
	Child pod.Child
}

// Actions are the result of a Step.
type Actions struct {
	// Sacrifice marks the child as the process for the kernel to kill first.
	Sacrifice, EndChild bool
	// Hold is the reason to pause writes for membercore.HoldLength, or "".
	Hold protocol.Relief
	// AskToHold names a primary that is to be asked to hold its writes, or is "".
	AskToHold string
	// Poll asks for a fresh Info.
	Poll bool
	Next time.Duration
}

// Guard is the state between Steps. The zero value is ready to use.
type Guard struct {
	heldSince, heldAt time.Time
	// holdAskedAt is when a replica last asked for a hold.
	holdAskedAt time.Time

	child pod.Child
	last  pressure
	// ended is true if the last child had to be ended. Writes are then held for the whole of the next.
	ended bool
	// asksPrimary is true if the primary is to hold writes for this child too. It was last asked at askedAt.
	asksPrimary bool
	askedAt     time.Time

	// overflowingSince is when writes were first held for the replica that is loading now, and overflows counts the holds in
	// a row that were too short for it.
	overflowingSince time.Time
	overflows        int
}

// WatchesChild reports whether the guard knows of a child.
func (g *Guard) WatchesChild() bool { return g.child != 0 }

// NeedsChild reports whether a child could matter. It can at most double what is in use.
func (g *Guard) NeedsChild(f Facts) bool {
	return f.Limit != 0 && (g.WatchesChild() || f.Used >= f.Limit*2/5)
}

// HoldAsked notes a replica's request to hold writes.
func (g *Guard) HoldAsked(now time.Time) { g.holdAskedAt = now }

// Held notes that writes have been paused, and reports whether that begins a hold.
func (g *Guard) Held(now time.Time) (isNew bool) {
	isNew = !effect.Within(membercore.HoldLength, g.heldAt, now)
	if isNew {
		g.heldSince = now
	}
	g.heldAt = now
	return isNew
}

// Step decides what to do about one reading.
func (g *Guard) Step(f Facts, now time.Time) Actions {
	a := Actions{Next: RestingTick}
	if f.Report.Primary && effect.Within(holdRenewal, g.holdAskedAt, now) {
		a.Hold = protocol.HeldForReplica
	}
	if f.Limit != 0 {
		g.watchBuffers(f, now, &a)
	}
	if g.NeedsChild(f) {
		g.watchChild(f, now, &a)
	}
	if effect.Within(holdRenewal, g.heldAt, now) {
		a.Hold = ""
	}
	return a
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

func (g *Guard) watchChild(f Facts, now time.Time, a *Actions) {
	if f.Child == 0 {
		g.child, a.Next = 0, min(a.Next, 2*syncTick)
		return
	}
	if f.Child != g.child {
		a.Sacrifice = true
		g.child, g.last, g.asksPrimary, g.ended = f.Child, pressure{used: f.Used, held: g.ended}, g.ended, false
	}
	g.last = pressure{limit: f.Limit, used: f.Used, growth: f.Used - g.last.used, held: g.last.held}
	a.Next = ForkTick

	relief := g.last.relief()
	// A backup goes at the pace of its bucket, and is not worth an outage.
	heldTooLong := effect.Within(membercore.HoldLength, g.heldAt, now) && now.Sub(g.heldSince) > membercore.BusyTimeout(f.Bundle)
	if f.Report.Primary && feedsOnlyBackup(f.Info) && heldTooLong {
		relief = protocol.EndedChild
	}
	if relief == "" {
		return
	}
	if relief == protocol.EndedChild {
		a.EndChild, g.ended = true, true
	}
	g.last.held, a.Hold = true, protocol.HeldForFork

	// Held writes pile up in a replica's memory, and until it has rewritten its files they do not hold its data.
	rewrites := f.Info.Forked && !f.Info.Saving
	if g.asksPrimary && rewrites && !effect.Within(holdRenewal, g.askedAt, now) {
		a.AskToHold, g.askedAt = f.Report.Following, now
	}
}

// watchBuffers keeps a full sync from overflowing the limit that Valkeeper has set, though at first for no longer than the
// busy timeout: the replica may be stuck. Each further try gets twice as long.
func (g *Guard) watchBuffers(f Facts, now time.Time, a *Actions) {
	const mostDoublings = 5
	self, _ := f.Bundle.Member(f.Report.Member)
	allowance := membercore.BusyTimeout(f.Bundle) << min(g.overflows, mostDoublings)
	if !feedsNewReplica(f.Info) || membercore.SetsReplicaBuffer(f.Bundle.Settings.Options) || self.MaxMemory == 0 {
		if !g.overflowingSince.IsZero() && now.Sub(g.overflowingSince) > allowance {
			g.overflows++
		} else if len(f.Report.Copy.InSync) == len(f.Bundle.Shard(self.Shard))-1 {
			g.overflows = 0
		}
		g.overflowingSince = time.Time{}
		return
	}
	a.Poll, a.Next = now.Sub(f.AnsweredAt) > syncTick, syncTick
	if f.Info.ReplicaBuffers <= membercore.ReplicaBuffer(self.MaxMemory)/2 {
		return
	}
	if g.overflowingSince.IsZero() {
		g.overflowingSince = now
	}
	if now.Sub(g.overflowingSince) < allowance {
		a.Hold = protocol.HeldForReplica
	}
}
