package membercore

import (
	"strconv"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// byOperator is arch replica: plain replication, where the operator promotes.
type byOperator struct{}

func (byOperator) traits() traits { return traits{needsOperator: true} }

func (byOperator) addToSetup(s *Setup, _ Identity, _ *protocol.Bundle) {
	s.Directives = append(s.Directives, []string{"replicaof", Nowhere.Host, strconv.Itoa(Nowhere.Port)})
}

// The values of replica-priority. They are set under the operator too, since an instance can be given Sentinels.
const (
	usualPriority = "100"
	// NeverPromote is the priority that Sentinel passes over.
	NeverPromote = "0"
	lastResort   = "1000"
)

func (byOperator) addElectionGates(m *member, g *Gates) {
	switch {
	case m.replica.preferred:
		g.Priority = valkey.PreferredPriority
	case m.barred() || !m.listed():
		g.Priority = NeverPromote
	case m.copy.Skipped:
		g.Priority = lastResort
	default:
		g.Priority = usualPriority
	}
}

func (byOperator) spellGates(g Gates, options map[string]string, user func(name, fallback string)) {
	const moreReplicasThanAny = "1000"
	options["replica-priority"] = g.Priority
	user("min-replicas-to-write", "0")
	user("min-replicas-max-lag", "10")
	if g.Fenced {
		options["min-replicas-to-write"], options["min-replicas-max-lag"] = moreReplicasThanAny, "10"
	}
}

func (byOperator) settled(m *member) bool {
	if m.server.state != protocol.Running || !m.gates.open {
		return false
	}
	if p := &m.primary; m.leads() {
		return !m.gates.fenced && !p.pause.active() && !p.superseded && p.lease.regrantedAt.IsZero()
	}
	return m.linked() && m.following() == m.replica.grantedTo && m.silence() == protocol.Heard
}

func (byOperator) witnesses(*member) ([]protocol.Member, string) { return nil, "" }

func (byOperator) consult(*member) ([]protocol.Member, func(*election.View, shard)) {
	return nil, func(*election.View, shard) {}
}

func (byOperator) electionTime(bundle *protocol.Bundle) time.Duration {
	return bundle.FailureTimeout + 2*time.Second
}

// requestElection has nothing to do: the operator watches the reports.
func (byOperator) requestElection(*member, string) effect.Task { return effect.Nothing }

func (byOperator) lead(m *member) effect.Task { return m.command(Server.Lead) }

func (byOperator) follow(m *member, primary election.Member) effect.Task {
	peer, _ := m.bundle.Member(primary.Name)
	info, term := &m.server.info, primary.Report.Copy.Term
	repoint := m.command(with(Server.Follow, peer.Endpoint))
	if info.Upstream == peer.Endpoint {
		if info.LinkUp || info.Syncing || m.replica.followedTerm == term {
			return nil
		}
		// The primary is back in a new pod, and the server may be a minute into dialling the old one.
		repoint = effect.InOrder(m.command(with(Server.Follow, Nowhere)), repoint)
	}
	m.replica.followedTerm = term
	return repoint
}

func (o byOperator) handoverStages(*member, election.Member) ([]handoverStage, error) {
	promoting := handoverStage{time.Second, notKeepingUp, func(h *handover) effect.Task {
		return effect.InOrder(o.lead(h.member), h.election.confirm(h.promotion))
	}}
	return []handoverStage{closingGap, catchingUp, promoting}, nil
}

// completeGrant has the report ask the operator for a lease. Its grant comes as a request of its own.
func (byOperator) completeGrant(m *member, bundle *protocol.Bundle, g grant, apply func(func(*primary))) {
	apply(func(p *primary) {
		p.accept(g, m.copy.Term, bundle)
		p.needsOperator = !g.byReplicas && bundle.Fencing
	})
}
