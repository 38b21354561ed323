package member

import (
	"cmp"
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Outside a cluster, a primary with replicas acknowledges writes only under a lease. It gets one when every replica promises not to
// take its place for a failure timeout, or when its authority does. The lease is counted from before the asking and is
// shorter than the promise, so it ends first. When the failure timeout changes, the operator keeps that so: leases shorten
// before promises do, and lengthen after.

func leaseTimeout(bundle *protocol.Bundle) time.Duration {
	return cmp.Or(bundle.LeaseTimeout, bundle.FailureTimeout)
}

func leaseLength(bundle *protocol.Bundle) time.Duration { return leaseTimeout(bundle) * 85 / 100 }

func heartbeatInterval(bundle *protocol.Bundle) time.Duration {
	return min(leaseTimeout(bundle)/6, 2*time.Second)
}

// lease is a primary's right to acknowledge writes. The zero value has ended.
type lease struct {
	from   time.Time
	length time.Duration
	// regrantedAt is when the primary was granted a lease that it may use only under a new term.
	regrantedAt time.Time
}

// end is never later than it was when the lease was granted, and is earlier under a bundle that shortens leases.
func (l lease) end(bundle *protocol.Bundle) time.Time {
	return l.from.Add(min(l.length, leaseLength(bundle)))
}

// grant is what came of asking for a lease.
type grant struct {
	// from is when the asking began.
	from time.Time
	// unopposed is true when every other member promised, and vouched when the Sentinels did instead.
	unopposed, vouched bool
	// rivalTerm is the highest of a member that refused, and registeredTerm the latest that the Sentinels know of.
	rivalTerm, registeredTerm int64
}

// keepLease renews the lease while the member is the primary.
func (a *agent) keepLease(ctx context.Context) {
	go a.enforceLease(ctx)
	for timer := time.NewTimer(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-a.renew:
		case <-timer.C:
		}
		bundle, s := a.bundles.Current(), a.read()
		if bundle.Authority != protocol.ByCluster || s.seemsDead(bundle) {
			timer.Reset(heartbeatInterval(bundle))
		}
		switch {
		// A frozen server gets no heartbeats sent for it, so that its replicas are free to replace it.
		case !s.primary() || s.server != protocol.Running || s.missedLook || s.stall.frozen():
		case bundle.Authority != protocol.ByCluster:
			a.renewLease(ctx, bundle, s.copy.Term)
		case s.seemsDead(bundle):
			a.renewClusterLease(ctx, bundle, s)
		}
	}
}

// enforceLease fences the server the moment its lease ends, however long a renewal is taking.
func (a *agent) enforceLease(ctx context.Context) {
	for a.bundles.Current().Authority != protocol.ByCluster {
		bundle, s := a.bundles.Current(), a.read()
		if s.confirmed && !s.fenced && !s.suspended && s.wantsFence(bundle) {
			a.Log.Warn("refusing writes: the primary hears neither its authority nor all its replicas")
			a.applyGates(ctx)
		}
		// It looks again soon enough to notice a bundle that shortens the lease.
		wait := time.Until(s.lease.end(bundle))
		if wait <= 0 || wait > heartbeatInterval(bundle) {
			wait = heartbeatInterval(bundle)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

func (a *agent) applyGates(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	if err := a.keepGates(ctx); err != nil {
		a.Log.Warn("will try again", zap.Error(err))
	}
	a.publish()
}

func (a *agent) renewLease(ctx context.Context, bundle *protocol.Bundle, term int64) {
	g := grant{from: time.Now()}
	g.unopposed, g.rivalTerm = a.askReplicas(ctx, bundle, term)
	if bundle.Authority == protocol.BySentinel && (!g.unopposed || a.read().lease.end(bundle).Before(g.from)) {
		group, asked := bundle.Groups[0], time.Now()
		sentinels := a.peers.AskSentinels(ctx, bundle.Sentinels, bundle.Keys, group.Name)
		g.registeredTerm = sentinels.Writer().Term
		if age, vouched := sentinels.Vouch(a.Name, len(bundle.Sentinels), group.Quorum); vouched && !g.unopposed {
			g.from, g.vouched = asked.Add(-age), true
		}
	}
	a.update(func(s *state) {
		if s.copy.Term == term && s.confirmed {
			s.takeGrant(g, bundle)
		}
	})
	// The next renewal must not wait for a server that is busy, or becomes so now.
	if s := a.read(); s.fenced != s.wantsFence(bundle) && s.stall.since.IsZero() {
		go a.applyGates(ctx)
	}
	a.publish()
	if !a.read().lease.regrantedAt.IsZero() {
		a.wake.Raise()
	}
}

// takeGrant extends the lease, unless another member may have been the primary meanwhile. Writes taken under the old term
// would then lose to that member's copy, so the primary takes a new term first.
func (s *state) takeGrant(g grant, bundle *protocol.Bundle) {
	overtaken := max(g.rivalTerm, g.registeredTerm) > s.copy.Term
	// A rival that has since lost its copy promises like any other replica.
	s.superseded = s.superseded && !g.unopposed || overtaken
	s.wantsVouch = !g.unopposed && bundle.Authority == protocol.ByOperator && bundle.Fencing
	hadGap := s.lease.end(bundle).Before(g.from)
	switch {
	case s.yielding() || !g.unopposed && !g.vouched || g.rivalTerm > s.copy.Term || g.from.Before(s.heldAt):
	case overtaken || hadGap && g.vouched:
		s.lease.regrantedAt = g.from
	default:
		s.extendLease(g.from, bundle)
		s.yielded, s.lease.regrantedAt = s.yielded && !g.unopposed, time.Time{}
	}
}

// extendLease takes no grant from before the primary last held its writes, since a successor may have been promoted after it.
func (s *state) extendLease(from time.Time, bundle *protocol.Bundle) {
	if from.After(s.lease.from) && !from.Before(s.heldAt) && !s.yielding() {
		s.lease.from, s.lease.length = from, leaseLength(bundle)
	}
}

// askReplicas reports whether every other member promised, and the highest term of any that is a primary itself.
func (a *agent) askReplicas(ctx context.Context, bundle *protocol.Bundle, term int64) (all bool, rivalTerm int64) {
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout(bundle)/4)
	defer cancel()
	self, others := a.self(bundle)
	beat := protocol.Heartbeat{From: a.Name, Term: term, Busy: a.read().seemsDead(bundle)}
	promises := make([]protocol.HeartbeatAck, len(others))
	var asking sync.WaitGroup
	for i, other := range others {
		asking.Go(func() {
			promises[i], _ = a.peers.Link(other, bundle.Keys).Heartbeat(ctx, beat) // No answer is no promise.
		})
	}
	asking.Wait()
	all = self.Name != ""
	for _, promise := range promises {
		binds := promise.Granted && (promise.Excused || bundle.Authority != protocol.ByCluster)
		all, rivalTerm = all && binds, max(rivalTerm, promise.RivalTerm)
	}
	return all, rivalTerm
}

// promise answers a primary's heartbeat.
func (a *agent) promise(_ context.Context, beat protocol.Heartbeat) (protocol.HeartbeatAck, error) {
	var promise protocol.HeartbeatAck
	a.update(func(s *state) {
		switch {
		case s.confirmed || s.copy.Term > beat.Term:
			promise.RivalTerm = s.copy.Term
		case !s.promoting && !s.info.Primary:
			if s.promisedTo != beat.From {
				a.wake.Raise()
			}
			s.promisedTo, s.promisedAt, promise.Granted = beat.From, time.Now(), true
			if beat.Busy {
				// The bar on elections is to be set at once, and lifted on time.
				s.excusedAt, promise.Excused = s.promisedAt, true
				a.wake.Raise()
				time.AfterFunc(a.bundles.Current().FailureTimeout, a.wake.Raise)
			}
		}
	})
	return promise, nil
}

func (a *agent) takeVouch(ctx context.Context, vouch protocol.LeaseGrant) (struct{}, error) {
	bundle := a.bundles.Current()
	s := a.update(func(s *state) {
		if s.confirmed && s.copy.Term == vouch.Term && vouch.Clock <= time.Since(a.started) {
			s.extendLease(a.started.Add(vouch.Clock), bundle)
		}
	})
	if s.fenced && !s.wantsFence(bundle) && s.stall.since.IsZero() {
		a.applyGates(ctx)
	}
	return struct{}{}, nil
}
