package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
)

// This file says which losses and second writers docs/failures.md allows. Each has its name there.

// cause is who is to answer for the end of a process or a file.
type cause int

const (
	byFault cause = iota
	// byUser is a deletion with a grace period.
	byUser
	byProduct
	// byScaleIn is the product's deletion of a volume that the spec no longer asks for.
	byScaleIn
	// byWatchdog is the agent's kill of a server that is only busy.
	byWatchdog
)

const (
	theTail        = "the tail"
	lastCopyHit    = "a fault hits the last copy"
	nothingStays   = "no replica that is in sync stays"
	memoryOnly     = "a replica without storage goes on"
	noWitness      = "no witness knew"
	lossAccepted   = "the loss was accepted"
	personsWord    = "a pod runs on after a force-delete"
	thawsCutOff    = "a frozen server thaws while it is cut off"
	busIsLate      = "a cluster primary hears of its successor late"
	electionIsLate = "an election overtakes a member that has resumed"
	emptyTwice     = "a cluster's shard starts empty twice"
	holesOutrank   = "a copy with holes outranks an older snapshot"
	filesByTime    = "files of two kinds rank by their time"
	removedRunsOn  = "a removed member runs on"
	clocksDiffer   = "clocks that are far apart"
	takeoverMissed = "a voter misses a takeover"
)

// longestLag is how late a write may reach a replica or a disk, with no fault.
const longestLag = 1200 * ms

// noticeTime is how long a primary may take to find that its replica is behind, and to say so.
func (o *oracle) noticeTime() time.Duration { return 2*(o.w.Timeout+time.Second) + 2*time.Second }

func (h *host) troubledSince(t instant) bool { return h.troubles > 0 || h.troubledAt >= t }

func (s *server) troubledSince(t instant) bool {
	return s.troubledAt >= t || s.alive && s.stalled() || s.host().troubledSince(t)
}

// ranOnSince reports whether a pod that a person deleted by force has been running since a time.
func (o *oracle) ranOnSince(t instant) bool {
	return slices.ContainsFunc(o.runsOn, func(p *pod) bool { return p.agent != nil || p.endedAt >= t })
}

// promoted notes when a server becomes a primary by its own clock. Terms go by that where the last primary cannot be asked.
func (o *oracle) promoted(s *server) {
	last := o.lastPromotion[s.pod.set.shard]
	if last.by != nil && last.by != s && o.isOnlyBusy(last.by) {
		o.fail(busyKeepsRole, "%s is promoted after %s has been busy for %s", s.pod.name, last.by.pod.name, o.w.since(last.by.busy.since))
	}
	cannotAsk := last.by != nil && last.by.host().troubledSince(o.w.now) || s.host().troubledSince(o.w.now)
	o.clocksMisled = o.clocksMisled || cannotAsk && s.clock().Before(last.at)
	o.lastPromotion[s.pod.set.shard] = promotion{s, slices.MaxFunc([]time.Time{last.at, s.clock()}, time.Time.Compare), o.w.now, last.when}
}

// isOnlyBusy reports whether a primary is within its busy timeout, and no other fault could have cost it its role.
func (o *oracle) isOnlyBusy(s *server) bool {
	if !s.alive || !s.primary || s.busy == nil || o.w.since(s.busy.since) > busyTimeout-2*time.Second {
		return false
	}
	in := o.w.injector
	return in.lastingOthers == 0 && in.otherFaultAt < s.busy.since-2*o.noticeTime()
}

type promotion struct {
	by *server
	// at is the latest time that a promoted server's clock has shown, and when is the true time.
	at   time.Time
	when instant
	// before is the true time of the promotion before it.
	before instant
}

// witnesses returns the pods whose agents a primary tells who is behind.
func (o *oracle) witnesses(s *server) (pods []*pod) {
	shards := o.w.kube.spec().ShardCount()
	for _, n := range o.w.kube.nodes {
		for _, p := range n.pods {
			ahead := (p.set.shard - s.pod.set.shard + shards) % shards
			if p.agent != nil && p.exists() && (p.isSentinel() || ahead == 1 || ahead == 2) {
				pods = append(pods, p)
			}
		}
	}
	return pods
}

func (o *oracle) isPrompt(from, to *host) bool {
	return o.w.connects(from, to) && o.w.path(from, to).delay == 0
}

// hasWitness reports whether a primary reaches all who are to remember which replicas are behind.
func (o *oracle) hasWitness(s *server) bool {
	w := o.w
	if w.kube.spec().Arch == api.ArchReplica {
		return w.operator.host.troubles+w.kube.control.troubles == 0 && o.isPrompt(w.operator.host, s.host())
	}
	return !slices.ContainsFunc(o.witnesses(s), func(p *pod) bool { return !o.isPrompt(s.host(), p.node.host) })
}

// witnessRemains reports whether one who has known since a time can still tell a successor.
func (o *oracle) witnessRemains(successor *server, since instant) bool {
	if o.w.kube.spec().Arch == api.ArchReplica {
		return true // The operator has stored it.
	}
	return slices.ContainsFunc(o.witnesses(successor), func(p *pod) bool {
		return p.agent.startedAt < since && !p.node.troubledSince(o.w.now-o.noticeTime())
	})
}

func describe(lost []ack) string {
	first, last := lost[0], lost[len(lost)-1]
	return fmt.Sprintf("%d write(s) that %s acknowledged from %.3fs to %.3fs", len(lost), last.by.pod.name, first.at.Seconds(), last.at.Seconds())
}

// judgeLoss is for writes that a successor lacks, though some process or file still has them.
func (o *oracle) judgeLoss(successor *server, lost []ack) {
	what := successor.pod.name + " goes on without " + describe(lost)
	if limit := o.excuseLoss(successor, lost); limit != "" {
		o.allow(limit, what)
	} else {
		o.fail(noWriteLost, "%s", what)
	}
}

func (o *oracle) excuseLoss(successor *server, lost []ack) string {
	first, last := lost[0], lost[len(lost)-1]
	switch {
	case o.acceptedAt >= first.at || o.w.kube.resource.AcceptDataLoss != "":
		return lossAccepted
	case o.ranOnSince(first.at):
		return personsWord
	case o.clocksMisled:
		return clocksDiffer
	case o.lastRivals.are(successor, last.by) && last.at <= o.lastRivals.at+keys*clientTick:
		return o.lastRivals.limit
	case o.takeoverIsUnheard(successor):
		return takeoverMissed
	case last.by.thawedAt != 0 && last.by.thawedAt >= first.at-clientTick && last.by.host().troubledSince(last.by.thawedAt):
		return thawsCutOff
	case successor.thawedAt != 0 && o.w.since(successor.thawedAt) < time.Second && successor.host().troubledSince(successor.thawedAt):
		return thawsCutOff
	}
	if successor.replaced != "" && successor.replaced != last.by.pod.name && last.at-first.at <= o.noticeTime() {
		return electionIsLate
	}
	hasJustResumed := last.by.syncedAt == 0 && successor.promotedAt-last.by.openedAt < time.Second && first.at >= last.by.openedAt
	if successor.wasElected && hasJustResumed && last.at-first.at < time.Second {
		return electionIsLate
	}
	if o.isForgottenOwner(successor, last.by) {
		return emptyTwice
	}
	if successor.disk.hasSkipped && successor.savesOnSchedule && !last.by.alive && o.hasOnlySnapshots(lost[0]) {
		return holesOutrank
	}
	if o.aofWasSwitched && successor.syncedAt == 0 && successor.loadedAt > last.at {
		return filesByTime
	}
	if o.isOnlyInAFirstSnapshot(last) {
		return lastCopyHit
	}
	if o.betterCopyAnswered(successor, lost) || o.resumesBesideAVolume(successor, lost) {
		return ""
	}
	wasPlanned := last.by.alive || last.by.pod.deletion.wasSafe
	if wasPlanned && !last.by.troubledSince(first.at) && !successor.troubledSince(first.at) {
		return ""
	}

	// Only the writes since the successor's first gap count, and only while its primary could have told someone.
	witnessedFor, witnessedSince := time.Duration(0), first.at
	for i, a := range lost {
		if !a.witnessed || i > 0 && a.by != lost[i-1].by {
			witnessedSince = a.at
		}
		witnessedFor = max(witnessedFor, a.at-witnessedSince)
	}
	// A primary that is stalled acknowledges nothing, and notices nothing either.
	wasStalled := last.by.troubledAt >= first.at && time.Duration(len(lost))*clientTick <= o.noticeTime()
	switch {
	case last.at-first.at <= o.noticeTime() || wasStalled && first.by == last.by && last.by.stalls > 0:
		return theTail
	case !o.w.kube.spec().Persistent() && !o.hasBetterReplica(successor, lost):
		return memoryOnly
	case witnessedFor <= o.noticeTime() || !o.witnessRemains(successor, first.at):
		return noWitness
	}
	return ""
}

// lacksWholeTerm reports whether the lost writes are all that a primary took, and too many to have been on their way.
func lacksWholeTerm(lost []ack) bool {
	first, last := lost[0], lost[len(lost)-1]
	return first.at <= last.by.promotedAt+2*clientTick && last.at-first.at > longestLag
}

// betterCopyAnswered reports whether a member with the writes answered the successor's agent, when that last asked before it took
// the role. The tail on the volume of a crashed primary does not count, since a replica that was in sync outranks that.
func (o *oracle) betterCopyAnswered(successor *server, lost []ack) bool {
	first, last := lost[0], lost[len(lost)-1]
	wasVotedIn := successor.wasElected && (successor.clusterNode != nil || !lacksWholeTerm(lost))
	if wasVotedIn || o.lastPromotion[successor.pod.set.shard].before > last.at {
		return false
	}
	return slices.ContainsFunc(successor.consulted, func(a answer) bool {
		s := a.by
		isWhole := a.data[first.key].has(first.id) && a.data[last.key].has(last.id) && !s.disk.hasSkipped && a.data.includes(&successor.data)
		// An append-only file has no offset, so only a replica that has long been in sync is known to go further.
		isLiveReplica := s.pod.name != last.by.pod.name && s.gates.Open && s.syncedAt != 0 && s.syncedAt < first.at-longestLag
		return s.alive && !s.pod.terminating && isWhole && (isLiveReplica || lacksWholeTerm(lost) && !s.rewriting)
	})
}

// resumesBesideAVolume reports whether a server goes on from its files, while another member's have more than a crash can cost.
func (o *oracle) resumesBesideAVolume(successor *server, lost []ack) bool {
	first, last := lost[0], lost[len(lost)-1]
	if successor.syncedAt != 0 || successor.loadedAt < last.at || last.at-first.at <= 2*longestLag {
		return false
	}
	return slices.ContainsFunc(sorted(o.w.kube.pods), func(p *pod) bool {
		if p == successor.pod || p.set != successor.pod.set || p.claim == nil || p.claim.Terminating || p.disk.hasSkipped {
			return false
		}
		start := p.disk.startFile()
		inMemory := p.server != nil && p.server.alive && p.server.gates.Open && p.server.data[last.key].has(last.id)
		return inMemory || p.name == last.by.pod.name && start != nil && !start.damaged && start.data[last.key].has(last.id)
	})
}

// isOnlyInAFirstSnapshot reports whether a write is left only in the snapshot of a member that crashed before it had written its
// append-only file. Its server starts from that file, which is empty.
func (o *oracle) isOnlyInAFirstSnapshot(a ack) bool {
	inMemory := slices.ContainsFunc(o.w.servers, func(s *server) bool { return s.data[a.key].has(a.id) })
	return !inMemory && !slices.ContainsFunc(sorted(o.w.kube.claims), func(c *claim) bool {
		record := c.disk.parsedRecord()
		return c.disk.holds(a.key, a.id) && (record.Term != 0 || !record.AOF)
	})
}

// hasOnlySnapshots reports whether no append-only file has a write.
func (o *oracle) hasOnlySnapshots(a ack) bool {
	return !slices.ContainsFunc(sorted(o.w.kube.claims), func(c *claim) bool { return c.disk.aof != nil && c.disk.aof.data[a.key].has(a.id) })
}

// isForgottenOwner reports whether an empty server of a cluster without storage has restarted with slots in its nodes.conf,
// beside a primary that has also restarted with them.
func (o *oracle) isForgottenOwner(s, primary *server) bool {
	if s.clusterNode == nil || o.w.kube.spec().Persistent() || s.pod.set != primary.pod.set {
		return false
	}
	return s.pod.restarts > 0 && primary.pod.restarts > 0 && !s.gates.Open && s.data.count() == 0
}

// hasBetterReplica reports whether a replica that no fault has hit has the writes, where the successor could see it.
func (o *oracle) hasBetterReplica(successor *server, lost []ack) bool {
	last := lost[len(lost)-1]
	since := last.at - o.noticeTime()
	return !successor.troubledSince(since) && slices.ContainsFunc(o.w.servers, func(s *server) bool {
		return s != last.by && s.data[last.key].has(last.id) && s.skips == 0 && !s.troubledSince(since) && !s.pod.terminating
	})
}

// judgeDestruction is for writes whose last copy has just gone.
func (o *oracle) judgeDestruction(why cause, of *pod, lost []ack) {
	slices.SortFunc(lost, func(a, b ack) int { return a.id - b.id })
	what := "no copy is left of " + describe(lost)
	if limit := o.excuseDestruction(why, of, lost[0], lost[len(lost)-1]); limit != "" {
		o.allow(limit, what)
	} else {
		o.fail(onlyCopyKept, "%s", what)
	}
}

func (o *oracle) excuseDestruction(why cause, of *pod, first, last ack) string {
	switch {
	case why == byFault || why == byWatchdog && (last.at-first.at <= o.noticeTime() || o.othersWereHit(of, first.at)):
		return lastCopyHit
	case why == byWatchdog:
		return ""
	case last.wasMoved && !last.by.alive && last.by.troubledAt-last.at < time.Second:
		return theTail
	case last.wasMoved && !last.by.alive && last.by.savesOnSchedule && last.by.pod.crashedAt >= last.at:
		return lastCopyHit // Their new shard had taken no snapshot of them yet.
	case why == byScaleIn && o.wasHitLately(last.by.pod.set):
		return lastCopyHit // The member that was to stay had these writes until a fault took them.
	case o.acceptedAt >= first.at:
		return lossAccepted
	case o.ranOnSince(first.at):
		return personsWord
	case last.by.pod.terminating && last.by.pod.deletion.at < first.at-o.noticeTime() && last.by.host().troubledSince(first.at):
		return nothingStays // Its kubelet heard late of its deletion, and it was promoted meanwhile.
	case why == byUser && (of == nil || !of.deletion.wasSafe && of.claim == nil):
		return nothingStays // A person has deleted a claim, or the pod of a shard that was not whole.
	case of == nil || of.claim != nil || !of.terminating:
		return ""
	}
	if of.server != nil && !of.server.gates.Open && o.w.kube.spec().ShardSize() == 1 {
		return lastCopyHit // It was removed before its first sync had ended.
	}
	// A pod without a volume was deleted while the shard had other copies. A second fault may have taken those since.
	since := of.deletion.at - o.noticeTime()
	for _, p := range o.w.podByUID {
		if p == of || p.set != of.set || p.node == nil || p.endedAt != 0 && p.agent == nil && p.endedAt < since {
			continue
		}
		isHit := p.terminating && p.deletion.by != byProduct || p.server != nil && p.server.troubledSince(since) || p.endedAt >= since && p.restarts > 0 && !p.terminating
		if isHit || p.server != nil && (p.server.laggedAt >= since || p.server.lagging+p.server.skipping > 0) {
			return nothingStays
		}
	}
	needsOperator := o.w.kube.spec().Arch == api.ArchReplica && (o.w.operator.host.troubledSince(since) || o.w.kube.control.troubledSince(since))
	if needsOperator || of.server.troubledSince(since) {
		return nothingStays
	}
	return ""
}

// othersWereHit reports whether another member of a shard has crashed or been promoted since a time.
func (o *oracle) othersWereHit(of *pod, since instant) bool {
	if of == nil || o.lastPromotion[of.set.shard].by != of.server {
		return true
	}
	for _, p := range o.w.podByUID {
		if p != of && p.set == of.set && p.endedAt > max(since, of.server.troubledAt-busyTimeout) {
			return true
		}
	}
	return false
}

// wasHitLately reports whether a fault has just ended the server of a member that the spec keeps.
func (o *oracle) wasHitLately(set *statefulSet) bool {
	return slices.ContainsFunc(sorted(o.w.kube.pods), func(p *pod) bool {
		ordinal, _ := names.Ordinal(p.name)
		return p.set == set && ordinal < o.w.kube.spec().ShardSize() && p.crashedAt != 0 && p.crashedAt >= set.shrankAt-o.noticeTime()
	})
}

// isRemovedUnawares reports whether a cluster's member was elected after a scale-in that its kubelet has not heard of.
func (o *oracle) isRemovedUnawares(s *server) bool {
	p := s.pod
	return s.clusterNode != nil && p.terminating && p.deletion.at < s.promotedAt && p.node.troubledSince(o.w.now-o.noticeTime())
}

// awaitsBus reports whether a cluster has just elected a successor to a primary whose network had a fault. The voters
// that it hears may not know the result, and it goes on for a node timeout after the last of them.
func (o *oracle) awaitsBus(old, successor *server) bool {
	elected := o.lastPromotion[successor.pod.set.shard]
	isRecent := elected.by == successor && o.w.since(elected.when) <= o.w.Timeout+time.Second
	wasCutOff := old.host().troubledSince(elected.when-o.w.Timeout) && old.troubledAt < elected.when-o.w.Timeout
	thawsAtOnce := old.thawedAt >= elected.when && old.thawedAt < elected.when+clientTick
	// A busy one hears of it from the other shards, at its next heartbeat.
	wasBusy := old.stalls > 0 && old.troubledSince(elected.when-o.w.Timeout) && old.host().troubledSince(elected.when)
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
			o.unawareVoters = append(o.unawareVoters, unawareVoter{p.disk.nodes, s.self.epoch})
		}
	}
}

// unawareVoter is a cluster node that has missed the takeover of an epoch.
type unawareVoter struct {
	node  *clusterConf
	epoch int64
}

// takeoverIsUnheard reports whether such a voter has yet to hear of it, while the given server's network has a fault.
func (o *oracle) takeoverIsUnheard(s *server) bool {
	return s.host().troubledSince(o.w.now-o.noticeTime()) && slices.ContainsFunc(o.unawareVoters, func(v unawareVoter) bool {
		return !slices.ContainsFunc(v.node.peers, func(p *peer) bool { return p.epoch == v.epoch && len(p.slots) > 0 })
	})
}

// judgeMove is for slots that have just gone to another shard. Their keys must not have fewer copies for it.
func (o *oracle) judgeMove(target *server) {
	for _, p := range sorted(o.w.kube.pods) {
		fedAt, wasFed := o.fedAt[p.name]
		away := min(o.w.since(max(fedAt, target.promotedAt)), o.w.timeOn(o.w.kube.control).Sub(p.created))
		isAway := wasFed && away > o.noticeTime()+o.w.Transfer
		if p.set == target.pod.set && p != target.pod && !p.terminating && isAway {
			o.fail(movesKeepCopies, "slots go to %s, whose replica %s has had nothing for %s", target.pod.name, p.name, o.w.since(fedAt))
		}
	}
}

// judgeSetAside is for a damaged file that the agent gives up. A person could repair it, so that needs a later primary or their word.
func (o *oracle) judgeSetAside(p *pod, damaged *file) {
	if p == nil {
		return
	}
	latest := o.lastPromotion[p.set.shard].by
	isLatestCopy := latest != nil && latest.disk == p.disk && damaged.data.count() > 0 && p.disk.parsedRecord().Term != 0
	isLed := slices.ContainsFunc(o.w.servers, func(s *server) bool { return s.pod.set == p.set && s.primary })
	if isLatestCopy && !isLed && o.acceptedAt == never && !o.stopped {
		o.fail(onlyCopyKept, "%s sets aside the damaged file of the shard's latest primary", p.name)
	}
}

// judgeExit is for a server that shuts down. With no other fault about, the primary of a whole shard has handed over by then.
func (o *oracle) judgeExit(s *server) {
	p, in := s.pod, o.w.injector
	isCalm := len(in.lasting) == 0 && in.lastFaultAt == p.deletion.at && in.priorFaultAt < p.deletion.at-2*time.Second
	othersStay := !slices.ContainsFunc(slices.Collect(maps.Values(o.w.podByUID)), func(other *pod) bool {
		return other != p && other.terminating && (other.exists() || other.deletion.at >= p.deletion.at)
	})
	ready, _ := o.w.condition(api.ConditionAvailable)
	if s.primary && p.deletion.by == byUser && p.deletion.wasReady && isCalm && othersStay && ready {
		o.fail(handsOver, "%s exits as the primary", p.name)
	}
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
	o.lastRivals = rivals{a, b, limit, o.w.now}
}

// rivals are two writers that a limit allows. Each loses the other's writes.
type rivals struct {
	a, b  *server
	limit string
	at    instant
}

func (r rivals) are(a, b *server) bool { return r.a == a && r.b == b || r.a == b && r.b == a }

func (o *oracle) excuseRival(s, other *server) string {
	recently := o.w.now - o.noticeTime()
	switch {
	case o.ranOnSince(recently):
		return personsWord
	case o.clocksMisled:
		return clocksDiffer
	case s.thawedAt != 0 && s.thawedAt >= recently && s.host().troubledSince(recently):
		return thawsCutOff
	case o.isRemovedUnawares(s):
		return removedRunsOn
	case o.awaitsBus(s, other):
		return busIsLate
	case o.takeoverIsUnheard(s):
		return takeoverMissed
	}
	return ""
}
