package member

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Outside a cluster, a primary acknowledges writes only under a lease. It gets one when every replica promises not to
// take its place for a failure timeout, or when its authority does. The lease is counted from before the asking and is
// shorter than the promise, so it ends first.

func leaseLength(bundle *protocol.Bundle) time.Duration { return bundle.FailureTimeout * 85 / 100 }

func heartbeatInterval(bundle *protocol.Bundle) time.Duration {
	return min(bundle.FailureTimeout/6, 2*time.Second)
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
		bundle := a.bundles.Current()
		if bundle.Authority == protocol.ByCluster {
			return
		}
		timer.Reset(heartbeatInterval(bundle))
		// A server that does not answer gets no heartbeats sent for it, so that its replicas are free to replace it.
		if s := a.read(); s.primary() && s.server == protocol.Running && !s.missedLook {
			a.renewLease(ctx, bundle, s.copy.Term)
		}
	}
}

// enforceLease fences the server the moment its lease ends, however long a renewal is taking.
func (a *agent) enforceLease(ctx context.Context) {
	for a.bundles.Current().Authority != protocol.ByCluster {
		bundle, s := a.bundles.Current(), a.read()
		if s.confirmed && !s.fenced && s.wantsFence(bundle) {
			a.Log.Warn("refusing writes: the primary hears neither its authority nor all its replicas")
			a.applyGates(ctx)
		}
		wait := time.Until(s.leaseUntil)
		if wait <= 0 {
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
	asked := time.Now()
	unopposed, rivalTerm := a.askReplicas(ctx, bundle, term)
	granted := unopposed
	if !granted && bundle.Authority == protocol.BySentinel && bundle.Fencing {
		group := bundle.Groups[0]
		asked = time.Now()
		var age time.Duration
		age, granted = a.peers.AskSentinels(ctx, bundle.Sentinels, bundle.Keys, group.Name).Vouch(a.Name, len(bundle.Sentinels), group.Quorum)
		asked = asked.Add(-age)
	}
	a.update(func(s *state) {
		if s.copy.Term != term {
			return
		}
		// A rival that has since lost its copy promises like any other replica.
		s.superseded = s.superseded && !unopposed || s.confirmed && rivalTerm > term
		s.wantsVouch = !granted && bundle.Authority == protocol.ByOperator && bundle.Fencing
		if granted {
			s.extendLease(asked, bundle)
		}
	})
	a.applyGates(ctx)
}

func (s *state) extendLease(from time.Time, bundle *protocol.Bundle) {
	if until := from.Add(leaseLength(bundle)); until.After(s.leaseUntil) && !s.yielding() {
		s.leaseUntil = until
	}
}

// askReplicas reports whether every other member promised, and the highest term of any that is a primary itself.
func (a *agent) askReplicas(ctx context.Context, bundle *protocol.Bundle, term int64) (all bool, rivalTerm int64) {
	ctx, cancel := context.WithTimeout(ctx, bundle.FailureTimeout/4)
	defer cancel()
	self, others := a.self(bundle)
	promises := make([]protocol.Promise, len(others))
	var asking sync.WaitGroup
	for i, other := range others {
		asking.Go(func() {
			promises[i], _ = a.peers.Link(other, bundle.Keys).Heartbeat(ctx, protocol.Heartbeat{From: a.Name, Term: term}) // No answer is no promise.
		})
	}
	asking.Wait()
	all = self.Name != ""
	for _, promise := range promises {
		all, rivalTerm = all && promise.Granted, max(rivalTerm, promise.RivalTerm)
	}
	return all, rivalTerm
}

// promise answers a primary's heartbeat.
func (a *agent) promise(_ context.Context, beat protocol.Heartbeat) (protocol.Promise, error) {
	var promise protocol.Promise
	a.update(func(s *state) {
		switch {
		case s.confirmed || s.copy.Term > beat.Term:
			promise.RivalTerm = s.copy.Term
		case !s.promoting && !s.info.Primary:
			if s.promisedTo != beat.From {
				a.wake.Raise()
			}
			s.promisedTo, s.promisedAt, promise.Granted = beat.From, time.Now(), true
		}
	})
	return promise, nil
}

func (a *agent) takeVouch(ctx context.Context, vouch protocol.Vouch) (struct{}, error) {
	bundle := a.bundles.Current()
	s := a.update(func(s *state) {
		if s.confirmed && s.copy.Term == vouch.Term && vouch.Clock <= time.Since(a.started) {
			s.extendLease(a.started.Add(vouch.Clock), bundle)
		}
	})
	if s.fenced && !s.wantsFence(bundle) {
		a.applyGates(ctx)
	}
	return struct{}{}, nil
}
