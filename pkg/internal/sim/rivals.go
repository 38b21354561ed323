package sim

import (
	"cmp"
	"slices"
	"time"
)

// This file judges promotions, and two servers that both acknowledge writes.

// promoted notes when a server becomes a primary by its own clock. Terms go by that where the last primary cannot be asked.
func (o *oracle) promoted(s *server) {
	last := o.lastPromotion[s.pod.set.shard]
	if last.by != nil && last.by != s && o.isOnlyBusy(last.by) {
		o.fail(busyKeepsRole, "%s is promoted after %s has been busy for %s", s.pod.name, last.by.pod.name, o.w.since(last.by.busy.since))
	}
	cannotAsk := last.by != nil && last.by.host().troubledSince(o.w.now-time.Second) || s.host().troubledSince(o.w.now-time.Second)
	o.clocksMisled = o.clocksMisled || cannotAsk && s.clock().Before(last.at)
	o.lastPromotion[s.pod.set.shard] = promotion{s, slices.MaxFunc([]time.Time{last.at, s.clock()}, time.Time.Compare), o.w.now, last.when}
}

// isOnlyBusy reports whether a primary is within its busy timeout, and no other fault could have cost it its role.
func (o *oracle) isOnlyBusy(s *server) bool {
	if !s.alive || !s.primary || s.busy == nil || s.stalledAsElected() || o.w.since(s.busy.since) > busyTimeout-2*time.Second {
		return false
	}
	in := o.w.injector
	return in.lastingOthers == 0 && in.otherFaultAt < s.busy.since-2*o.noticeTime()
}

// stalledAsElected reports whether a cluster's replica became busy before its agent could see that it had won.
func (s *server) stalledAsElected() bool {
	return s.clusterNode != nil && s.stalls > 0 && s.busyAt >= s.promotedAt && s.busyAt-s.promotedAt < time.Second/2
}

// wokeAt is when a server's last stall ended, or zero.
func (s *server) wokeAt() instant {
	if s.stalls > 0 {
		return max(s.thawedAt, s.troubledAt)
	}
	return s.thawedAt
}

type promotion struct {
	by *server
	// at is the latest time that a promoted server's clock has shown, and when is the true time.
	at   time.Time
	when instant
	// before is the true time of the promotion before it.
	before instant
}

// isRemovedUnawares reports whether a member leads after a scale-in or a replacement that its kubelet has not heard of.
func (o *oracle) isRemovedUnawares(s *server) bool {
	p := s.pod
	wasElectedSince := s.clusterNode != nil && p.terminating && p.deletion.at < s.promotedAt
	wasReplaced := !p.exists()
	return (wasElectedSince || wasReplaced) && p.node.troubledSince(o.w.now-o.noticeTime())
}

// awaitsBus reports whether a cluster has just elected a successor to a primary whose network had a fault. The voters
// that it hears may not know the result, and it goes on for a node timeout after the last of them.
func (o *oracle) awaitsBus(old, successor *server) bool {
	elected := o.lastPromotion[successor.pod.set.shard]
	isRecent := elected.by == successor && o.w.since(elected.when) <= o.w.Timeout+time.Second
	wasCutOff := old.host().troubledSince(elected.when-o.w.Timeout) && old.troubledAt < elected.when-o.w.Timeout
	thawsAtOnce := old.thawedAt >= elected.when && old.thawedAt < elected.when+time.Second/2
	// A busy one hears of it from the other shards, at its next heartbeat.
	wasBusy := old.stalls > 0 && old.troubledSince(elected.when-o.w.Timeout) && old.host().troubledSince(elected.when-time.Second)
	wakesSoon := wasBusy && elected.by == successor && o.w.since(elected.when) <= 2*time.Second
	return old.clusterNode != nil && (isRecent && (wasCutOff || thawsAtOnce) || wakesSoon)
}

// tookOver notes the voters that miss a takeover without a vote: they are down, or behind a cut that the operator could not know of.
func (o *oracle) tookOver(s *server) {
	w := o.w
	for _, p := range sorted(w.kube.pods) {
		if p.set == s.pod.set || p.node == nil || p.disk.nodes == nil || !p.disk.nodes.self.votes() {
			continue
		}
		isDown, host := p.server == nil || !p.server.responsive(), p.node.host
		isFresh := w.since(max(host.troubledAt, s.host().troubledAt)) < w.Timeout/2+2*time.Second
		if isDown || !w.connects(s.host(), host) && (isFresh || !o.isPrompt(w.operator.host, host)) {
			o.unawareVoters = append(o.unawareVoters, unawareVoter{p.disk.nodes, s.self.id, s.self.epoch})
		}
	}
}

// unawareVoter is a cluster node that has missed the takeover of an epoch by the node with an ID.
type unawareVoter struct {
	node  *clusterConf
	id    string
	epoch int64
}

// takeoverIsUnheard reports whether such a voter has yet to hear of it, while the given server's network has a fault.
func (o *oracle) takeoverIsUnheard(s *server) bool {
	return s.host().troubledSince(o.w.now-o.noticeTime()) && slices.ContainsFunc(o.unawareVoters, func(v unawareVoter) bool {
		return !slices.ContainsFunc(v.node.peers, func(p *peer) bool { return p.id == v.id && p.epoch >= v.epoch })
	})
}

// isBackedByLaterVoter reports whether a replica on an old primary's side of a cut has been voted in since the successor won.
func (o *oracle) isBackedByLaterVoter(old, successor *server) bool {
	return old.clusterNode != nil && slices.ContainsFunc(o.w.servers, func(voter *server) bool {
		isLater := voter.primary && voter.wasElected && voter.pod.set != old.pod.set && voter.promotedAt > successor.promotedAt
		return isLater && o.w.connects(voter.host(), old.host()) && !o.w.connects(voter.host(), successor.host())
	})
}

// judgeRivals is for two servers that would both acknowledge a write to one key.
func (o *oracle) judgeRivals(a, b *server) {
	what := a.pod.name + " and " + b.pod.name + " both acknowledge writes"
	limit := cmp.Or(o.excuseRival(a, b), o.excuseRival(b, a))
	if limit == "" {
		o.fail(oneWriter, "%s", what)
		return
	}
	o.allow(limit, what)
	o.lastRivals[a.pod.set.shard] = rivals{a, b, limit, o.w.now}
}

// rivals are two writers that a limit allows. Each loses the other's writes.
type rivals struct {
	a, b  *server
	limit string
	at    instant
}

// explain reports whether a write is lost to the other rival, which has not synced since.
func (r rivals) explain(lost ack, successor *server) bool {
	arePair := r.a == successor && r.b == lost.by || r.b == successor && r.a == lost.by
	return arePair && (lost.at <= r.at+keys*clientTick || successor.syncedAt < r.at)
}

func (o *oracle) excuseRival(s, other *server) string {
	recently := o.w.now - o.noticeTime()
	switch {
	case o.ranOnSince(recently):
		return personsWord
	case o.clocksMisled:
		return clocksDiffer
	case s.thawedAt != 0 && s.thawedAt >= recently && s.host().troubledSince(recently):
		return thawsCutOff
	case s.stalledAsElected():
		return stallsAtVote
	case o.isRemovedUnawares(s):
		return removedRunsOn
	case o.awaitsBus(s, other):
		return busIsLate
	case o.takeoverIsUnheard(s), o.isBackedByLaterVoter(s, other):
		return takeoverMissed
	}
	return ""
}
