package sentinelcore

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// doubtFor is how long a Sentinel has to learn of a new primary from its peers before the agent tells it.
const doubtFor = 700 * time.Millisecond

// corrections finds the primaries that a Sentinel cannot learn of by itself.
type corrections struct {
	out  *effect.Outbox
	self string
	// doubts holds, by group, since when the Sentinel has named another primary than the members do.
	doubts map[string]time.Time
}

// find calls then with the primaries that the Sentinel has to be told of, by group.
func (c *corrections) find(bundle *protocol.Bundle, report *protocol.Report, then func(map[string]valkey.GroupMemory)) {
	var found map[string]valkey.GroupMemory
	var queries []effect.Task
	for _, group := range bundle.Groups {
		own, watched := report.Group(group.Name)
		if watched && own.Healthy && own.Primary != "" {
			delete(c.doubts, group.Name)
			continue
		}
		queries = append(queries, c.query(bundle, group, func(members election.Shard, peers election.Sentinels) {
			correct, ok := peers.Seed(members)
			if watched {
				correct, ok = c.lastingCorrection(own, members, peers)
			}
			primary, isMember := protocol.Find(group.Members, correct.Primary)
			if !ok || !isMember {
				return
			}
			c.out.Info("telling the Sentinel who the primary is", zap.String("group", group.Name), zap.String("primary", primary.Name))
			if found == nil {
				found = map[string]valkey.GroupMemory{}
			}
			found[group.Name] = valkey.GroupMemory{Primary: primary.Endpoint, ConfigEpoch: correct.Epoch}
			delete(c.doubts, group.Name)
		}))
	}
	effect.EachOf(queries...)(func(error) { then(found) })
}

// query asks the members first and the other Sentinels second, so that a failover in between shows in the Sentinels' views.
func (c *corrections) query(bundle *protocol.Bundle, group protocol.Group, judge func(election.Shard, election.Sentinels)) effect.Task {
	others := slices.DeleteFunc(slices.Clone(bundle.Sentinels), func(m protocol.Member) bool { return m.Name == c.self })
	return func(done func(error)) {
		c.out.Emit(effect.QueryPeers{Peers: group.Members, Keys: group.Keys, Then: func(members election.Shard) {
			c.out.Emit(effect.QueryPeers{Peers: others, Keys: bundle.Keys, Then: func(peers election.Shard) {
				judge(members, effect.GroupViews(peers, group.Name))
				done(nil)
			}})
		}})
	}
}

func (c *corrections) lastingCorrection(own protocol.GroupView, members election.Shard, peers election.Sentinels) (protocol.GroupView, bool) {
	correct, differs := peers.Correction(own, members)
	if !differs {
		delete(c.doubts, own.Name)
		return correct, false
	}
	if c.doubts[own.Name].IsZero() {
		c.doubts[own.Name] = c.out.Now
	}
	return correct, c.out.Now.Sub(c.doubts[own.Name]) > doubtFor
}
