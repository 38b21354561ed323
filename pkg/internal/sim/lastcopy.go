package sim

import (
	"maps"
	"slices"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
)

// This file judges what takes copies away: the end of the last one, and steps that leave fewer than there should be.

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
	case why == byScaleIn && o.wasHitLately(last.by.pod.set, last.at):
		return lastCopyHit // The member that was to stay had these writes until a fault took them.
	case why == byScaleIn && last.by.clusterNode != nil && last.by.wasElected && o.isUnwanted(last.by.pod) && last.at-last.by.promotedAt < o.noticeTime():
		return removedRunsOn
	case why == byProduct && of == nil && last.by.pod.crashedAt > max(last.at, o.w.kube.volumeReplacedAt-o.noticeTime()):
		return lastCopyHit // The primary had these writes when a volume was given up for a new one.

	case of != nil && of.disk.wasScaledIn && last.by.disk != o.diskOf(last.by.pod.name):
		return lastCopyHit // The volume that was to stay has gone since.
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

func (o *oracle) diskOf(member string) *disk {
	if c := o.w.kube.claims[names.Claim(member)]; c != nil {
		return c.disk
	}
	return nil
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
func (o *oracle) wasHitLately(set *statefulSet, wroteAt instant) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(o.w.podByUID)), func(p *pod) bool {
		return p.set == set && !o.isUnwanted(p) && p.crashedAt != 0 && p.crashedAt >= min(set.shrankAt, wroteAt)-o.noticeTime()
	})
}

// isUnwanted reports whether a member is beyond the size that the spec gives its shard.
func (o *oracle) isUnwanted(p *pod) bool {
	ordinal, _ := names.Ordinal(p.name)
	return ordinal >= o.w.kube.spec().ShardSize()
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
	// An order to a node that has lost power hangs until its limit.
	othersStay := !slices.ContainsFunc(slices.Collect(maps.Values(o.w.podByUID)), func(other *pod) bool {
		hasLostPower := other.set == p.set && other.crashedAt != 0 && other.node.troubledSince(o.w.now-2*orderLimit)
		return other != p && (hasLostPower || other.terminating && (other.exists() || other.deletion.at >= p.deletion.at))
	})
	ready, _ := o.w.condition(api.ConditionAvailable)
	if s.primary && p.deletion.by == byUser && p.deletion.wasReady && isCalm && othersStay && ready {
		o.fail(handsOver, "%s exits as the primary", p.name)
	}
}
