package sentinelcore

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

const (
	unknownReplicasFor = 2 * time.Second
	linkCheckInterval  = 5 * time.Second
	// promptCleanups is how many in a row need not wait. A change of addresses may take more than one.
	promptCleanups = 2
)

// cleanups decides on the restarts that rid a Sentinel of unknown replicas and stuck links.
type cleanups struct {
	// unknownSince is when the Sentinel began to list replicas that are no members.
	unknownSince time.Time
	// disputed are the pods that it took for down at linksCheckedAt, though their agents said that they served.
	disputed       []string
	linksCheckedAt time.Time
	inARow         int
	last           time.Time
}

func (c *cleanups) restarted() {
	c.unknownSince, c.disputed, c.linksCheckedAt = time.Time{}, nil, time.Time{}
}

// check calls then with whether the Sentinel is to be restarted now.
func (c *cleanups) check(out *effect.Outbox, bundle *protocol.Bundle, report *protocol.Report, then func(bool)) {
	admitIf := func(needed bool) { then(needed && c.admit(out.Now, bundle.Groups)) }
	if c.hasUnknownReplicas(report, out.Now) {
		admitIf(true)
		return
	}
	c.findStuckLink(out, bundle, report, admitIf)
}

// hasUnknownReplicas reports whether the Sentinel has long listed a replica that is no member. That may be a member under
// an address it once had, which the Sentinel would one day tell to replicate from itself.
func (c *cleanups) hasUnknownReplicas(report *protocol.Report, now time.Time) bool {
	if !slices.ContainsFunc(report.Groups, func(view protocol.GroupView) bool { return view.Strangers > 0 }) {
		c.unknownSince = time.Time{}
		return false
	}
	if c.unknownSince.IsZero() {
		c.unknownSince = now
	}
	return now.Sub(c.unknownSince) > unknownReplicasFor
}

// findStuckLink calls then with whether the Sentinel has taken a pod that serves for down, at two checks in a row. A Sentinel
// logs in once, and keeps a connection for as long as anything answers on it. So it never gets over a failed login, or a
// stale route that led it to another pod.
func (c *cleanups) findStuckLink(out *effect.Outbox, bundle *protocol.Bundle, report *protocol.Report, then func(bool)) {
	if !slices.ContainsFunc(report.Groups, func(view protocol.GroupView) bool { return len(view.Down) > 0 }) {
		c.disputed, c.linksCheckedAt = nil, out.Now
	}
	if out.Within(linkCheckInterval, c.linksCheckedAt) {
		then(false)
		return
	}
	var disputed []string
	findServing := func(pods []protocol.Member, keys protocol.Keys, down []protocol.Endpoint) effect.Task {
		suspects := slices.DeleteFunc(slices.Clone(pods), func(m protocol.Member) bool { return !slices.Contains(down, m.Endpoint) })
		return func(done func(error)) {
			out.Emit(effect.QueryPeers{Peers: suspects, Keys: keys, Then: func(agents election.Shard) {
				for _, agent := range agents {
					if agent.Report != nil && agent.Report.State == protocol.Running && agent.Report.Open && agent.Report.Busy == "" {
						disputed = append(disputed, agent.Name)
					}
				}
				done(nil)
			}})
		}
	}
	var queries []effect.Task
	for _, group := range bundle.Groups {
		view, _ := report.Group(group.Name)
		queries = append(queries, findServing(group.Members, group.Keys, view.Down), findServing(bundle.Sentinels, bundle.Keys, view.Down))
	}
	effect.EachOf(queries...)(func(error) {
		stuck := slices.ContainsFunc(disputed, func(name string) bool { return slices.Contains(c.disputed, name) })
		c.disputed, c.linksCheckedAt = disputed, out.Now
		if stuck {
			out.Info("the Sentinel takes pods that serve for down, and needs to reconnect", zap.Strings("pods", disputed))
		}
		then(stuck)
	})
}

// admit reports whether another cleanup may be made now, and counts it if so. Each sets back the down timer of every group,
// so a cause that stays would otherwise keep the Sentinel from ever finding a primary dead.
func (c *cleanups) admit(now time.Time, groups []protocol.Group) bool {
	// Each Sentinel then sees a dead primary as down for two thirds of the time, so a majority does at some moment.
	var pause time.Duration
	for _, group := range groups {
		pause = max(pause, 3*group.FailureTimeout)
	}
	switch since := now.Sub(c.last); {
	case since > 2*pause:
		c.inARow = 0
	case since < pause && c.inARow >= promptCleanups:
		return false
	}
	c.inARow, c.last = c.inARow+1, now
	return true
}
