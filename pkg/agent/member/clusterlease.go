package member

import (
	"context"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// renewClusterLease stands in for a cluster's primary that is too busy to hear the bus, and so cannot fence itself. Its
// replicas promise not to stand for election. If one does not, the word of most voters that it has not won has to do.
func (a *agent) renewClusterLease(ctx context.Context, bundle *protocol.Bundle, s state) {
	from := time.Now()
	granted, _ := a.askReplicas(ctx, bundle, s.copy.Term)
	replaced := false
	if !granted {
		self, _ := bundle.Member(a.Name)
		others := slices.DeleteFunc(slices.Clone(bundle.Members), func(m protocol.Member) bool { return m.Shard == self.Shard })
		from = time.Now()
		granted, replaced = votersOn(s.cluster, a.peers.Survey(ctx, others, bundle.Keys))
	}
	a.update(func(now *state) {
		switch {
		case !now.confirmed || now.copy.Term != s.copy.Term:
		case replaced:
			now.lease = lease{}
		case granted:
			now.extendLease(from, bundle)
		}
	})
}

// votersOn reports whether the primaries that still see a node with its slots make a majority with it, and whether any
// member has seen it replaced.
func votersOn(own *protocol.ClusterView, others election.Shard) (backed, replaced bool) {
	if len(own.Self.Slots) == 0 {
		return true, false // It has no write to acknowledge.
	}
	voters, backers := 1, 1
	for _, peer := range own.Peers {
		if len(peer.Slots) > 0 {
			voters++
		}
	}
	for _, m := range others {
		if m.Report == nil || m.Report.Cluster == nil {
			continue
		}
		view := m.Report.Cluster
		if seen, _ := view.Peer(own.Self.ID); len(seen.Slots) > 0 {
			if len(view.Self.Slots) > 0 {
				backers++
			}
			continue
		}
		replaced = replaced || slices.ContainsFunc(view.Peers, func(peer protocol.ClusterNode) bool {
			return peer.Epoch > own.Self.Epoch && peer.Slots.Contains(own.Self.Slots[0].First)
		})
	}
	return 2*backers > voters, replaced
}
