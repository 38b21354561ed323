package membercore

import (
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// bySentinel is arch failover: replication as under the operator, but Sentinel promotes.
type bySentinel struct{ byOperator }

func (bySentinel) traits() traits { return traits{electsUnseen: true} }

func (s bySentinel) addToSetup(setup *Setup, identity Identity, bundle *protocol.Bundle) {
	s.byOperator.addToSetup(setup, identity, bundle)
	setup.Accounts = append(setup.Accounts, bundle.Keys.Account(protocol.SentinelAccount,
		"&__sentinel__:hello", "+multi", "+exec", "+slaveof", "+replicaof", "+failover", "+ping", "+subscribe", "+publish",
		"+info", "+role", "+config|rewrite", "+client|setname", "+client|kill", "+script|kill"))
}

// groupOf returns the shard as its Sentinels know it. A bundle that was copied from another namespace has none.
func groupOf(bundle *protocol.Bundle) protocol.Group {
	if len(bundle.Groups) == 0 {
		return protocol.Group{}
	}
	return bundle.Groups[0]
}

func (bySentinel) witnesses(m *member) ([]protocol.Member, string) {
	return m.bundle.Sentinels, groupOf(m.bundle).Name
}

func (s bySentinel) consult(m *member) ([]protocol.Member, func(*election.View, shard)) {
	sentinels, group := s.witnesses(m)
	return sentinels, func(view *election.View, answers shard) {
		views := effect.GroupViews(answers, group)
		view.Named, view.Disputed, view.Writer = views.Latest().Primary, !views.Agree(len(sentinels)), views.Writer()
		view.ByMinority = m.bundle.Fencing && !views.MostName(view.Named, len(sentinels))
		view.CutOff = 2*len(views) <= len(sentinels)
		_, view.Chosen = views.ChoiceOf(m.Name)
		view.OthersMayGrant = m.bundle.Fencing && views.MayVouchForAnother(m.Name, len(sentinels), groupOf(m.bundle).Quorum)
	}
}

func (bySentinel) requestElection(m *member, predecessor string) effect.Task {
	return m.withPeers(m.bundle.Sentinels, func(sentinels shard) effect.Task {
		sentinel, found := willingSentinel(m, sentinels, predecessor)
		if !found {
			return effect.Fail(protocol.Refuse(noWillingSentinel))
		}
		return orderFailover(m, sentinel, predecessor)
	})
}

const noWillingSentinel = "no Sentinel would promote it yet"

var (
	findingSentinel  = handoverStage{3 * time.Second, noWillingSentinel, findSentinel}
	orderingFailover = handoverStage{time.Second, notKeepingUp, func(h *handover) effect.Task {
		return h.requestPromotion(orderFailover(h.member, h.sentinel, h.from.Name))
	}}
)

func (bySentinel) handoverStages(*member, election.Member) ([]handoverStage, error) {
	return []handoverStage{closingGap, findingSentinel, catchingUp, orderingFailover, awaitingPromotion}, nil
}

func findSentinel(h *handover) effect.Task {
	// Sentinel picks among the replicas by priority, so this one raises its own until Sentinel has seen that.
	h.replica.preferred = len(h.promotion.view.Shard) > 2
	return effect.InOrder(h.applyGates, h.withPeers(h.bundle.Sentinels, func(sentinels shard) effect.Task {
		sentinel, found := willingSentinel(h.member, sentinels, h.from.Name)
		switch {
		case found:
			h.sentinel = sentinel
			h.nextStage()
		case h.stopping():
			return effect.Fail(protocol.Refuse(noWillingSentinel))
		default:
			h.pollAt = h.out.Now.Add(alertTick)
		}
		return effect.Nothing
	}))
}

// willingSentinel finds a Sentinel that names the primary and would choose this member. There is none during a failover.
func willingSentinel(m *member, sentinels shard, primary string) (protocol.Member, bool) {
	var willing string
	for _, sentinel := range sentinels {
		if sentinel.Report == nil || sentinel.Report.Stopping {
			continue
		}
		view, _ := sentinel.Report.Group(groupOf(m.bundle).Name)
		if view.FailingOver {
			return protocol.Member{}, false
		}
		choices := view.Candidates
		if m.replica.preferred {
			choices = view.Preferred
		}
		prefersAnother := slices.ContainsFunc(view.Preferred, func(name string) bool { return name != m.Name })
		if willing == "" && view.Primary == primary && slices.Contains(choices, m.Name) && !prefersAnother {
			willing = sentinel.Name
		}
	}
	return protocol.Find(m.bundle.Sentinels, willing)
}

func orderFailover(m *member, sentinel protocol.Member, from string) effect.Task {
	order := m.order(sentinel, protocol.Order{FailOver: &protocol.FailOver{Group: groupOf(m.bundle).Name, From: from}}, time.Second)
	if len(m.others) > 1 {
		return order
	}
	// The Sentinel has no other to choose, and would take three ticks of its timer to do the same. The fence stays up.
	return effect.InOrder(order, effect.Regardless(m.command(Server.Lead)), effect.Do(m.syncSoon))
}

// proclaim spares the Sentinels the wait for their leader's next look at this member.
func proclaim(m *member) effect.Task {
	return m.withPeers(m.bundle.Sentinels, func(answers shard) effect.Task {
		group := groupOf(m.bundle).Name
		choice, isChosen := effect.GroupViews(answers, group).ChoiceOf(m.Name)
		if !isChosen || !m.server.info.Primary {
			return effect.Nothing
		}
		answering := slices.DeleteFunc(slices.Clone(m.bundle.Sentinels), func(s protocol.Member) bool { return answers.Find(s.Name).Report == nil })
		return func(done func(error)) {
			m.out.Emit(effect.SendOrder{
				Peers: answering, Keys: m.bundle.Keys, Order: protocol.Order{Proclaim: &protocol.Proclaim{Group: group, Choice: choice}}, Timeout: restingTick,
				Then: func(errs []error) {
					m.syncWanted = m.syncWanted || slices.Contains(errs, nil) && m.replica.proclaimed != choice
					m.replica.proclaimed = choice
					done(nil)
				},
			})
		}
	})
}

// completeGrant asks the Sentinels when a replica has not granted the lease. It also asks after a gap in the lease, since
// they may know of a primary in between.
func (bySentinel) completeGrant(m *member, bundle *protocol.Bundle, g grant, apply func(func(*primary))) {
	accept := func(p *primary) {
		p.accept(g, m.copy.Term, bundle)
		p.needsOperator = false
	}
	hadGap := m.primary.lease.end(bundle).Before(g.from)
	if g.byReplicas && !hadGap {
		apply(accept)
		return
	}
	group, asked := groupOf(bundle), m.out.Now
	m.queryPeers(bundle.Sentinels, func(answers shard) {
		views := effect.GroupViews(answers, group.Name)
		g.registeredTerm = views.Writer().Term
		if age, heard := views.Vouch(m.Name, len(bundle.Sentinels), group.Quorum); heard && !g.byReplicas {
			g.from, g.bySentinels = asked.Add(-age), true
		}
		apply(accept)
	})
}
