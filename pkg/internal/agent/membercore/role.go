package membercore

import (
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// role is the member's place in its shard, as its agent has confirmed it. What the server believes is only an input: a server
// that someone has promoted takes no write until its role is rolePrimary.
type role int

const (
	// roleReplica follows the primary, or waits for one. Every agent starts so.
	roleReplica role = iota
	// roleCandidate is a replica that is taking over on the operator's order. It grants no more leases.
	roleCandidate
	rolePrimary
)

// primary is the state of one term as the primary. It is zero in the other roles.
type primary struct {
	since time.Time
	why   protocol.Promotion
	lease lease
	// recorded is true once the volume names the term, or has failed to. No write is let in before.
	recorded bool
	// superseded is true when a peer or a witness knows of a later term.
	superseded bool
	// rival is the last heartbeat of a later primary. That one may be out of this one's reach, though not the other way round.
	rival rival
	// awaitsFirstLease is true from a promotion by the operator until the first lease.
	awaitsFirstLease bool
	// needsOperator is true while only the operator can extend the lease.
	needsOperator bool
	pause         pause
}

// replica is the state of a member that is not the primary. Each promotion resets it.
type replica struct {
	// mayServe is true once the member has synced, which makes its copy fit for clients.
	mayServe bool
	// grantedTo is the primary whose lease this member last extended, at grantedAt.
	grantedTo string
	grantedAt time.Time
	// vouchedFor is the primary that the Sentinels may have granted a lease, at vouchedAt. It need not be the same one.
	vouchedFor string
	vouchedAt  time.Time
	// primaryBusyAt is when the primary's agent last said that its server is alive, whatever the cluster believes.
	primaryBusyAt time.Time
	// leftBehind is true while another member's volume may have writes that this copy lacks.
	leftBehind bool
	// linkedAt is when a poll last found the link to a primary up, and isolatedAt when the replica was last cut off or stalled.
	linkedAt, isolatedAt time.Time
	// stoodAt is when a cluster's replica was last told to fail over.
	stoodAt time.Time
	// syncedWhileFailing is when a cluster's replica synced from a primary that the cluster has called failed ever since.
	syncedWhileFailing time.Time
	// vacantSince is when the member began to hold the best copy of a shard with no primary, or was promoted in one.
	vacantSince time.Time
	// sawNoCopy is true when no member held a copy at the last query.
	sawNoCopy bool
	// followedTerm is that of the primary which the server was last pointed at.
	followedTerm int64
	// registeredTerm is the latest that the witnesses have told of.
	registeredTerm int64
	// wantsElection is the member's latest request to be promoted.
	wantsElection electionRequest
	// proclaimed is the last failover that it has told the Sentinels of.
	proclaimed protocol.Choice
	// preferred is true while it asks Sentinel to choose it over the other replicas.
	preferred bool
	takeovers attempts
	upstream  upstream
	demotion  demotion
	stranded  strandedClients
}

// becomePrimary begins a term. Missed names the members that the witnesses know to be behind.
func (m *member) becomePrimary(term int64, why protocol.Promotion, missed []string) {
	why.Base = protocol.BaseCopy{Term: m.copy.Term, Skipped: m.copy.Skipped, Written: m.copy.Written, Periodic: m.copy.Periodic}
	if m.copy.Live || m.copy.SavedOffset > 0 {
		why.BaseOffset = m.server.info.Offset
	}
	m.role, m.primary, m.replica = rolePrimary, primary{since: m.out.Now, why: why}, replica{}
	m.copy = protocol.Copy{
		Term: max(term, m.copy.Term+1), Live: true, WasPrimary: true, Unsaved: m.copy.Unsaved,
		Missed: slices.Concat(m.copy.Missed, missed), // Who lacks an earlier primary's writes lacks them still.
	}
	m.stream, m.writes = m.server.info.Stream, writes{}
}

// becomeReplica ends the member's term. A cluster's clients stay, to be redirected. Others are turned away.
func (m *member) becomeReplica() {
	m.out.Info("giving up the primary role")
	m.role, m.primary, m.stream = roleReplica, primary{}, ""
	m.replica.leftBehind = m.bundle.Persistent // Its successor takes writes that it will lack until it has synced.
	m.replica.grantedAt, m.server.ledUntil = m.out.Now, m.out.Now
	m.replica.mayServe = m.authority.traits().redirectsClients
	if !m.replica.mayServe {
		m.replica.demotion = demotion{at: m.out.Now}
	} else {
		m.replica.stranded = strandedClients{since: m.out.Now, refusals: m.server.info.Refusals, refusedWrites: m.server.info.RefusedWrites}
	}
}

const (
	// routeDelay is how long the nodes take to route by a new role label. kube-proxy updates at most once a second.
	routeDelay = 1500 * time.Millisecond
	// unacknowledgedLimit opens a demoted primary's port when there is no operator.
	unacknowledgedLimit = 5 * time.Second
)

// demotion keeps the port of a former primary closed while the client Service may still route to it. Clients would otherwise
// reconnect, and be left on a replica. It lasts until the operator has moved the role label and acknowledged the demotion.
type demotion struct{ at, acknowledgedAt time.Time }

func (d *demotion) acknowledge(now time.Time) {
	if d.unacknowledged() {
		d.acknowledgedAt = now
	}
}

func (d demotion) unacknowledged() bool { return !d.at.IsZero() && d.acknowledgedAt.IsZero() }

func (d demotion) over(out *effect.Outbox) bool {
	return !d.acknowledgedAt.IsZero() && out.Due(d.acknowledgedAt.Add(routeDelay))
}
