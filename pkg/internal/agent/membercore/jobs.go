package membercore

import (
	"errors"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// How often the core syncs: at rest, and for a while after anything has changed.
const (
	restingTick = 500 * time.Millisecond
	alertTick   = 40 * time.Millisecond
	alertFor    = 6 * time.Second
)

// requestLifetime is how long a request may wait for its turn. By then its caller has long given up.
const requestLifetime = 20 * time.Second

// jobs lets one job change the server at a time. Reports and heartbeats are no jobs, or two agents that ask each other
// would wait for ever.
type jobs struct {
	busy     bool
	requests []request
}

// request is a job that a caller waits for.
type request struct {
	task    effect.Task
	done    func(error)
	arrived time.Time
}

func (c *Core) enqueue(task effect.Task, done func(error)) {
	c.jobs.requests = append(c.jobs.requests, request{task, done, c.out.Now})
}

// startJob reports whether it started one.
func (c *Core) startJob() bool {
	if c.process.stage != running && len(c.jobs.requests) > 0 {
		c.takeRequest().done(protocol.Refuse("the server is %s", c.server.state))
		return true
	}
	if c.jobs.busy {
		return false
	}
	job := c.nextJob()
	if job == nil {
		return false
	}
	c.jobs.busy = true
	job(func(err error) {
		if err != nil {
			c.out.Warn("will try again", zap.Error(err))
		}
		c.jobs.busy, c.reportIsStale = false, true
	})
	return true
}

// nextJob returns the most urgent job, or nil if none is due.
func (c *Core) nextJob() effect.Task {
	// Requests come before a sync, but not for ever.
	syncIsOverdue := c.out.Now.After(c.syncedAt.Add(2*restingTick)) && c.syncIsDue()
	switch {
	case c.handover.active():
		return c.handover.nextJob(c.process.exit != nil)
	case c.process.needsAttention():
		return c.process.nextJob()
	case c.shutdown.mayStopServer():
		return c.shutdown.stopServer()
	case len(c.jobs.requests) > 0 && !syncIsOverdue:
		return c.serve(c.takeRequest())
	case c.syncIsDue():
		return c.sync
	}
	return nil
}

func (c *Core) takeRequest() request {
	first := c.jobs.requests[0]
	c.jobs.requests = c.jobs.requests[1:]
	return first
}

func (c *Core) serve(r request) effect.Task {
	if !c.out.Within(requestLifetime, r.arrived) {
		r.task = effect.Fail(errors.New("the request has waited too long for its turn"))
	}
	return func(done func(error)) {
		r.task(func(err error) {
			r.done(err)
			done(nil)
		})
	}
}

func (c *Core) syncIsDue() bool { return c.syncWanted || c.out.Due(c.nextSyncAt) }

// sync polls the server and puts right whatever is not.
func (c *Core) sync(done func(error)) {
	c.syncWanted = false
	began := c.out.Now
	c.poll(func(pollErr error) {
		c.afterPoll(pollErr)(func(err error) {
			c.syncedAt, c.nextSyncAt = began, c.out.Now.Add(c.syncInterval())
			done(err)
		})
	})
}

func (c *Core) afterPoll(err error) effect.Task {
	switch {
	case errors.Is(err, valkey.ErrLockedOut):
		c.out.Warn("the agent's account was changed by hand; restarting the server to get it back")
		c.process.terminate()
	case c.wantsResync():
		return c.resyncOr(c.converge(err))
	default:
		return c.converge(err)
	}
	return effect.Nothing
}

func (c *Core) converge(pollErr error) effect.Task {
	if pollErr != nil || c.server.state != protocol.Running {
		return effect.Nothing
	}
	return effect.EachOf(
		c.upkeep.configure, c.election.syncRole, c.syncRecord, c.applyGates,
		c.upkeep.endSupersededHold, c.upkeep.dropRestoredBookmark,
		c.upkeep.compact, c.upkeep.dropHungClients, c.upkeep.dropStrandedClients,
	)
}

// resyncOr restarts a server whose copy has holes, since only a restart makes sure of a full sync. It needs a primary to
// copy, and a link that was cut without a reset still counts as up for a minute, so it asks.
func (c *Core) resyncOr(otherwise effect.Task) effect.Task {
	return c.withPeers(c.others, func(peers shard) effect.Task {
		primary, found := c.donorAmong(peers)
		if !found || !primary.Report.Accepting || primary.Report.Stopping {
			return otherwise
		}
		c.out.Warn("restarting the server to sync it afresh: it skipped commands of its primary")
		return effect.Do(c.process.terminate)
	})
}

func (c *Core) syncInterval() time.Duration {
	switch {
	case c.stopping() || c.writes.awaitsAcks:
		return alertTick
	case c.authority.settled(c.member) || c.awaitsFirstPrimary() || !c.out.Within(alertFor, c.changedAt):
		return restingTick
	}
	return c.polls.Pace(alertTick, restingTick)
}
