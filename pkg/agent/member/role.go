package member

import (
	"context"
	"errors"
	"os"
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
		return a.confirm(ctx, termAfter(view.Shard), why, surveyed)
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
		return a.confirm(ctx, termAfter(view.Shard), protocol.Promotion{Reason: move.Reason}, surveyed)
	case election.Wait:
	}
	return nil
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
	view := election.View{Self: a.Name, Authority: bundle.Authority}
	// This member first: once it has been seen as promoted it makes no more promises, so the one read here is its last.
	own := a.publish()
	if s := a.read(); time.Since(s.promisedAt) < bundle.FailureTimeout {
		view.PromisedTo = s.promisedTo
	}
	var asking sync.WaitGroup
	asking.Go(func() { view.Named = a.architecture(bundle).named(ctx) })
	_, others := a.self(bundle)
	view.Shard = append(withoutOtherAttempts(a.peers.Survey(ctx, others, bundle.Keys), own.Restore.Attempt), election.Member{Name: a.Name, Report: own})
	asking.Wait()
	return view
}

// noticeShard takes in the term of the primary that this replica has synced from, or the lack of any primary.
func (a *agent) noticeShard(view election.View, bundle *protocol.Bundle) {
	primary, hasPrimary := view.Shard.Primary()
	best, anyCopy := view.Shard.Best()
	var synced bool
	a.update(func(s *state) {
		s.sawNoCopy = !anyCopy
		switch {
		case hasPrimary || best.Name != a.Name || !s.copy.Live:
			s.vacantSince = time.Time{}
		case s.vacantSince.IsZero():
			s.vacantSince = time.Now()
		}
		if bundle.Persistent && !s.info.LinkUp && view.Shard.GoesOnWithout(a.Name) {
			s.leftBehind = true
		}
		synced = hasPrimary && s.info.LinkUp && !s.linked() &&
			s.following(bundle, a.Name) == primary.Name && primary.Report.Copy.Stream == s.info.Stream
		if synced {
			s.copy = protocol.Copy{Term: primary.Report.Copy.Term, Live: true, Unsaved: true}
			s.adopted, s.admitted = s.info.Stream, true
		}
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
func (a *agent) confirm(ctx context.Context, term int64, why protocol.Promotion, leaseFrom time.Time) error {
	if err := a.look(ctx); err != nil {
		return err
	}
	if !a.read().info.Primary {
		return errors.New("the server is not a primary")
	}
	a.Log.Info("taking the primary role", zap.Int64("term", term), zap.String("why", why.Reason))
	// Holding the gates keeps the lease loop from opening them first.
	a.gates.mu.Lock()
	a.update(func(s *state) {
		s.copy = protocol.Copy{Term: max(term, s.copy.Term+1), Live: true, WasPrimary: true, Unsaved: s.copy.Unsaved}
		s.confirmed, s.superseded, s.admitted, s.why = true, false, true, why
		s.demotedAt, s.dismissedAt, s.vacantSince, s.promisedTo = time.Time{}, time.Time{}, time.Time{}, ""
		s.preferred, s.wantsVouch, s.leftBehind = false, false, false
		s.extendLease(leaseFrom, a.bundles.Current())
	})
	recordErr := a.keepRecord(ctx) // A full disk shows in the report, and must not leave the shard without a primary.
	a.gates.mu.Unlock()
	a.asked = ask{}
	err := errors.Join(recordErr, a.keepGates(ctx))
	a.publish()
	a.renew.Raise()
	go a.nudgePeers(context.WithoutCancel(ctx))
	return err
}

// demote ends the member's time as primary. Cluster clients stay, to be redirected; others are turned away.
func (a *agent) demote(ctx context.Context, bundle *protocol.Bundle) error {
	a.Log.Info("giving up the primary role")
	a.update(func(s *state) {
		s.confirmed, s.superseded, s.wantsVouch, s.leaseUntil = false, false, false, time.Time{}
		s.ledUntil, s.promisedAt, s.adopted = time.Now(), time.Now(), ""
		if bundle.Authority != protocol.ByCluster {
			s.admitted, s.demotedAt = false, time.Now()
		}
	})
	return a.endYield(ctx)
}

// killIfSuperseded ends a frozen primary that has been replaced. Thawed, it would acknowledge the writes that waited
// in its sockets before any command could stop it.
func (a *agent) killIfSuperseded(ctx context.Context) {
	bundle := a.bundles.Current()
	_, others := a.self(bundle)
	if rival, ok := a.peers.Survey(ctx, others, bundle.Keys).Primary(); ok && rival.Report.Copy.Term > a.read().copy.Term {
		a.Log.Warn("killing the server: it does not answer, and another is the primary", zap.String("primary", rival.Name))
		a.process.Kill()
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
		nudging.Go(func() { _ = a.peers.Link(other, bundle.Keys).Nudge(ctx) }) // They would notice anyway.
	}
	nudging.Wait()
}

func (a *agent) takeNudge(context.Context, struct{}) (struct{}, error) {
	a.update(func(s *state) { s.changedAt = time.Now() })
	a.wake.Raise()
	return struct{}{}, nil
}
