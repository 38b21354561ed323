package sim

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/membercore"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	sentinelPing = 500 * time.Millisecond
	sentinelInfo = time.Second
	helloPeriod  = 2 * time.Second
)

// sentinel models one run of a Sentinel that watches one group. An exchange with a server or a peer takes no time.
type sentinel struct {
	w          *world
	pod        *pod
	alive, tls bool
	group      protocol.Group
	// memory is in its configuration file, which it writes before it acts.
	memory       *valkey.GroupMemory
	currentEpoch *int64
	peers        []protocol.Member
	downAfter    time.Duration
	servers      []*watched
	helloAt      instant

	// mayStartAt is when it may next start a failover. Giving a vote puts that off.
	mayStartAt instant
	failover   *failover
}

// watched is what a Sentinel knows of a server.
type watched struct {
	member                   string
	pingedAt, pongAt, infoAt instant
	// unansweredSince is when the first ping that has had no answer was sent, or zero.
	unansweredSince instant
	connected       bool

	primary  bool
	upstream protocol.Endpoint
	offset   int64
	priority string
	linkedAt instant
	// changedAt is when it was first seen with that role and upstream.
	changedAt instant
}

type failover struct {
	epoch     int64
	startedAt instant
	from      *watched
	chosen    *watched
	promoted  bool
}

func startSentinel(w *world, p *pod, bundle *protocol.Bundle, memory valkey.SentinelMemory) *sentinel {
	s := &sentinel{w: w, pod: p, alive: true, tls: bundle.TLS != nil}
	p.sentinelMemory = func() valkey.SentinelMemory {
		if s.memory != nil {
			memory.Groups[s.group.Name] = *s.memory
		}
		return memory
	}
	s.currentEpoch = &memory.CurrentEpoch
	if len(bundle.Groups) == 0 {
		return s
	}
	s.group = bundle.Groups[0]
	remembered, watches := memory.Groups[s.group.Name]
	if !watches {
		return s
	}
	s.memory, s.downAfter = &remembered, s.group.FailureTimeout
	s.peers = slices.DeleteFunc(slices.Clone(bundle.Sentinels), func(m protocol.Member) bool { return m.Name == p.name })
	for _, member := range s.group.Members {
		s.watch(member.Name)
	}
	s.watch(remembered.Primary.Host).primary = true
	s.tick()
	w.every(serverTick+w.between(0, serverTick/5), s.tick)
	return s
}

func (s *sentinel) watch(member string) *watched {
	for _, known := range s.servers {
		if known.member == member {
			return known
		}
	}
	added := &watched{member: member, pingedAt: never, pongAt: s.w.now, infoAt: never, changedAt: s.w.now}
	s.servers = append(s.servers, added)
	return added
}

// primary returns the server that the Sentinel monitors as the primary. That changes only at the end of a failover.
func (s *sentinel) primary() *watched {
	if s.failover != nil {
		return s.failover.from
	}
	return s.watch(s.memory.Primary.Host)
}

func (s *sentinel) failoverTimeout() time.Duration { return max(s.group.FailureTimeout, 3*time.Second) }

// dial returns a server that answers. A pause holds up the Sentinel's hello, and with it the whole connection.
func (s *sentinel) dial(member string) *server {
	srv := s.w.serverAt(member, s.pod.node.host)
	if srv == nil || srv.tls != s.tls || !srv.gates.Open || srv.paused() && s.w.since(srv.pausedAt) > helloPeriod/2 {
		return nil
	}
	return srv
}

func (s *sentinel) eachPeer(visit func(*sentinel)) {
	for _, member := range s.peers {
		if p := s.w.kube.pods[member.Name]; p != nil && p.sentinel != nil && p.sentinel.memory != nil && p.sentinel.tls == s.tls && s.w.connects(s.pod.node.host, p.node.host) {
			visit(p.sentinel)
		}
	}
}

func (s *sentinel) tick() bool {
	if !s.alive {
		return false
	}
	for _, known := range s.servers {
		if s.w.since(known.pingedAt) >= sentinelPing || !known.connected {
			s.ping(known)
		}
	}
	if s.w.now >= s.helloAt {
		s.hello()
	}
	switch {
	case s.failover != nil:
		s.continueFailover()
	case s.isDown(s.primary()):
		s.runForLeader()
	default:
		s.correctReplicas()
	}
	return true
}

func (s *sentinel) ping(known *watched) {
	now, srv := s.w.now, s.dial(known.member)
	wasConnected := known.connected
	known.pingedAt, known.connected = now, srv != nil
	if srv == nil {
		known.unansweredSince = cmp.Or(known.unansweredSince, now)
		return
	}
	known.pongAt, known.unansweredSince = now, 0
	if !wasConnected || s.w.since(known.infoAt) >= sentinelInfo {
		s.readInfo(known, srv)
	}
}

func (s *sentinel) readInfo(known *watched, srv *server) {
	if known.primary != srv.primary || known.upstream != srv.upstream {
		known.changedAt = s.w.now
	}
	known.infoAt, known.primary, known.upstream = s.w.now, srv.primary, srv.upstream
	if !srv.primary {
		known.offset, known.priority, known.linkedAt = srv.head.offset, srv.gates.Priority, srv.linkedAt
	}
	if srv.linkUp() {
		known.linkedAt = s.w.now
	}
}

func (s *sentinel) isDown(known *watched) bool {
	isSilent := known.unansweredSince != 0 && s.w.since(known.unansweredSince) > s.downAfter
	hasStepped := known == s.primary() && !known.primary && s.w.since(known.changedAt) > s.downAfter+2*sentinelInfo
	return isSilent || hasStepped
}

// hello spreads the Sentinel's choice of primary. The one of the highest epoch wins.
func (s *sentinel) hello() {
	s.helloAt = s.w.now + helloPeriod
	if srv := s.dial(s.memory.Primary.Host); srv != nil && srv.primary && !srv.paused() {
		srv.propagate(command{})
	}
	s.eachPeer(func(peer *sentinel) {
		*peer.currentEpoch = max(*peer.currentEpoch, *s.currentEpoch)
		peer.hear(s.memory.Primary, s.memory.ConfigEpoch)
	})
}

func (s *sentinel) hear(primary protocol.Endpoint, epoch int64) {
	*s.currentEpoch = max(*s.currentEpoch, epoch)
	if epoch <= s.memory.ConfigEpoch {
		return
	}
	s.memory.ConfigEpoch = epoch
	if s.primary().member != primary.Host {
		s.switchTo(primary)
	}
}

// switchTo starts every timer anew.
func (s *sentinel) switchTo(primary protocol.Endpoint) {
	s.memory.Primary, s.failover, s.mayStartAt = primary, nil, 0
	for _, known := range s.servers {
		*known = watched{member: known.member, pingedAt: never, pongAt: s.w.now, infoAt: never, changedAt: s.w.now}
	}
	s.primary().primary = true
}

func (s *sentinel) runForLeader() {
	if s.w.now < s.mayStartAt {
		return
	}
	agreeing := 1
	s.eachPeer(func(peer *sentinel) {
		if peer.primary().member == s.primary().member && peer.isDown(peer.primary()) {
			agreeing++
		}
	})
	if agreeing < s.group.Quorum {
		return
	}
	*s.currentEpoch++
	epoch, votes := *s.currentEpoch, 0
	vote := func(voter *sentinel) {
		if voter.primary().member == s.primary().member && voter.memory.LeaderEpoch < epoch && *voter.currentEpoch <= epoch {
			*voter.currentEpoch, voter.memory.LeaderEpoch = epoch, epoch
			voter.mayStartAt = s.w.now + 2*s.failoverTimeout() + s.w.between(0, time.Second)
			votes++
		}
	}
	vote(s)
	s.eachPeer(vote)
	if 2*votes > len(s.peers)+1 && votes >= s.group.Quorum {
		s.failover = &failover{epoch: epoch, startedAt: s.w.now, from: s.primary()}
	}
}

func (s *sentinel) forceFailover() error {
	switch {
	case s.memory == nil:
		return errors.New("no such group")
	case s.failover != nil:
		return valkey.ErrInProgress
	case s.choose() == nil:
		return errors.New("NOGOODSLAVE")
	}
	*s.currentEpoch++
	s.mayStartAt = s.w.now + 2*s.failoverTimeout()
	s.failover = &failover{epoch: *s.currentEpoch, startedAt: s.w.now, from: s.primary()}
	return nil
}

// choose picks by priority, then by offset, among the replicas whose link has not been down for long.
func (s *sentinel) choose() (best *watched) {
	primary, longestDown := s.primary(), 10*s.downAfter
	if primary.unansweredSince != 0 {
		longestDown += s.w.since(primary.unansweredSince)
	}
	for _, known := range s.servers {
		isFit := known != primary && known.connected && known.priority != membercore.NeverPromote && known.infoAt != never
		if !isFit || known.linkedAt != never && known.infoAt-known.linkedAt > longestDown {
			continue
		}
		if best == nil || cmp.Or(cmp.Compare(len(known.priority), len(best.priority)), cmp.Compare(best.offset, known.offset)) < 0 {
			best = known // Of the priorities in use, the shorter number is the lower.
		}
	}
	return best
}

func (s *sentinel) continueFailover() {
	f := s.failover
	timedOut := s.w.since(f.startedAt) > s.failoverTimeout()
	switch {
	case f.promoted:
		s.repointReplicas(timedOut)
	case timedOut:
		s.failover = nil
	case f.chosen == nil:
		f.chosen = s.choose()
		if f.chosen == nil {
			s.failover = nil
		} else if srv := s.dial(f.chosen.member); srv != nil && !srv.loading {
			s.w.trace(s.pod.name, "Sentinel promotes ", f.chosen.member)
			srv.replaced = s.memory.Primary.Host
			srv.lead()
			srv.wasElected = true
		}
	default:
		if srv := s.dial(f.chosen.member); srv != nil && srv.primary {
			f.promoted, f.startedAt = true, s.w.now
			s.memory.Primary, s.memory.ConfigEpoch = endpointOf(f.chosen.member), f.epoch
			s.hello()
		}
	}
}

func (s *sentinel) repointReplicas(timedOut bool) {
	f, done := s.failover, true
	for _, known := range s.servers {
		if srv := s.dial(known.member); srv != nil && known != f.from && known != f.chosen {
			done = done && srv.upstream == s.memory.Primary && srv.linkUp()
			if !srv.loading {
				srv.follow(s.memory.Primary)
			}
		}
	}
	if done || timedOut {
		s.switchTo(s.memory.Primary)
	}
}

// correctReplicas repoints servers that have long been a primary, or followed another, while the primary is well.
func (s *sentinel) correctReplicas() {
	primary := s.primary()
	if !primary.connected || !primary.primary {
		return
	}
	for _, known := range s.servers {
		patience := s.failoverTimeout()
		if known.primary {
			patience = 4 * helloPeriod
		}
		isAstray := known.primary || known.upstream != s.memory.Primary
		if known == primary || !known.connected || !isAstray || known.infoAt-known.changedAt <= patience {
			continue
		}
		if srv := s.dial(known.member); srv != nil && !srv.loading {
			s.w.trace(s.pod.name, "Sentinel repoints ", known.member, " to ", primary.member)
			srv.follow(s.memory.Primary)
			s.readInfo(known, srv)
		}
	}
}
