package membercore

import (
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

type shard = election.Shard

// member is the state that the parts of the core share. Its slices and maps are replaced, never changed, since reports
// that have been handed out refer to them.
type member struct {
	Identity
	out       effect.Outbox
	startedAt time.Time

	// The bundle, and what follows from it. self is zero while the bundle does not list this pod.
	bundle    *protocol.Bundle
	authority authority
	self      protocol.Member
	others    []protocol.Member

	// role says which of primary and replica holds the member's state.
	role    role
	primary primary
	replica replica
	revoked revocation

	server     server
	polls      effect.Poller
	stall      stall
	hold       hold
	gates      gates
	forwarding forwarding
	configured Configured

	// copy is the data that the server holds, and stream the replication ID that copy.Term was learnt or begun for.
	copy       protocol.Copy
	stream     string
	writes     writes
	volume     volumeState
	restore    protocol.RestoreReport
	compaction compaction
	export     export
	// founding is true from the start of a new cluster until it first is whole.
	founding bool
	// stoppingSince is when SIGTERM came, or zero.
	stoppingSince time.Time

	// witnessed is what other shards' primaries have registered here.
	witnessed []protocol.GroupView
	notices   []protocol.Notice

	schedule
}

// schedule is when the parts of the core next have work. A zero time means at once.
type schedule struct {
	// syncedAt is when the last sync began.
	syncedAt, nextSyncAt time.Time
	syncWanted           bool
	changedAt            time.Time
	renewAt, registerAt  time.Time
	reportIsStale        bool
}

func newMember(identity Identity, bundle *protocol.Bundle, found volume.State, now time.Time) *member {
	m := &member{Identity: identity, startedAt: now, copy: found.Copy, volume: volumeState{State: found}}
	m.setBundle(bundle)
	m.server.state, m.restore.Attempt, m.reportIsStale = protocol.Starting, found.Record.Restore, true
	m.replica.grantedAt = now // The agent before this one may just have granted a lease.
	if (found.WasPrimary || identity.Demoted) && !m.authority.traits().redirectsClients {
		m.replica.demotion.at = now
	}
	return m
}

func (m *member) setBundle(bundle *protocol.Bundle) {
	m.bundle, m.authority, m.others = bundle, authorityOf(bundle), nil
	self, listed := bundle.Member(m.Name)
	m.self = self
	if listed {
		m.others = slices.DeleteFunc(bundle.Shard(self.Shard), func(other protocol.Member) bool { return other.Name == m.Name })
	}
}

func (m *member) syncSoon() { m.syncWanted = true }

func (m *member) stopping() bool { return !m.stoppingSince.IsZero() }

func (m *member) listed() bool { return m.self.Name != "" }

// lone reports whether the shard has no other member, and so no one to promote.
func (m *member) lone() bool { return m.listed() && len(m.others) == 0 }

// pushWait is how long the operator takes to give a new pod the current bundle, with room to spare.
const pushWait = 10 * time.Second

// doubtsBundle reports whether a member that has just started is alone by its bundle, though not by its volume. The kubelet may
// have mounted a bundle from before the shard grew.
func (m *member) doubtsBundle() bool {
	record := m.volume.Record
	wasReplica := record.Term > 1 && !m.volume.WasPrimary // Files from elsewhere have the first term.
	hadOthers := wasReplica || len(record.InSync)+len(record.Missed) > 0
	return m.lone() && !m.copy.Live && hadOthers && m.out.Within(pushWait, m.startedAt)
}

// leads reports whether the member is the confirmed primary, and its server still is one too.
func (m *member) leads() bool { return m.role == rolePrimary && m.server.info.Primary }

// linked reports whether the server replicates the stream that its copy's term belongs to.
func (m *member) linked() bool {
	return m.server.info.LinkUp && m.copy.Live && m.stream == m.server.info.Stream
}

// following returns the member of this shard that the server replicates from, or "".
func (m *member) following() string {
	switch upstream := m.server.info.Upstream; {
	case m.server.info.Primary:
		return ""
	case m.listed() && upstream == m.self.Endpoint:
		return m.Name
	default:
		return protocol.NameAt(m.others, upstream)
	}
}

// barred reports whether the member must not be promoted while another's volume may return.
func (m *member) barred() bool {
	return m.replica.leftBehind || m.bundle.Persistent && m.copy.Skipped
}

// awaitsFirstPrimary reports whether no member has a copy yet. Whichever is promoted notifies the others.
func (m *member) awaitsFirstPrimary() bool {
	return m.server.state == protocol.Running && m.copy.Term == 0 && m.replica.sawNoCopy
}

// donorAmong returns the shard's primary, if its copy is at least as new as the volume's.
func (m *member) donorAmong(peers shard) (election.Member, bool) {
	primary, found := peers.Primary()
	return primary, found && primary.Report.Copy.Term >= m.volume.Record.Term
}

// keptNotices is how many an operator that was away can still be told of.
const keptNotices = 8

func (m *member) notify(notice protocol.Notice) {
	notice.At = m.out.Now.UnixNano()
	m.notices = slices.Concat(m.notices[max(0, len(m.notices)+1-keptNotices):], []protocol.Notice{notice})
	m.reportIsStale = true
}

// queryPeers calls then with the reports of other agents.
func (m *member) queryPeers(peers []protocol.Member, then func(shard)) {
	if len(peers) == 0 {
		then(nil)
		return
	}
	m.out.Emit(effect.QueryPeers{Peers: peers, Keys: m.bundle.Keys, Then: then})
}

// withPeers returns a task that queries other agents, and goes on with the task that their reports call for.
func (m *member) withPeers(peers []protocol.Member, choose func(shard) effect.Task) effect.Task {
	return func(done func(error)) {
		m.queryPeers(peers, func(reports shard) { choose(reports)(done) })
	}
}

// order returns a task that gives one peer an order.
func (m *member) order(peer protocol.Member, order protocol.Order, timeout time.Duration) effect.Task {
	return func(done func(error)) {
		m.out.Emit(effect.SendOrder{
			Peers: []protocol.Member{peer}, Keys: m.bundle.Keys, Order: order, Timeout: timeout,
			Then: func(errs []error) { done(errs[0]) },
		})
	}
}

// notifyPeers ends when the other members have been told, or could not be. They would notice the change anyway.
func (m *member) notifyPeers(done func(error)) {
	m.out.Emit(NotifyPeers{Peers: m.others, Keys: m.bundle.Keys, Timeout: restingTick, Then: func([]error) { done(nil) }})
}
