package membercore

import (
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// handoverStage is a state of a handover. Each authority lists the ones that it takes.
type handoverStage struct {
	// limit is how long the stage may take, and timedOut the refusal after that.
	limit    time.Duration
	timedOut string
	// step is tried after each poll, until it calls nextStage.
	step func(*handover) effect.Task
}

const notKeepingUp = "it does not keep up with the primary"

var (
	// closingGap keeps the primary from pausing for a replica that is too far behind to catch up.
	closingGap = handoverStage{time.Second, notKeepingUp, (*handover).closeGap}
	// catchingUp has half of the primary's pause, since what follows must also happen before that ends.
	catchingUp = handoverStage{pauseLimit / 2, notKeepingUp, (*handover).catchUp}
	// awaitingPromotion is for an authority that promotes by itself. The election confirms that, as after a failover.
	awaitingPromotion = handoverStage{5 * time.Second, "the authority did not promote it", (*handover).awaitPromotion}
)

const (
	handoverPoll = 5 * time.Millisecond

	firstTakeoverRetry = time.Second
	lastTakeoverRetry  = time.Minute
)

// handover takes the role from a live primary with no write lost. The successor drives it, whoever asked for it, so it
// finishes even if the caller dies. The primary's side is in pause.go.
type handover struct {
	*member
	election *elector

	// stages are those that remain, the current one first.
	stages           []handoverStage
	deadline, pollAt time.Time

	from      protocol.Member
	promotion promotion
	// target is the offset to reach. primaryPaused is true once that is past the primary's last write.
	target        int64
	primaryPaused bool
	// sentinel is the one that will promote this member.
	sentinel protocol.Member
	answer   func(error)
}

func (h *handover) active() bool { return len(h.stages) > 0 }

func (h *handover) begin(order protocol.Switchover) effect.Task {
	if h.leads() {
		return effect.Nothing
	}
	return h.election.withView(func(view election.View) effect.Task {
		primary, hasPrimary := view.Shard.Primary()
		isSelf := func(m election.Member) bool { return m.Name == h.Name }
		if !hasPrimary || !slices.ContainsFunc(view.Shard.Successors(primary.Name), isSelf) {
			return effect.Fail(protocol.Refuse("it is not in sync with a primary"))
		}
		stages, err := h.authority.handoverStages(h.member, primary)
		if err != nil {
			return effect.Fail(err)
		}
		from, _ := protocol.Find(h.others, primary.Name)
		*h = handover{
			member: h.member, election: h.election, from: from, target: primary.Report.Gauges.Offset,
			stages: stages, deadline: h.out.Now.Add(stages[0].limit),
			promotion: promotion{view: view, term: order.Term, why: protocol.Promotion{Planned: true, Reason: order.Reason}},
		}
		return effect.Nothing
	})
}

// answerWhenOver answers an order at once, unless it has begun a handover.
func (h *handover) answerWhenOver(answer func(error), err error) {
	if h.active() && h.answer == nil {
		h.answer = answer
	} else {
		answer(err)
	}
}

func (h *handover) nextJob(serverExited bool) effect.Task {
	if serverExited {
		return effect.Do(func() { h.end(errors.New("the server has ended")) })
	}
	if !h.out.Due(h.pollAt) {
		return nil
	}
	return func(done func(error)) {
		h.poll(func(pollErr error) {
			h.pollAt = h.out.Now.Add(handoverPoll)
			h.tryStage(pollErr)(func(err error) {
				if err != nil || h.role == rolePrimary {
					h.end(err)
				}
				done(nil)
			})
		})
	}
}

func (h *handover) tryStage(pollErr error) effect.Task {
	switch stage := h.stages[0]; {
	case h.out.Now.After(h.deadline):
		return effect.Fail(protocol.Refuse("%s", stage.timedOut))
	case pollErr != nil:
		return effect.Nothing
	default:
		return stage.step(h)
	}
}

// nextStage goes on without a wait, since the primary may be paused.
func (h *handover) nextStage() {
	h.stages = h.stages[1:]
	h.deadline, h.pollAt = h.out.Now.Add(h.stages[0].limit), time.Time{}
}

func (h *handover) end(err error) {
	h.withdrawAsCandidate()
	h.stages, h.replica.preferred = nil, false
	if err != nil {
		h.replica.takeovers = h.replica.takeovers.failed(err, h.out.Now)
	}
	h.answer(err)
	h.syncSoon()
}

// onceAtTarget returns a task that calls then if the replica has every write up to the target.
func (h *handover) onceAtTarget(then func()) effect.Task {
	switch {
	case !h.linked() || h.server.info.Offset < h.target:
		return effect.Nothing
	case h.copy.Skipped:
		return effect.Fail(protocol.Refuse("it has skipped commands of the primary"))
	}
	return effect.Do(then)
}

func (h *handover) closeGap() effect.Task {
	return h.onceAtTarget(func() {
		h.out.Info("taking over", zap.String("primary", h.from.Name), zap.String("why", h.promotion.why.Reason))
		h.promotion.leaseFrom = h.out.Now
		// The operator promotes by this very order, so lease grants stop now. Another authority's promotion stops them when it comes.
		if h.authority.traits().needsOperator {
			h.standAsCandidate()
		}
		h.nextStage()
	})
}

func (h *handover) catchUp() effect.Task {
	if h.primaryPaused {
		return h.onceAtTarget(h.nextStage)
	}
	request := protocol.PauseRequest{Term: h.promotion.term}
	if h.role == roleCandidate {
		request.Successor = h.Name
	}
	return func(done func(error)) {
		h.out.Emit(RequestPause{
			Primary: h.from, Keys: h.bundle.Keys, Request: request, Timeout: h.deadline.Sub(h.out.Now),
			Then: func(result PauseResult) {
				h.target, h.primaryPaused, h.pollAt = result.Offset, true, time.Time{}
				done(result.Err)
			},
		})
	}
}

// requestPromotion returns a task that has the authority promote this member, and then waits for that.
func (h *handover) requestPromotion(request effect.Task) effect.Task {
	return effect.InOrder(request, effect.Do(func() {
		h.replica.wantsElection = electionRequest{h.out.Now, h.promotion.why}
		h.nextStage()
	}))
}

func (h *handover) awaitPromotion() effect.Task {
	if !h.server.info.Primary {
		return effect.Nothing
	}
	h.pollAt = h.out.Now.Add(alertTick / 4)
	return effect.Regardless(h.election.syncRole) // The next poll tries again.
}

// attempts is the back-off of a member's takeovers. Each one that fails may have paused the primary's writes.
type attempts struct {
	failures int
	err      string
	retryAt  time.Time
}

func (t attempts) failed(err error, now time.Time) attempts {
	failures := t.report(now).Failures
	backOff := min(firstTakeoverRetry<<min(failures, 10), lastTakeoverRetry)
	return attempts{failures + 1, err.Error(), now.Add(backOff)}
}

// report forgets failures that no one has followed up.
func (t attempts) report(now time.Time) protocol.Attempts {
	if !effect.Within(lastTakeoverRetry, t.retryAt, now) {
		return protocol.Attempts{}
	}
	return protocol.Attempts{Failures: t.failures, Error: t.err, BackingOff: now.Before(t.retryAt)}
}
