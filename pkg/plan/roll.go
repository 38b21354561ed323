package plan

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/spec"
)

const (
	reasonReplacing = "Replacing"
	reasonResizing  = "Resizing"

	// parallelShards is how many shards may be a member short for a roll, once one member has shown the change to work.
	parallelShards = 4
)

// outdated reports whether a member's pod is not yet what the spec asks for.
func (s *Snapshot) outdated(m Member) bool {
	return m.Pod != nil && (m.Pod.Stamp != s.wantedRevision(m.Shard) || m.Pod.Resizing || s.needsNewPod(m))
}

// needsNewPod reports whether only a new pod can bring a member to its revision and to its bundle.
func (s *Snapshot) needsNewPod(m Member) bool {
	if m.Pod == nil {
		return false
	}
	wanted := s.wantedRevision(m.Shard)
	resizeIsEnough := m.Pod.Stamp == wanted || m.Pod.Stamp.ResizesTo(wanted)
	return !resizeIsEnough || m.claimDeleted() || s.needsOtherStorage(m) || s.asksForRestart(m) && s.mayRestartOnRequest()
}

// dueForReplacing reports whether a member needs a new pod, and its StatefulSet would now make that as wanted.
func (s *Snapshot) dueForReplacing(m Member) bool {
	return s.needsNewPod(m) && !m.Pod.Terminating && s.setOf(m).Template == s.wantedRevision(m.Shard) && s.wouldGetWantedStorage(m)
}

func (s *Snapshot) wouldGetWantedStorage(m Member) bool {
	if m.Shard == NoShard || s.setOf(m).Volumes == nil {
		return true
	}
	return *s.setOf(m).Volumes == VolumesOf(s.spec().Storage) && s.makesWantedVolumes(*s.setOf(m)) && !s.isBlocked(m)
}

// replaceBrokenPods replaces a pod that failed on a spec which has since changed. It waits for nothing to be healthy,
// because the change is often the fix.
func (p *planner) replaceBrokenPods() {
	// Several such pods of one shard may go together, since none of them serves.
	alreadyDisrupted := maps.Clone(p.disrupted)
	for _, m := range p.Own() {
		replaceable := m.Pod != nil && !m.Pod.Terminating && !m.onLostNode() && p.setOf(m).Template != spec.Stamp{}
		if replaceable && !alreadyDisrupted[m.Shard] && p.newPodMayFix(m) && !p.podHoldsData(m) {
			if p.mayLeaveItsStorage(m) {
				p.giveUpClaim(m, those(without(p.setOf(m).Members, m), p.standsIn))
			}
			p.disrupt(Step{
				Member: m, Action: DeletePod{}, Reason: reasonReplacing,
				Why: fmt.Sprintf("replacing %s, which did not start on an earlier spec", m.Name),
			})
		}
	}
}

// newPodMayFix reports whether a member's pod is broken, and a pod made now would differ from it.
func (s *Snapshot) newPodMayFix(m Member) bool {
	// The agent's image is no part of a revision, and yet a new one may be the fix. An agent that has answered before is
	// not at fault: its pod restarts as any other does.
	neverAnswered := m.Report == nil && m.LastReport == nil
	if m.Pod.OtherAgent && neverAnswered && m.Pod.Node.Name != "" && m.Pod.Trouble != "" {
		return true
	}
	oldRevision := m.Pod.Stamp != s.setOf(m).Template && m.Pod.Stamp != s.wantedRevision(m.Shard)
	oldStorage := s.mayLeaveItsStorage(m)
	return (oldRevision || oldStorage) && (s.failing(m) || !m.Pod.HasRun)
}

// podHoldsData reports whether deleting a member's pod may cost a live copy, a Sentinel's vote or a shard's last files.
func (s *Snapshot) podHoldsData(m Member) bool {
	if m.unseen() || m.Report != nil && m.Report.Copy.Live {
		return true
	}
	if m.Shard == NoShard {
		return m.Running()
	}
	if s.mayNeedOldVolume(m) {
		template := s.setOf(m).Volumes
		return m.claimDeleted() || template == nil || *template == Volumes{} // Otherwise the next pod gets the same claim.
	}
	return s.dataGoesWithPod(m) && !s.holdsNothing(m) && !s.setOf(m).Led()
}

// resize changes CPU and memory in place.
func (p *planner) resize() {
	for _, set := range p.sets() {
		if len(set.Members) > 0 && set.Template == p.wantedRevision(set.Index) {
			p.resizeSet(set)
		}
	}
}

// resizeSet gives an untested size to one member only, and prefers a replica for that.
func (p *planner) resizeSet(set Set) {
	wanted := p.wantedRevision(set.Index)
	due := those(set.Members, func(m Member) bool {
		return m.staying() && m.Pod.Stamp != wanted && !p.needsNewPod(m) && !m.Pod.CannotResize && p.fitsComingLimit(m)
	})
	slices.SortStableFunc(due, func(a, b Member) int { return btoi(a.Report.Primary) - btoi(b.Report.Primary) })
	if len(due) > 0 && p.isUntested(set.Index) {
		hasCanary := slices.ContainsFunc(set.Members, func(m Member) bool { return m.Pod == nil || m.Pod.Stamp == wanted || m.Pod.CannotResize })
		if hasCanary {
			return
		}
		due = due[:1]
	}
	for _, m := range due {
		p.add(Step{
			Member: m, Action: Resize{p.wantedConfig(set.Index).Resources, wanted}, Reason: reasonResizing,
			Why: "resizing " + m.Name + " to " + wanted.Size,
		})
	}
}

// fitsComingLimit reports whether a member is prepared for a lower memory limit: it has the bundle with the lower
// maxmemory, and its files load within that.
func (s *Snapshot) fitsComingLimit(m Member) bool {
	return m.Report.Generation == s.Generation && !m.Report.Compacting
}

// gracePeriod is generous, since a pod goes as soon as it has saved.
func (s *Snapshot) gracePeriod(m Member) time.Duration {
	const slowDisk, atLeast = 4, 5 * time.Minute
	if !s.hasVolume(m) {
		return 0
	}
	return max(spec.ShutdownTime(slowDisk*m.Report.Gauges.DataMemory), atLeast)
}

// roll replaces data members: first the canary, then replicas of several shards side by side, then, after a handover,
// the old primaries. It waits for each new pod to be in sync. Only the canary must also be ready.
func (p *planner) roll() {
	members := p.Members()
	if !slices.ContainsFunc(members, p.dueForReplacing) {
		return
	}
	updated := those(members, func(m Member) bool { return m.Pod != nil && !p.outdated(m) })
	updatedPodFails := slices.ContainsFunc(updated, func(m Member) bool { return p.failing(m) && !m.onLostNode() })
	if p.slotsMoving() || p.awaitsCanary(members) || updatedPodFails {
		return
	}
	budget := 1
	if slices.ContainsFunc(updated, p.works) {
		budget = parallelShards
	}
	comingBack := func(m Member) bool { return !p.works(m) && !p.dueForReplacing(m) && !p.failing(m) }
	budget -= count(p.Shards, func(shard Set) bool { return slices.ContainsFunc(shard.Members, comingBack) })
	for _, shard := range p.stayingShards() {
		if budget > 0 && !p.disrupted[shard.Index] {
			p.rollShard(shard)
			budget -= btoi(p.disrupted[shard.Index])
		}
	}
}

func (p *planner) rollShard(shard Set) {
	primary, hasPrimary := shard.Primary()
	due := those(shard.Members, p.dueForReplacing)
	if !hasPrimary || len(due) == 0 || !p.settled(primary) {
		return
	}
	// One that is behind anyway goes first, and the primary last.
	rank := func(m Member) int { return btoi(p.works(m)) + btoi(m.Name == primary.Name) }
	next := slices.MinFunc(due, func(a, b Member) int { return rank(a) - rank(b) })
	others := without(shard.Members, next)
	if next.Report == nil || !all(others, p.standsIn) {
		return
	}
	canPrepare := next.Running() && next.Report.Problem == "" && next.Report.DiskProblem == ""
	if canPrepare && !p.fitsComingLimit(next) {
		return
	}
	successors := p.successors(shard)
	switch {
	case next.Name != primary.Name:
		p.replaceToUpdate(next, DeletePod{Relying: others, Grace: p.gracePeriod(next)})
	case len(successors) > 0:
		p.handOver(Promotion{Member: successors[0], Cause: CauseRoll})
	case len(others) == 0 && p.mayRestartAlone(next):
		p.replaceToUpdate(next, DeletePod{Relying: others, Grace: p.gracePeriod(next)})
	}
}

// mayRestartAlone reports whether a member with no replica loses nothing with its pod. It must be able to save on its
// way out, to a volume that stays, unless no client has written yet.
func (s *Snapshot) mayRestartAlone(m Member) bool {
	if m.Report.DiskProblem != "" || m.claimDeleted() || s.needsOtherStorage(m) && !s.holdsNothing(m) {
		return false
	}
	return s.spec().Persistent() || !s.State.Formed
}

func (p *planner) replaceToUpdate(m Member, action DeletePod) {
	p.giveUpClaim(m, action.Relying)
	p.disrupt(Step{Member: m, Action: action, Reason: reasonReplacing, Why: "replacing " + m.Name + " to update it"})
}

// rollSentinels replaces one at a time, and not while data members are being handed over.
func (p *planner) rollSentinels() {
	due := those(p.Sentinels.Members, p.dueForReplacing)
	if len(due) == 0 || p.disrupted[NoShard] || p.electing || p.awaitsCanary(p.Sentinels.Members) {
		return
	}
	// A Sentinel can be replaced while a data member is, but a handover needs them all.
	primaries, _ := p.primaries()
	handoverIsNext := slices.ContainsFunc(primaries, p.dueForReplacing) && all(p.Members(), p.works)
	if handoverIsNext {
		return
	}
	next := slices.MinFunc(due, func(a, b Member) int { return btoi(p.works(a)) - btoi(p.works(b)) })
	others := without(p.Sentinels.Members, next)
	if next.Report != nil && all(others, p.works) {
		p.replaceToUpdate(next, DeletePod{Relying: others})
	}
}
