package member

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

const (
	// yieldLimit is how long a primary holds its writes for a successor.
	yieldLimit = 4 * time.Second
	// promotionLimit is how long a successor waits for the authority to promote it.
	promotionLimit = 5 * time.Second
	fastPoll       = 5 * time.Millisecond
)

// succeed takes the role from a live primary. The successor drives the whole handover, whoever asked for it.
func (a *agent) succeed(ctx context.Context, order protocol.Succeed) error {
	bundle := a.bundles.Current()
	if a.read().primary() {
		return nil
	}
	// The operator promotes by this very order, so promises stop now; Sentinel's promotion stops them when it comes.
	a.update(func(s *state) { s.promoting = bundle.Authority == protocol.ByOperator })
	defer a.update(func(s *state) { s.promoting, s.preferred = false, false })

	began := time.Now()
	view := a.survey(ctx, bundle)
	primary, hasPrimary := view.Shard.Primary()
	self := view.Shard.Find(a.Name)
	if !hasPrimary || !self.Live() || !self.Report.Linked || self.Report.Following != primary.Name {
		return protocol.Refuse("it is not in sync with a primary")
	}
	a.Log.Info("taking over", zap.String("primary", primary.Name), zap.String("why", order.Reason))
	from, _ := bundle.Member(primary.Name)
	why := protocol.Promotion{Planned: true, Reason: order.Reason}
	if err := a.architecture(bundle).takeOver(ctx, from, view); err != nil {
		return err
	}
	if bundle.Authority == protocol.ByOperator {
		return a.confirm(ctx, order.Term, why, began)
	}

	a.asked = ask{time.Now(), why}
	ctx, cancel := context.WithTimeout(ctx, promotionLimit)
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
func (a *agent) yield(ctx context.Context, _ struct{}) (protocol.Yielded, error) {
	a.acting.Lock()
	defer a.acting.Unlock()
	if !a.read().primary() {
		return protocol.Yielded{}, protocol.Refuse("%s is not the primary", a.Name)
	}
	// The server's own limit is only a backstop: the agent ends the pause.
	if err := a.server.PauseWrites(ctx, yieldLimit+stepLimit); err != nil {
		return protocol.Yielded{}, err
	}
	a.update(func(s *state) { s.yieldUntil, s.leaseUntil = time.Now().Add(yieldLimit), time.Time{} })
	a.publish()
	info, err := a.server.Info(ctx)
	return protocol.Yielded{Offset: info.Offset}, err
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
func (a *agent) appoint(ctx context.Context, order protocol.Appoint) error {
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
	return a.confirm(ctx, order.Term, protocol.Promotion{Reason: order.Reason}, began)
}
