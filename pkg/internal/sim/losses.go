package sim

import (
	"fmt"
	"slices"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// This file judges writes that a successor lacks, though a process or a file still has them.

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
	case o.lastRivals[successor.pod.set.shard].explain(last, successor):
		return o.lastRivals[successor.pod.set.shard].limit
	case successor.clusterNode != nil && successor.wasElected && successor.promotedAt-successor.wokeAt() < time.Second/2:
		return stallsAtVote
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
	// The request for votes was on its way to the server when the other won.
	hasJustWon := successor.clusterNode != nil && last.by.wasElected && successor.promotedAt-last.by.promotedAt < serverTick+4*o.w.CommandTime
	if successor.wasElected && (hasJustResumed || hasJustWon) && last.at-first.at < time.Second {
		return electionIsLate
	}
	// The flag that calls a primary failed outlasts the fault.
	justBefore := successor.promotedAt - 2*o.w.Timeout - time.Second
	isJustBack := last.by.alive && (last.by.thawedAt > justBefore || last.by.host().troubledSince(justBefore) || successor.host().troubledSince(justBefore))
	if successor.clusterNode != nil && successor.wasElected && isJustBack && successor.promotedAt-first.at < time.Second {
		return busIsLate
	}
	if o.isForgottenOwner(successor, last.by) {
		return emptyTwice
	}
	holderHasHoles := slices.ContainsFunc(o.w.servers, func(s *server) bool { return s.disk.hasSkipped && s.data[last.key].has(last.id) })
	if (successor.disk.hasSkipped || holderHasHoles) && successor.savesOnSchedule && !last.by.alive && o.hasOnlySnapshots(lost[0]) {
		return holesOutrank
	}
	if (o.aofWasSwitched || successor.loadedUnshared) && successor.syncedAt == 0 && successor.loadedAt > last.at {
		return filesByTime
	}
	if o.isOnlyInAFirstSnapshot(last) || o.isOnlyInALateSync(last, successor) || last.by.crashedAsItRewrote() {
		return lastCopyHit
	}
	if o.betterCopyAnswered(successor, lost) || o.resumesBesideAVolume(successor, lost) {
		return ""
	}
	hadOtherSuccessor := o.lastPromotion[successor.pod.set.shard].before > last.at
	wasPlanned := (last.by.alive || last.by.pod.deletion.wasSafe) && !hadOtherSuccessor
	laggedAtTheEnd := !last.by.alive && (successor.lagging > 0 || successor.laggedAt >= first.at) && last.at-first.at < time.Second
	if wasPlanned && !last.by.troubledSince(first.at) && !successor.troubledSince(first.at) && !laggedAtTheEnd {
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
	case !o.isDurable() && !o.hasBetterReplica(successor, lost):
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
		if last.by.alive && o.w.path(last.by.host(), s.host()).delay > 0 {
			return false // The writes were still arriving when its agent last polled.
		}
		if successor.pod.name == last.by.pod.name && last.at-first.at <= longestLag {
			// The primary's own files lack only their tail. That is given up to outrank a replica which has fallen behind.
			keptUp := o.fedAt[s.pod.name] >= last.by.endedAt-clientTick && !s.troubledSince(first.at-o.noticeTime())
			isLiveReplica = isLiveReplica && keptUp
		}
		return s.alive && !s.pod.terminating && isWhole && (isLiveReplica || lacksWholeTerm(lost) && !s.rewriting)
	})
}

// resumesBesideAVolume reports whether a server goes on from its files, while another member's have more than a crash can cost.
func (o *oracle) resumesBesideAVolume(successor *server, lost []ack) bool {
	first, last := lost[0], lost[len(lost)-1]
	if successor.syncedAt != 0 || successor.loadedAt < last.at || last.at-first.at <= 2*longestLag {
		return false
	}
	if successor.pod.name != last.by.pod.name && !slices.ContainsFunc(lost, func(a ack) bool { return a.witnessed }) && o.w.kube.spec().Arch == api.ArchFailover {
		return false // The Sentinels that name it have never heard of its successor.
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

// isOnlyInAFirstSnapshot reports whether a write is left only in the snapshot of a full sync, on a member whose append-only
// file is damaged or was never written. Its server starts from that file.
func (o *oracle) isOnlyInAFirstSnapshot(a ack) bool {
	inMemory := slices.ContainsFunc(o.w.servers, func(s *server) bool { return s.data[a.key].has(a.id) })
	return !inMemory && !slices.ContainsFunc(sorted(o.w.kube.claims), func(c *claim) bool {
		record := c.disk.parsedRecord()
		lacksAOF := record.AOF && (record.Term == 0 || c.disk.aof != nil && c.disk.aof.damaged)
		return c.disk.holds(a.key, a.id) && !lacksAOF
	})
}

// isOnlyInALateSync reports whether a write is left only with replicas whose agents could not ask whose data they had got.
func (o *oracle) isOnlyInALateSync(a ack, successor *server) bool {
	isUnconfirmed := func(s *server) bool {
		if s.loading {
			return s.loadedAt != 0 && successor.syncedAt != 0 // Only a shard with no other copy waits for the end of a sync.
		}
		wasKeptFromAsking := s.metStream != s.stream && s.host().troubledSince(s.syncedAt)
		return s.syncedAt != 0 && (!s.gates.Open || wasKeptFromAsking) && o.isDurable()
	}
	isLate := func(d *disk) bool {
		hasUnconfirmed := slices.ContainsFunc(o.w.servers, func(s *server) bool { return s.disk == d && isUnconfirmed(s) })
		return d != a.by.disk && (d.freshSyncAt > a.by.endedAt-time.Second || hasUnconfirmed)
	}
	return !a.by.alive &&
		!slices.ContainsFunc(o.w.servers, func(s *server) bool { return s.data[a.key].has(a.id) && !isLate(s.disk) }) &&
		!slices.ContainsFunc(sorted(o.w.kube.claims), func(c *claim) bool { return c.disk.holds(a.key, a.id) && !isLate(c.disk) })
}

// crashedAsItRewrote reports whether a server ended before its agent could record that its append-only file was whole again.
func (s *server) crashedAsItRewrote() bool {
	return !s.alive && s.rewrittenAt > s.promotedAt && s.endedAt-s.rewrittenAt < time.Second/2
}

// hasOnlySnapshots reports whether no append-only file has a write.
func (o *oracle) hasOnlySnapshots(a ack) bool {
	return !slices.ContainsFunc(sorted(o.w.kube.claims), func(c *claim) bool { return c.disk.aof != nil && c.disk.aof.data[a.key].has(a.id) })
}

// isForgottenOwner reports whether an empty server of a cluster without storage has restarted with slots in its nodes.conf,
// beside a primary that has also restarted with them.
func (o *oracle) isForgottenOwner(s, primary *server) bool {
	if s.clusterNode == nil || o.isDurable() || s.pod.set != primary.pod.set {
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
