package member

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

const (
	// yieldLimit is how long a primary holds its writes for a successor.
	yieldLimit = 4 * time.Second
	// promotionLimit is how long a successor waits for the authority to promote it.
	promotionLimit = 5 * time.Second
	// closeLimit is how far behind a replica may be for a handover to begin.
	closeLimit = time.Second
	fastPoll   = 5 * time.Millisecond

	firstTakeoverRetry = time.Second
	lastTakeoverRetry  = time.Minute
)

// attempts is the back-off of a member's takeovers. Each one that fails may have held the primary's writes.
type attempts struct {
	failures int
	err      string
	retryAt  time.Time
}

func (t attempts) failed(err error) attempts {
	failures := t.report().Failures
	return attempts{failures + 1, err.Error(), time.Now().Add(min(firstTakeoverRetry<<min(failures, 10), lastTakeoverRetry))}
}

// report forgets failures that no one has followed up.
func (t attempts) report() protocol.Attempts {
	if time.Since(t.retryAt) > lastTakeoverRetry {
		return protocol.Attempts{}
	}
	return protocol.Attempts{Failures: t.failures, Error: t.err, BackingOff: time.Now().Before(t.retryAt)}
}

// succeed takes the role from a live primary. The successor drives the whole handover, whoever asked for it.
func (a *agent) succeed(ctx context.Context, order protocol.Switchover) error {
	bundle := a.bundles.Current()
	if a.read().primary() {
		return nil
	}
	view := a.survey(ctx, bundle)
	primary, hasPrimary := view.Shard.Primary()
	if !hasPrimary || !slices.ContainsFunc(view.Shard.Successors(primary.Name), func(m election.Member) bool { return m.Name == a.Name }) {
		return protocol.Refuse("it is not in sync with a primary")
	}
	err := a.takeOverFrom(ctx, primary, view, order)
	if err != nil {
		a.update(func(s *state) { s.takeover = s.takeover.failed(err) })
	}
	return err
}

// reach returns once this replica has every write up to an offset.
func (a *agent) reach(ctx context.Context, offset int64) error {
	err := a.until(ctx, "it does not keep up with the primary", func(s state) bool { return s.linked() && s.info.Offset >= offset })
	if err == nil && a.read().copy.Skipped {
		return protocol.Refuse("it has skipped commands of the primary")
	}
	return err
}

func (a *agent) takeOverFrom(ctx context.Context, primary election.Member, view election.View, order protocol.Switchover) error {
	bundle := a.bundles.Current()
	// No write is held for a replica that is too far behind to catch up.
	closing, cancel := context.WithTimeout(ctx, closeLimit)
	defer cancel()
	if err := a.reach(closing, primary.Report.Gauges.Offset); err != nil {
		return err
	}
	// The operator promotes by this very order, so promises stop now; Sentinel's promotion stops them when it comes.
	a.update(func(s *state) { s.promoting = bundle.Authority == protocol.ByOperator })
	defer a.update(func(s *state) { s.promoting, s.preferred = false, false })

	a.Log.Info("taking over", zap.String("primary", primary.Name), zap.String("why", order.Reason))
	began := time.Now()
	from, _ := bundle.Member(primary.Name)
	why := protocol.Promotion{Planned: true, Reason: order.Reason}
	if err := a.architecture(bundle).takeOver(ctx, from, view, order.Term); err != nil {
		return err
	}
	if bundle.Authority == protocol.ByOperator {
		return a.confirm(ctx, view, order.Term, why, began)
	}

	a.asked = ask{time.Now(), why}
	ctx, cancel = context.WithTimeout(ctx, promotionLimit)
	defer cancel()
	if err := a.until(ctx, "the authority did not promote it", func(s state) bool { return s.info.Primary }); err != nil {
		return err
	}
	return a.until(ctx, "the authority did not confirm its promotion", func(s state) bool {
		if s.info.Primary && !s.confirmed {
			a.step(ctx)
			time.Sleep(alertTick / 2)
		}
		return s.primary()
	})
}

// until looks at the server until the condition holds, and refuses with the given words if ctx ends first.
func (a *agent) until(ctx context.Context, otherwise string, holds func(state) bool) error {
	for a.look(ctx) != nil || !holds(a.read()) {
		select {
		case <-ctx.Done():
			return protocol.Refuse("%s", otherwise)
		case <-time.After(fastPoll):
		}
	}
	return nil
}

// yield holds all writes for a successor. The primary gives up its lease too, so if no one takes over it takes writes
// again only once its replicas or its authority have said that no one will.
func (a *agent) yield(ctx context.Context, request protocol.PauseRequest) (protocol.Paused, error) {
	a.acting.Lock()
	defer a.acting.Unlock()
	if s := a.read(); !s.primary() {
		return protocol.Paused{}, protocol.Refuse("%s is not the primary", a.Name)
	} else if s.calledOff(request.Term) {
		return protocol.Paused{}, protocol.Refuse("the handover was called off")
	}
	// The server's own limit is only a backstop: the agent ends the pause.
	if err := a.server.PauseWrites(ctx, yieldLimit+stepLimit); err != nil {
		return protocol.Paused{}, err
	}
	a.update(func(s *state) {
		s.heldAt, s.yieldUntil = time.Now(), time.Now().Add(yieldLimit)
		s.lease, s.yielded = lease{}, true
	})
	a.publish()
	info, err := a.server.Info(ctx)
	return protocol.Paused{Offset: info.Offset}, err
}

// revoke calls off a handover whose successor has gone silent. Without a yield it cannot have taken over.
func (a *agent) revoke(term int64) error {
	if s := a.read(); !s.primary() || s.yielded {
		return protocol.Refuse("its successor may have taken over")
	}
	a.update(func(s *state) { s.revoked, s.revokedAt = max(s.revoked, term), time.Now() })
	return nil
}

// calledOff reports whether a handover to the term has been revoked. An older agent names no term, and is refused for as
// long as its request could be on the way.
func (s state) calledOff(term int64) bool {
	if term == 0 {
		return time.Since(s.revokedAt) < stepLimit
	}
	return term <= s.revoked
}

// endYield lets held writes go on, to meet the gates as they now are.
func (a *agent) endYield(ctx context.Context) error {
	var wasYielding bool
	a.update(func(s *state) { wasYielding, s.yieldUntil = s.yielding(), time.Time{} })
	if err := a.keepGates(ctx); err != nil || !wasYielding {
		return err
	}
	a.renew.Raise()
	return a.server.ResumeWrites(ctx)
}

// appoint makes the member the primary of a shard that has none, on the operator's word.
func (a *agent) appoint(ctx context.Context, order protocol.Promote) error {
	bundle := a.bundles.Current()
	if a.read().primary() {
		return nil
	}
	a.update(func(s *state) { s.promoting = true })
	defer a.update(func(s *state) { s.promoting = false })

	began := time.Now()
	view := a.survey(ctx, bundle)
	self := view.Shard.Find(a.Name).Report
	best, anyCopy := view.Shard.Best()
	switch primary, hasPrimary := view.Shard.Primary(); {
	case self.Stopping || self.Copy.Term != order.Holding:
		return protocol.Refuse("it has restarted since it was chosen")
	case hasPrimary:
		return protocol.Refuse("%s is the primary", primary.Name)
	case anyCopy && best.Name != a.Name:
		return protocol.Refuse("%s holds a better copy", best.Name)
	case view.Bound():
		return protocol.Refuse("%s may still hold a lease", view.PromisedTo)
	}
	if err := errors.Join(a.found(ctx, bundle, order), a.architecture(bundle).lead(ctx)); err != nil {
		return err
	}
	return a.confirm(ctx, view, order.Term, protocol.Promotion{Reason: order.Reason}, began)
}
