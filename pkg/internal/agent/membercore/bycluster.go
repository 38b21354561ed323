package membercore

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	// foundingNodeTimeout is short because a new primary waits one node timeout before it serves.
	foundingNodeTimeout = time.Second
	// validityFactor is how many failure timeouts Valkey lets a replica's link be down and still stand for election.
	validityFactor = 10
	// witnessTime is how long a replica that was cut off takes to reach its witnesses again, with room to spare.
	witnessTime = 3 * time.Second
)

// byCluster is arch cluster, whose primaries vote.
type byCluster struct{}

func (byCluster) traits() traits {
	return traits{sharded: true, fencesItself: true, redirectsClients: true}
}

func (byCluster) addToSetup(s *Setup, identity Identity, bundle *protocol.Bundle) {
	busPort := strconv.Itoa(protocol.BusPort)
	maps.Copy(s.Fixed, map[string]string{
		"cluster-enabled": "yes", "cluster-port": busPort, "cluster-announce-bus-port": busPort,
		// Otherwise a primary that gives away its last slot becomes a replica in another shard.
		"cluster-allow-replica-migration": "no",
	})
	if bundle.TLS != nil {
		s.Fixed["tls-cluster"] = "yes"
	}
	s.Tunable["cluster-require-full-coverage"] = "no" // One lost shard must not stop the others.
	maps.Copy(s.Identity, identity.clusterAddresses(bundle))

	// A primary that exports slots logs in to the importer with the replication account.
	s.replicationRules = append(s.replicationRules, "+select", "+@write", "~*", "+cluster|setslot")
	if identity.Version.Major() >= 9 {
		s.replicationRules = append(s.replicationRules, "+cluster|syncslots")
	}
}

func (byCluster) addElectionGates(m *member, g *Gates) {
	timeout, busyAt := m.bundle.FailureTimeout, m.replica.primaryBusyAt
	g.NodeTimeout = timeout
	if m.founding {
		g.NodeTimeout = foundingNodeTimeout
	}
	g.PingInterval = m.pingInterval()
	// The bus can demote a primary, and elect it again, before its agent has polled.
	mayBeDemoted := m.role == rolePrimary && m.bundle.Persistent
	// A replica that was cut off would stand for election before its agent had heard what it missed.
	awaitsWitnesses := m.bundle.Persistent && m.out.Within(witnessTime, m.replica.isolatedAt)
	primaryIsBusy := !busyAt.IsZero() && !m.out.Due(busyAt.Add(timeout))
	// A primary that has come back counts as failed for two more node timeouts, while it takes writes again.
	primaryIsBack := m.out.Within(3*timeout, m.replica.syncedWhileFailing)
	mustWait := awaitsWitnesses || primaryIsBusy || primaryIsBack
	g.NoElection = !m.copy.Live || m.barred() || m.wasToldItIsBehind() || m.stopping() || !m.listed() || mayBeDemoted || mustWait
	// A primary that was busy for long has sent nothing, which would rule its replica out if it then died.
	g.AnyLinkAge = m.out.Within(validityFactor*timeout, busyAt)
}

// pingInterval shortens a failover, since the node timeout counts from the first ping that gets no answer. That goes for the
// old primary's own fence too. It grows with the cluster, so that a node sends about as many pings at any size.
func (m *member) pingInterval() time.Duration {
	const perNode = 50 * time.Millisecond
	// Valkey 8.0 never gives up a dial that hangs while the peer's pings keep coming. The option is a hidden one, which a later
	// release may lack.
	if m.Version.Major() != 9 {
		return 0
	}
	return min(perNode*time.Duration(max(len(m.bundle.Members), 1)), m.bundle.FailureTimeout/2)
}

func (byCluster) spellGates(g Gates, options map[string]string, user func(name, fallback string)) {
	options["cluster-node-timeout"] = strconv.FormatInt(g.NodeTimeout.Milliseconds(), 10)
	options["cluster-replica-no-failover"] = yesNo(g.NoElection)
	if g.PingInterval != 0 {
		user("cluster-ping-interval", strconv.FormatInt(g.PingInterval.Milliseconds(), 10))
	}
	user("cluster-replica-validity-factor", strconv.Itoa(validityFactor))
	if g.AnyLinkAge {
		options["cluster-replica-validity-factor"] = "0"
	}
}

func (byCluster) settled(m *member) bool {
	cluster := m.server.cluster
	switch {
	case m.server.state != protocol.Running || m.founding || !m.gates.open || cluster == nil:
		return false
	case m.leads():
		return len(cluster.Self.Slots) > 0
	}
	upstream, _ := cluster.Peer(cluster.Self.PrimaryID)
	// One that may have missed writes keeps asking, so as to know it before any election.
	mayBeBehind := m.bundle.Persistent && m.out.Within(2*m.bundle.FailureTimeout, m.replica.isolatedAt)
	return m.linked() && m.following() != "" && !upstream.Failing && !upstream.Replaced && !mayBeBehind
}

// witnesses are the members of the next two shards. Without storage there is no volume to wait for, and so no need of any.
func (byCluster) witnesses(m *member) (agents []protocol.Member, group string) {
	if !m.bundle.Persistent || !m.listed() {
		return nil, ""
	}
	shards := 0
	for _, member := range m.bundle.Members {
		shards = max(shards, member.Shard+1)
	}
	for step := 1; step <= 2 && step < shards; step++ {
		agents = append(agents, m.bundle.Shard((m.self.Shard+step)%shards)...)
	}
	return agents, strconv.Itoa(m.self.Shard)
}

// consult asks the witnesses for any member that may come to lead, since its word of who is behind will replace theirs.
//
// A server that has restarted with slots is still their primary if the agents of most voters say so. Its own view is no
// evidence: it calls the cluster ok, and its peers connected, before it has heard from any of them.
func (c byCluster) consult(m *member) ([]protocol.Member, func(*election.View, shard)) {
	own := m.server.cluster
	var asked []protocol.Member
	var group string
	if !m.leads() && m.copy.Term != 0 {
		asked, group = c.witnesses(m)
	}
	mayResume := !m.copy.Live && m.copy.Term != 0 && m.server.info.Primary && own.OK && len(own.Self.Slots) > 0
	mayTakeOver := m.stranded() && missesAVoter(own)
	if mayResume || mayTakeOver {
		asked = m.otherShards(m.bundle)
	}
	return asked, func(view *election.View, answers shard) {
		view.Writer = effect.GroupViews(answers, group).Writer()
		view.PartedFromVoter = mayTakeOver && mayLeadUnheard(own, answers)
		if !mayResume {
			return
		}
		if backed, replaced := votersOn(own, answers); backed && !replaced {
			view.Named = m.Name
		}
	}
}

// missesAVoter reports whether a replica does not hear the primary of some other shard.
func missesAVoter(own *protocol.ClusterView) bool {
	return slices.ContainsFunc(own.Peers, func(peer protocol.ClusterNode) bool {
		return len(peer.Slots) > 0 && peer.ID != own.Self.PrimaryID && !peer.Heard()
	})
}

// mayLeadUnheard reports whether any of the others may be a primary that runs where this node does not hear it.
func mayLeadUnheard(own *protocol.ClusterView, others shard) bool {
	return slices.ContainsFunc(others, func(m election.Member) bool {
		if m.Report == nil {
			return m.MayServe()
		}
		if !m.Live() || !m.Report.Primary || m.Report.Busy != "" {
			return false
		}
		seen, _ := own.Peer(m.Report.Cluster.Self.ID)
		return !seen.Heard()
	})
}

func (m *member) otherShards(bundle *protocol.Bundle) []protocol.Member {
	return slices.DeleteFunc(slices.Clone(bundle.Members), func(peer protocol.Member) bool { return peer.Shard == m.self.Shard })
}

// electionTime is short, since a vote takes milliseconds if there is a majority to give it.
func (byCluster) electionTime(*protocol.Bundle) time.Duration { return 1500 * time.Millisecond }

// requestElection polls first. The server stands against whichever primary it has now, and another replica may have won
// while the peers were asked.
func (byCluster) requestElection(m *member, predecessor string) effect.Task {
	return effect.InOrder(m.poll, effect.Decide(func() effect.Task {
		if m.following() != predecessor {
			return effect.Nothing
		}
		return m.standForElection(valkey.WithVotes)
	}))
}

func (m *member) standForElection(mode valkey.FailoverMode) effect.Task {
	return effect.InOrder(effect.Do(func() { m.replica.stoodAt = m.out.Now }), m.command(with(Server.Failover, mode)))
}

// mayHaveWonElection reports whether a cluster's replica may have become a primary since it last answered. No fence would
// then keep it from acknowledging writes.
func (m *member) mayHaveWonElection() bool {
	if !m.authority.traits().fencesItself || !m.copy.Live {
		return false
	}
	return m.server.info.Primary || m.upstreamIsFailing() || m.stoodForElection()
}

// stoodForElection reports whether the server was told to fail over shortly before it last answered.
func (m *member) stoodForElection() bool {
	return effect.Within(electionRequestMemory, m.replica.stoodAt, m.server.answeredAt)
}

func (byCluster) lead(m *member) effect.Task {
	if m.server.info.Primary {
		return effect.Nothing
	}
	return m.standForElection(valkey.Alone)
}

func (byCluster) follow(m *member, primary election.Member) effect.Task {
	cluster, id := m.server.cluster, primary.Report.Cluster.Self.ID
	peer, known := cluster.Peer(id)
	// A primary with slots steps down by itself when it hears of its successor on the bus.
	if !known || peer.PrimaryID != "" || cluster.Self.PrimaryID == id || len(cluster.Self.Slots) > 0 {
		return nil
	}
	return m.command(with(Server.Replicate, id))
}

// startingFailover has the server do the rest: it pauses the primary, catches up and asks for votes.
var startingFailover = handoverStage{time.Second, notKeepingUp, func(h *handover) effect.Task {
	return h.requestPromotion(h.standForElection(valkey.WithPrimary))
}}

func (byCluster) handoverStages(m *member, primary election.Member) ([]handoverStage, error) {
	if len(primary.Report.Cluster.Self.Slots) == 0 {
		return nil, protocol.Refuse("the shard has no slots, and the cluster holds no election for such a shard")
	}
	// The server goes by offsets, which do not show a command that an older release has skipped.
	if m.replica.upstream.isNewer {
		return []handoverStage{closingGap, catchingUp, startingFailover, awaitingPromotion}, nil
	}
	return []handoverStage{closingGap, startingFailover, awaitingPromotion}, nil
}

// completeGrant stands in for a primary that is too busy to hear the bus, and so cannot fence itself. If a replica has not
// agreed to stand for no election, the word of most voters that it has not won has to do.
func (byCluster) completeGrant(m *member, bundle *protocol.Bundle, g grant, apply func(func(*primary))) {
	if g.byReplicas {
		apply(func(p *primary) { p.extendLease(g.from, bundle) })
		return
	}
	own, asked := m.server.cluster, m.out.Now
	m.queryPeers(m.otherShards(bundle), func(answers shard) {
		backed, replaced := votersOn(own, answers)
		apply(func(p *primary) {
			if replaced {
				p.lease = lease{}
			} else if backed {
				p.extendLease(asked, bundle)
			}
		})
	})
}

// votersOn reports whether the primaries that still see a node with its slots make a majority with it, and whether any
// member has seen it replaced.
func votersOn(own *protocol.ClusterView, others shard) (backed, replaced bool) {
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
		seen, _ := view.Peer(own.Self.ID)
		if len(seen.Slots) == 0 {
			replaced = replaced || slices.ContainsFunc(view.Peers, func(peer protocol.ClusterNode) bool {
				return peer.Epoch > own.Self.Epoch && peer.Slots.Contains(own.Self.Slots[0].First)
			})
		} else if len(view.Self.Slots) > 0 {
			backers++
		}
	}
	return 2*backers > voters, replaced
}

// upstreamIsFailing reports whether the server is a cluster's replica that takes its primary for failed.
func (m *member) upstreamIsFailing() bool {
	cluster := m.server.cluster
	if cluster == nil || m.server.info.Primary {
		return false
	}
	upstream, _ := cluster.Peer(cluster.Self.PrimaryID)
	return upstream.Failing
}

// observeIsolation notes when a replica hears neither its primary nor most of the voters.
func (m *member) observeIsolation() {
	if !m.upstreamIsFailing() {
		m.replica.syncedWhileFailing = time.Time{}
		return
	}
	cluster := m.server.cluster
	var heard, unheard int
	for _, peer := range cluster.Peers {
		switch {
		case len(peer.Slots) == 0:
		case peer.Failing:
			unheard++
		default:
			heard++
		}
	}
	if unheard >= heard {
		m.replica.isolatedAt = m.out.Now
	}
}
