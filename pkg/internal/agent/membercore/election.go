package membercore

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Nowhere is a closed address. A replica of it keeps its data and takes no writes.
var Nowhere = protocol.Endpoint{Host: "127.0.0.1", Port: 1}

// electionRequest is a member's request to its authority to be promoted.
type electionRequest struct {
	at  time.Time
	why protocol.Promotion
}

const (
	electionRequestInterval = 500 * time.Millisecond
	// electionRequestMemory is how long after a request a promotion is put down to it.
	electionRequestMemory = 6 * time.Second
	// promotionLifetime is less than the operator waits for the answer to its order.
	promotionLifetime = 2 * time.Second
)

// elector carries out the moves of package election.
type elector struct{ *member }

// promotion is a decision to make the member the primary.
type promotion struct {
	view election.View
	term int64
	why  protocol.Promotion
	// leaseFrom is when no other member could yet have been promoted, which is where the first lease starts. Zero grants none.
	leaseFrom time.Time
	// byOperator is true for the operator's choice in a shard that had no primary.
	byOperator bool
}

// syncRole brings the role in line with the server, and makes one move if the role is not settled.
func (e *elector) syncRole(done func(error)) {
	cluster := e.server.cluster
	e.founding = e.founding && (cluster == nil || !cluster.OK || len(cluster.Peers) == 0)
	if e.server.info.LinkUp && e.following() == "" && e.stream != e.server.info.Stream {
		e.copy.Live = false // Someone has pointed the server at one outside the shard, whose data it now holds.
	}
	if e.role == rolePrimary && !e.server.info.Primary {
		e.becomeReplica()
	}
	e.expirePause()
	effect.InOrder(e.endPause, e.moveUnlessSettled)(done)
}

func (e *elector) moveUnlessSettled(done func(error)) {
	if e.authority.settled(e.member) {
		e.replica.vacantSince = time.Time{}
		done(nil)
		return
	}
	queriedAt := e.out.Now
	e.withView(func(view election.View) effect.Task {
		if e.role == roleReplica && e.copy.Live {
			e.noteOthersGrant(&view)
		}
		return effect.InOrder(e.observeShard(view), e.move(view, queriedAt))
	})(done)
}

// withView returns a task that gathers what the election needs, and goes on with the task that this calls for.
func (e *elector) withView(choose func(election.View) effect.Task) effect.Task {
	return func(done func(error)) {
		// This member first: once it has been seen as promoted it grants no more leases, so the grant read here is its last.
		own := election.Member{Name: e.Name, Report: e.publish()}
		view := election.View{Self: e.Name, Authority: e.bundle.Authority, Persistent: e.bundle.Persistent}
		view.Unlisted = !e.listed() || e.doubtsBundle()
		e.addLeaseHolders(&view)
		members := len(e.others)
		witnesses, addAuthority := e.authority.consult(e.member)
		e.queryPeers(slices.Concat(e.others, witnesses), func(peers shard) {
			// A peer that has seen it stopping meanwhile no longer ranks its copy as live, and the two must not both come out best.
			if e.stopping() && !own.Report.Stopping {
				own.Report = new(*own.Report)
				own.Report.Stopping = true
			}
			view.Shard = append(withoutOtherAttempts(peers[:members:members], own.Report.Restore.Attempt), own)
			addAuthority(&view, peers[members:])
			choose(view)(done)
		})
	}
}

func (e *elector) move(view election.View, queriedAt time.Time) effect.Task {
	return effect.Decide(func() effect.Task {
		move := election.Next(view)
		p := promotion{view: view, term: e.termAfter(view.Shard), why: protocol.Promotion{Reason: move.Reason}, leaseFrom: queriedAt}
		switch move.Action {
		case election.Follow:
			return effect.InOrder(e.demote, e.follow(view.Shard.Find(move.Member), move.Reason))
		case election.Hold:
			e.out.Warn("making the server a replica", zap.String("why", move.Reason))
			return effect.InOrder(e.demote, e.command(with(Server.Follow, Nowhere)))
		case election.Confirm:
			if asked := e.replica.wantsElection; e.out.Within(electionRequestMemory, asked.at) {
				p.why = asked.why
			}
			return e.confirm(p)
		case election.Proclaim:
			return proclaim(e.member)
		case election.Ask:
			return e.requestElection(move)
		case election.Resume:
			if e.mayHaveUnseenRival(view) {
				// A silent replica may be promoted at this very moment. Until it has a lease, this member must not outrank it.
				p.term, p.leaseFrom = view.Shard.NextTerm(), time.Time{}
			}
			return effect.InOrder(e.authority.lead(e.member), e.confirm(p))
		default:
			return e.renewTerm(p)
		}
	})
}

// mayHaveUnseenRival reports whether the authority could back a member that does not answer.
func (e *elector) mayHaveUnseenRival(view election.View) bool {
	return e.authority.traits().electsUnseen && len(view.Shard.Unaccounted()) > 0
}

// termAfter returns a term for a new primary. Taking the clock into account makes it outrank, as a rule, terms on members
// that cannot be asked.
func (e *elector) termAfter(members shard) int64 {
	return max(members.NextTerm(), e.out.Now.UnixMilli())
}

func (e *elector) requestElection(move election.Move) effect.Task {
	if e.out.Within(electionRequestInterval, e.replica.wantsElection.at) {
		return effect.Nothing
	}
	e.replica.wantsElection = electionRequest{e.out.Now, protocol.Promotion{Reason: move.Reason}}
	e.out.Info("asking to be promoted", zap.String("why", move.Reason))
	return e.authority.requestElection(e.member, move.Member)
}

// renewTerm starts a new term for a primary whose lease has been granted again. The server takes a new replication ID with
// it, which is how its replicas come to learn the term. They resume where they were.
func (e *elector) renewTerm(p promotion) effect.Task {
	p.leaseFrom = e.primary.lease.regrantedAt
	if !e.leads() || e.primary.pause.active() || !e.isRegranted() || p.view.MayHaveSuccessor() {
		return effect.Nothing
	}
	p.why = protocol.Promotion{Renewed: true, Reason: "it was granted a lease again after it had been cut off"}
	return effect.InOrder(e.command(with(Server.Follow, Nowhere)), e.command(Server.Lead), e.confirm(p))
}

// demote fences the server, and then ends the member's term. Until the fence is up, the watchdog has to treat it as a primary.
func (e *elector) demote(done func(error)) {
	if e.role != rolePrimary {
		done(nil)
		return
	}
	e.primary.pause.taken = true
	e.primary.superseded = true
	effect.InOrder(e.applyGates, effect.Do(e.becomeReplica), e.applyGates, e.endPause)(done)
}

func (e *elector) follow(primary election.Member, reason string) effect.Task {
	return effect.Decide(func() effect.Task {
		// A replica that finds the port closed waits a whole second before it tries again.
		if !primary.Report.Open && !e.server.info.Primary {
			return effect.Nothing
		}
		repoint := e.authority.follow(e.member, primary)
		if repoint == nil {
			return effect.Nothing
		}
		e.out.Info("following", zap.String("primary", primary.Name), zap.String("why", reason))
		return effect.InOrder(repoint, e.poll)
	})
}

// confirm makes a promoted server the primary. The volume records the new term before any write is let in.
func (e *elector) confirm(p promotion) effect.Task {
	checkServer := effect.Decide(func() effect.Task {
		if !e.server.info.Primary {
			return effect.Fail(errors.New("the server is not a primary"))
		}
		return e.deposeFrozen(p.view.Shard)
	})
	beginTerm := effect.Do(func() {
		e.becomePrimary(max(p.term, p.view.Writer.Term+1), p.why, p.view.Writer.Missed)
		e.primary.awaitsFirstLease = p.byOperator
		e.primary.extendLease(p.leaseFrom, e.bundle)
		e.out.Info("taking the primary role", zap.Int64("term", e.copy.Term), zap.String("why", p.why.Reason))
		e.registerAt = time.Time{}
	})
	letWritesIn := effect.Do(func() {
		e.primary.recorded, e.renewAt = true, time.Time{}
		e.server.paused = true // A pause that someone gave the replica would hold the primary's writes.
	})
	announce := effect.Do(func() {
		e.publish()
		e.notifyPeers(func(error) {})
	})
	// A full disk shows in the report, and must not leave the shard without a primary.
	return effect.InOrder(e.poll, checkServer, beginTerm, effect.EachOf(e.syncRecord, letWritesIn, e.endPause, announce))
}

// deposeFrozen has the agent of a frozen predecessor kill it. Thawed, it would acknowledge the writes that waited in its
// sockets before any command could stop it. An agent that misses the order does the same once it sees its successor. The agent
// of a frozen replica refuses, unless that may have won an election.
func (e *elector) deposeFrozen(members shard) effect.Task {
	var orders []effect.Task
	for _, m := range members {
		peer, listed := protocol.Find(e.others, m.Name)
		if listed && m.Report != nil && m.Report.Copy.Term != 0 && m.MayServe() {
			orders = append(orders, e.order(peer, protocol.Order{Depose: m.Report.Copy.Term}, restingTick))
		}
	}
	return effect.Regardless(effect.EachOf(orders...))
}

// promote makes the member the primary of a shard that has none, on the operator's order.
func (e *elector) promote(order protocol.Promote, arrived time.Time) effect.Task {
	if e.leads() {
		return effect.Nothing
	}
	e.standAsCandidate()
	began := e.out.Now
	attempt := e.withView(func(view election.View) effect.Task {
		if err := mayPromote(view, order); err != nil {
			return effect.Fail(err)
		}
		if began.Sub(arrived) > promotionLifetime && slices.ContainsFunc(view.Shard, election.Member.MayServe) {
			return effect.Fail(protocol.Refuse("the order is so old that the operator may have gone back to the last primary"))
		}
		p := promotion{view: view, term: order.Term, why: protocol.Promotion{Reason: order.Reason}, leaseFrom: began, byOperator: true}
		if view.CutOff && e.mayHaveUnseenRival(view) {
			p.leaseFrom = time.Time{}
		}
		return effect.InOrder(e.foundShard(order.Slots), e.authority.lead(e.member), e.confirm(p))
	})
	return effect.EachOf(attempt, effect.Do(e.withdrawAsCandidate))
}

// mayPromote checks the operator's order again, against what the member sees now.
func mayPromote(view election.View, order protocol.Promote) error {
	self := view.Shard.Find(view.Self).Report
	best, anyCopy := view.Shard.Best()
	primary, hasPrimary := view.Shard.Primary()
	isSilent := func(name string) bool { return view.Shard.Find(name).Report == nil }
	stillLeads := func(m election.Member) bool { return m.Name != view.Self && m.Live() && m.Report.Primary }
	switch {
	case self.Stopping || self.Copy.Term != order.Holding:
		return protocol.Refuse("it has restarted since it was chosen")
	case hasPrimary:
		return protocol.Refuse("%s is the primary", primary.Name)
	case anyCopy && best.Name != view.Self:
		return protocol.Refuse("%s holds a better copy", best.Name)
	case slices.ContainsFunc(order.Rivals, isSilent):
		return protocol.Refuse("it cannot reach another replica, which may be elected")
	case view.Bound():
		return protocol.Refuse("%s may still hold a lease", cmp.Or(view.VouchedFor, view.PromisedTo))
	case view.Authority == protocol.BySentinel && slices.ContainsFunc(view.Shard, stillLeads):
		return protocol.Refuse("an earlier primary has yet to step down, and the Sentinels could grant it a lease")
	}
	return nil
}

func (m *member) standAsCandidate() {
	if m.role == roleReplica {
		m.role = roleCandidate
	}
}

func (m *member) withdrawAsCandidate() {
	if m.role == roleCandidate {
		m.role = roleReplica
	}
}
