package membercore

import (
	"cmp"
	"time"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Outside a cluster, a primary with replicas acknowledges writes only under a lease. It gets one when every replica agrees not
// to take its place for a failure timeout, or when its authority does. The lease counts from before the request and is
// shorter than that timeout, so it ends first. When the failure timeout changes, the operator keeps that so: leases shorten
// before grantors wait less, and lengthen after grantors wait more. A cluster's primary fences itself, and needs a lease only
// while it is too busy to.

func leaseTimeout(bundle *protocol.Bundle) time.Duration {
	return cmp.Or(bundle.LeaseTimeout, bundle.FailureTimeout)
}

func leaseLength(bundle *protocol.Bundle) time.Duration { return leaseTimeout(bundle) * 85 / 100 }

func heartbeatInterval(bundle *protocol.Bundle) time.Duration {
	return min(leaseTimeout(bundle)/6, 2*time.Second)
}

// lease is a primary's right to acknowledge writes. The zero value has ended.
type lease struct {
	from   time.Time
	length time.Duration
	// regrantedAt is when the primary was granted a lease that it may use only under a new term.
	regrantedAt time.Time
}

// end is never later than it was when the lease was granted, and is earlier under a bundle that shortens leases.
func (l lease) end(bundle *protocol.Bundle) time.Time {
	return l.from.Add(min(l.length, leaseLength(bundle)))
}

// isRegranted reports whether the primary holds a lease that it may use once it has taken a new term.
func (m *member) isRegranted() bool {
	return m.out.Within(leaseLength(m.bundle), m.primary.lease.regrantedAt)
}

// rival is a heartbeat that a primary has had from a later one.
type rival struct {
	term int64
	at   time.Time
}

// grant is what came of asking for a lease.
type grant struct {
	// from is when the asking began.
	from time.Time
	// byReplicas is true when every other member granted the lease, and bySentinels when the Sentinels did instead.
	byReplicas, bySentinels bool
	// rivalTerm is the highest of a member that refused, and registeredTerm the latest that the Sentinels know of.
	rivalTerm, registeredTerm int64
}

// accept extends the lease, unless another member may have been the primary meanwhile. Writes taken under the old term would
// then lose to that member's copy, so the primary takes a new term first.
func (p *primary) accept(g grant, term int64, bundle *protocol.Bundle) {
	overtaken := max(g.rivalTerm, g.registeredTerm) > term
	// A rival that has since lost its copy grants leases like any other replica.
	p.superseded = overtaken || p.superseded && !g.byReplicas

	granted := (g.byReplicas || g.bySentinels) && g.rivalTerm <= term
	hadGap := p.lease.end(bundle).Before(g.from)
	switch {
	case !granted || !p.pause.endedBefore(g.from):
	case overtaken || hadGap && g.bySentinels:
		p.lease.regrantedAt = g.from
	default:
		p.extendLease(g.from, bundle)
		p.lease.regrantedAt = time.Time{}
		p.pause.unresolved = p.pause.unresolved && !g.byReplicas
	}
}

// extendLease ignores a grant from before the primary last paused for a successor, which may have been promoted since.
func (p *primary) extendLease(from time.Time, bundle *protocol.Bundle) {
	if from.After(p.lease.from) && p.pause.endedBefore(from) {
		p.lease.from, p.lease.length, p.awaitsFirstLease = from, leaseLength(bundle), false
	}
}

// mayGoUnheard reports whether peers may take a primary that is alive for dead: it is busy, or they may speak TLS and it not.
func (m *member) mayGoUnheard() bool { return m.seemsDead() || m.bundle.Switching }

// renewer renews the lease while the member is the primary. Lease expiry does not depend on it: see syncGates.
type renewer struct {
	*member
	inFlight bool
}

func (r *renewer) advance() {
	// A frozen server gets no heartbeats sent for it, so that its replicas are free to replace it.
	alive := r.server.state == protocol.Running && !r.server.missedPoll && !r.stall.frozen()
	if r.inFlight || !r.leads() || !r.primary.recorded || !alive {
		return
	}
	if r.authority.traits().fencesItself && !r.mayGoUnheard() || !r.out.Due(r.renewAt) {
		return
	}
	r.inFlight, r.renewAt = true, r.out.Now.Add(heartbeatInterval(r.bundle))
	term, asked := r.copy.Term, r.out.Now
	r.out.Emit(SendHeartbeats{
		Peers: r.others, Keys: r.bundle.Keys, Timeout: leaseTimeout(r.bundle) / 4,
		Beat: protocol.Heartbeat{From: r.Name, Term: term, Busy: r.mayGoUnheard()},
		Then: r.onAcks(term, asked, r.authority),
	})
}

// onAcks counts the acks by the rules under which they were asked for, and lets the authority make up for missing ones.
func (r *renewer) onAcks(term int64, asked time.Time, by authority) func([]protocol.HeartbeatAck) {
	listed, bundle := r.listed(), r.bundle
	return func(acks []protocol.HeartbeatAck) {
		g := grant{from: asked, byReplicas: listed}
		if rival := r.primary.rival; r.out.Within(bundle.FailureTimeout, rival.at) {
			g.rivalTerm = rival.term
		}
		for _, ack := range acks {
			// A cluster's replica holds back only when it knows that the primary is busy.
			binds := ack.Granted && (ack.Excused || !by.traits().fencesItself)
			g.byReplicas, g.rivalTerm = g.byReplicas && binds, max(g.rivalTerm, ack.RivalTerm)
		}
		by.completeGrant(r.member, bundle, g, func(update func(*primary)) {
			r.inFlight = false
			if r.role != rolePrimary || r.copy.Term != term {
				return
			}
			neededOperator := r.primary.needsOperator
			update(&r.primary)
			// The operator answers each report that asks for a lease.
			r.reportIsStale = r.reportIsStale || neededOperator || r.primary.needsOperator
			if !r.primary.lease.regrantedAt.IsZero() {
				r.syncSoon()
			}
		})
	}
}

// ackHeartbeat is the replica's side. By granting, it agrees not to take over for one failure timeout.
func (m *member) ackHeartbeat(beat protocol.Heartbeat) protocol.HeartbeatAck {
	if m.role == rolePrimary && beat.Term > m.copy.Term {
		m.primary.rival = rival{beat.Term, m.out.Now}
	}
	// A cluster's server starts as a primary. Without a live copy it has won no election, and can win none.
	isPromoted := m.server.info.Primary && (m.copy.Live || !m.authority.traits().sharded)
	switch {
	case m.role == rolePrimary || m.copy.Term > beat.Term:
		return protocol.HeartbeatAck{RivalTerm: m.copy.Term}
	case m.role == roleCandidate || isPromoted:
		return protocol.HeartbeatAck{}
	}
	if m.replica.grantedTo != beat.From {
		m.syncSoon()
	}
	m.replica.grantedTo, m.replica.grantedAt = beat.From, m.out.Now
	if beat.Busy {
		m.replica.primaryBusyAt = m.out.Now
	}
	return protocol.HeartbeatAck{Granted: true, Excused: beat.Busy}
}

// noteOthersGrant has a promoted replica wait out, as if it were its own, a lease from Sentinels that have missed the promotion.
// A term that is new to it shows such a lease too.
func (m *member) noteOthersGrant(view *election.View) {
	r := &m.replica
	isNewTerm := view.Writer.Term > max(m.copy.Term, r.registeredTerm) && m.authority.traits().electsUnseen
	r.registeredTerm = max(r.registeredTerm, view.Writer.Term)
	if !isNewTerm && (!view.OthersMayGrant || !m.server.info.Primary) {
		return
	}
	// The witnesses may be out of date: an older agent registers nothing.
	if view.Writer.Term >= m.copy.Term && view.Writer.Primary != m.Name {
		r.vouchedFor = view.Writer.Primary
	}
	r.grantedAt, r.vouchedAt = m.out.Now, m.out.Now
	m.addLeaseHolders(view)
}

// addLeaseHolders names the primaries whose leases the member has yet to wait out.
func (m *member) addLeaseHolders(view *election.View) {
	r := &m.replica
	if m.out.Within(m.bundle.FailureTimeout, r.grantedAt) {
		view.PromisedTo = r.grantedTo
	}
	if m.out.Within(m.bundle.FailureTimeout, r.vouchedAt) {
		view.VouchedFor = r.vouchedFor
	}
}

// acceptOperatorGrant counts from the report that the operator answers, so a grant that comes late is worth nothing.
func (m *member) acceptOperatorGrant(g protocol.LeaseGrant) {
	from := m.startedAt.Add(g.Clock)
	if m.role == rolePrimary && m.copy.Term == g.Term && !from.After(m.out.Now) {
		m.primary.extendLease(from, m.bundle)
	}
}
