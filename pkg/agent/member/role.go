package member

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// ask is the member's latest request to be promoted.
type ask struct {
	at  time.Time
	why protocol.Promotion
}

const (
	askInterval = 500 * time.Millisecond
	// askMemory is how long after a request a promotion is put down to it.
	askMemory = 6 * time.Second
)

// keepRole carries out the election's move for a member that is not settled.
func (a *agent) keepRole(ctx context.Context) error {
	bundle := a.bundles.Current()
	if err := a.noticeRole(ctx, bundle); err != nil {
		return err
	}
	if a.read().settled(bundle, a.Name) {
		a.update(func(s *state) { s.vacantSince = time.Time{} })
		return nil
	}

	surveyed := time.Now()
	view := a.survey(ctx, bundle)
	a.noticeShard(view, bundle)
	arch := a.architecture(bundle)
	switch move := election.Next(view); move.Action {
	case election.Follow:
		return a.follow(ctx, bundle, view.Shard.Find(move.Member), move.Reason)
	case election.Hold:
		a.Log.Warn("making the server a replica", zap.String("why", move.Reason))
		if a.read().confirmed {
			if err := a.demote(ctx, bundle); err != nil {
				return err
			}
		}
		return a.server.Follow(ctx, nowhere)
	case election.Confirm:
		why := protocol.Promotion{Reason: move.Reason}
		if time.Since(a.asked.at) < askMemory {
			why = a.asked.why
		}
		return a.confirm(ctx, view, termAfter(view.Shard), why, surveyed)
	case election.Ask:
		if time.Since(a.asked.at) < askInterval {
			return nil
		}
		a.asked = ask{time.Now(), protocol.Promotion{Reason: move.Reason}}
		a.Log.Info("asking to be promoted", zap.String("why", move.Reason))
		return arch.ask(ctx, move.Member)
	case election.Resume:
		if err := arch.lead(ctx); err != nil {
			return err
		}
		why := protocol.Promotion{Reason: move.Reason}
		if bundle.Authority == protocol.BySentinel && len(view.Shard.Unaccounted()) > 0 {
			// A silent replica may be promoted at this very moment. Until it has a lease, this member must not outrank it.
			return a.confirm(ctx, view, view.Shard.NextTerm(), why, time.Time{})
		}
		return a.confirm(ctx, view, termAfter(view.Shard), why, surveyed)
	case election.Wait:
		return a.renewTerm(ctx, view)
	}
	return nil
}

// renewTerm starts a new term for a primary whose lease has been granted again. The server takes a new replication ID with
// it, which is how its replicas come to learn the term. They resume where they were.
func (a *agent) renewTerm(ctx context.Context, view election.View) error {
	s := a.read()
	if time.Since(s.lease.regrantedAt) > leaseLength(a.bundles.Current()) || !s.primary() || s.yielding() {
		return nil
	}
	if err := errors.Join(a.server.Follow(ctx, nowhere), a.server.Lead(ctx)); err != nil {
		return err
	}
	why := protocol.Promotion{Renewed: true, Reason: "it was granted a lease again after it had been cut off"}
	return a.confirm(ctx, view, termAfter(view.Shard), why, s.lease.regrantedAt)
}

// termAfter returns a term for a new primary. Taking the clock into account makes it outrank, as a rule, terms on
// members that cannot be asked.
func termAfter(shard election.Shard) int64 { return max(shard.NextTerm(), time.Now().UnixMilli()) }

// noticeRole takes in what has happened to the server's role without the agent's doing.
func (a *agent) noticeRole(ctx context.Context, bundle *protocol.Bundle) error {
	s := a.update(func(s *state) {
		s.founding = s.founding && (s.cluster == nil || !s.cluster.OK || len(s.cluster.Peers) == 0)
		if s.info.LinkUp && s.following(bundle, a.Name) == "" && s.adopted != s.info.Stream {
			s.copy.Live = false // Someone pointed it at a stranger, whose data it now holds.
		}
	})
	switch {
	case s.confirmed && !s.info.Primary:
		return a.demote(ctx, bundle)
	case s.yielding() && time.Now().After(s.yieldUntil):
		a.Log.Warn("no replica took over; asking for a new lease")
		return a.endYield(ctx)
	}
	return nil
}

// survey gathers what the election needs.
func (a *agent) survey(ctx context.Context, bundle *protocol.Bundle) election.View {
	view := election.View{Self: a.Name, Authority: bundle.Authority, Persistent: bundle.Persistent}
	// This member first: once it has been seen as promoted it makes no more promises, so the one read here is its last.
	own := a.publish()
	if s := a.read(); time.Since(s.promisedAt) < bundle.FailureTimeout {
		view.PromisedTo = s.promisedTo
	}
	var asking sync.WaitGroup
	var word authorityWord
	asking.Go(func() { word = a.architecture(bundle).named(ctx) })
	_, others := a.self(bundle)
	view.Shard = append(withoutOtherAttempts(a.peers.Survey(ctx, others, bundle.Keys), own.Restore.Attempt), election.Member{Name: a.Name, Report: own})
	asking.Wait()
	view.Named, view.Disputed, view.Writer = word.primary, word.disputed, word.writer
	return view
}

// noticeShard takes in the term of the primary that this replica has synced from, or the lack of any primary.
func (a *agent) noticeShard(view election.View, bundle *protocol.Bundle) {
	primary, hasPrimary := view.Shard.Primary()
	best, anyCopy := view.Shard.Best()
	complaint, complainedAt := a.process.SyncComplaint()
	var synced bool
	a.update(func(s *state) {
		s.noticeSync(hasPrimary && primary.Name != a.Name && primary.Report.Open && primary.Report.Busy == "", complaint, complainedAt)
		if hasPrimary {
			s.upstream.dataMemory = primary.Report.Gauges.DataMemory
		}
		s.sawNoCopy = !anyCopy
		switch {
		case hasPrimary || best.Name != a.Name || !s.copy.Live:
			s.vacantSince = time.Time{}
		case s.vacantSince.IsZero():
			s.vacantSince = time.Now()
		}
		s.noticeMissedWrites(view, bundle)
		synced = hasPrimary && s.info.LinkUp && !s.linked() &&
			s.following(bundle, a.Name) == primary.Name && primary.Report.Copy.Stream == s.info.Stream
		// A primary that has not heard of this member needs no promise from it, and so must not be replaced by it.
		synced = synced && (bundle.Authority == protocol.ByCluster || s.promisedTo == primary.Name || primary.Report.Generation >= bundle.Generation)
		if !synced {
			return
		}
		if s.losesWritesTo(primary) {
			s.notify(protocol.Notice{OverwrittenBy: primary.Name})
		}
		s.copy = protocol.Copy{Term: primary.Report.Copy.Term, Live: true, Unsaved: true, Skipped: s.copy.Skipped}
		s.adopted, s.admitted, s.writes, s.leftBehind = s.info.Stream, true, writes{}, false
		s.upstream.isNewer = primary.Report.Version.Release() > a.version.Release()
		s.noticeSkips(s.info, bundle)
	})
	if synced {
		a.Log.Info("in sync", zap.String("primary", primary.Name))
		_ = os.RemoveAll(a.volume.path(damagedDir)) // It only takes up space.
	}
}

func (a *agent) follow(ctx context.Context, bundle *protocol.Bundle, primary election.Member, reason string) error {
	s := a.read()
	if s.confirmed {
		if err := a.demote(ctx, bundle); err != nil {
			return err
		}
	}
	// A replica that finds the port closed waits a whole second before it tries again.
	if !primary.Report.Open && !s.info.Primary {
		return nil
	}
	followed, err := a.architecture(bundle).follow(ctx, primary)
	if followed {
		a.Log.Info("following", zap.String("primary", primary.Name), zap.String("why", reason))
		err = a.look(ctx)
	}
	return err
}

// confirm makes a promoted server the primary. The volume records the new term before any write is let in.
func (a *agent) confirm(ctx context.Context, view election.View, term int64, why protocol.Promotion, leaseFrom time.Time) error {
	if err := a.look(ctx); err != nil {
		return err
	}
	if !a.read().info.Primary {
		return errors.New("the server is not a primary")
	}
	a.deposeFrozen(ctx, view.Shard)
	term = max(term, view.Writer.Term+1)
	a.Log.Info("taking the primary role", zap.Int64("term", term), zap.String("why", why.Reason))
	// Holding the gates keeps the lease loop from opening them first.
	a.gates.mu.Lock()
	a.update(func(s *state) {
		if why.Base = s.copy; s.copy.Live {
			why.BaseOffset = s.info.Offset
		}
		// Who lacks an earlier primary's writes lacks them still.
		missed := slices.Concat(s.copy.Missed, view.Writer.Missed)
		s.copy = protocol.Copy{Term: max(term, s.copy.Term+1), Live: true, WasPrimary: true, Missed: missed, Unsaved: s.copy.Unsaved}
		s.adopted, s.writes, s.upstream, s.takeover = s.info.Stream, writes{}, upstream{}, attempts{}
		s.lease, s.heldAt, s.yielded = lease{}, time.Time{}, false
		s.confirmed, s.superseded, s.admitted, s.why = true, false, true, why
		s.demotedAt, s.dismissedAt, s.vacantSince, s.promisedTo = time.Time{}, time.Time{}, time.Time{}, ""
		s.preferred, s.wantsVouch, s.leftBehind = false, false, false
		s.extendLease(leaseFrom, a.bundles.Current())
	})
	recordErr := a.keepRecord(ctx) // A full disk shows in the report, and must not leave the shard without a primary.
	a.gates.mu.Unlock()
	a.asked = ask{}
	// A pause that someone gave the replica would hold the primary's writes.
	err := errors.Join(recordErr, a.keepGates(ctx), a.server.ResumeWrites(ctx))
	a.publish()
	a.renew.Raise()
	a.register.Raise()
	go a.nudgePeers(context.WithoutCancel(ctx))
	return err
}

// demote ends the member's time as primary. Cluster clients stay, to be redirected; others are turned away.
func (a *agent) demote(ctx context.Context, bundle *protocol.Bundle) error {
	a.Log.Info("giving up the primary role")
	a.update(func(s *state) {
		s.confirmed, s.superseded, s.wantsVouch, s.lease = false, false, false, lease{}
		s.leftBehind = bundle.Persistent // Its successor takes writes that it will lack until it has synced.
		s.ledUntil, s.promisedAt, s.adopted = time.Now(), time.Now(), ""
		if bundle.Authority != protocol.ByCluster {
			s.admitted, s.demotedAt = false, time.Now()
		}
	})
	return a.endYield(ctx)
}

// deposeFrozen has the agent of a frozen predecessor kill it. Thawed, it would acknowledge the writes that waited in its
// sockets before any command could stop it.
func (a *agent) deposeFrozen(ctx context.Context, shard election.Shard) {
	ctx, cancel := context.WithTimeout(ctx, restingTick)
	defer cancel()
	bundle := a.bundles.Current()
	for _, m := range shard {
		if member, listed := bundle.Member(m.Name); listed && m.Name != a.Name && m.Report != nil && m.Report.Primary && m.MayServe() {
			// An agent that misses the order does the same once it sees its successor.
			_ = a.peers.Link(member, bundle.Keys).Order(ctx, protocol.Order{Depose: m.Report.Copy.Term})
		}
	}
}

// nudgePeers spares the shard's other members the wait for their next tick.
func (a *agent) nudgePeers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, restingTick)
	defer cancel()
	bundle := a.bundles.Current()
	_, others := a.self(bundle)
	var nudging sync.WaitGroup
	for _, other := range others {
		nudging.Go(func() { _ = a.peers.Link(other, bundle.Keys).Notify(ctx) }) // They would notice anyway.
	}
	nudging.Wait()
}

func (a *agent) takeNudge(context.Context, struct{}) (struct{}, error) {
	a.update(func(s *state) { s.changedAt = time.Now() })
	a.wake.Raise()
	return struct{}{}, nil
}
