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

	// sideBySide is how many shards may be a member short for a roll, once one member has shown the change to work.
	sideBySide = 4
)

func (s *Snapshot) wantedShape(m Member) spec.Shape {
	if m.Shard == NoShard {
		return s.spec().SentinelShape()
	}
	return s.spec().ServerShape()
}

func (s *Snapshot) setOf(m Member) Set {
	if m.Shard == NoShard {
		return s.Sentinels
	}
	return s.Shards[m.Shard]
}

// outdated reports whether a member's pod is not yet what the spec asks for.
func (s *Snapshot) outdated(m Member) bool {
	wanted := s.wantedShape(m).Stamp()
	return m.Pod != nil && (m.Pod.Stamp != wanted || m.Pod.Resizing || needsReplacing(m, wanted))
}

// needsReplacing reports whether only a new pod can bring a member to the stamp and to its bundle.
func needsReplacing(m Member, wanted spec.Stamp) bool {
	return m.Pod != nil && (!m.Pod.Stamp.ResizesTo(wanted) || m.Pod.CannotResize || m.doomed() || m.Report != nil && m.Report.RestartNeeded)
}

// dueForReplacing is needsReplacing for a pod whose StatefulSet would now make it as wanted.
func (s *Snapshot) dueForReplacing(m Member) bool {
	wanted := s.wantedShape(m).Stamp()
	return needsReplacing(m, wanted) && !m.Pod.Terminating && s.setOf(m).Template == wanted
}

// replaceBrokenPods replaces a pod that failed on a spec which has since changed. It waits for nothing to be healthy,
// because the change is often the cure.
func (p *planner) replaceBrokenPods() {
	busy := maps.Clone(p.disrupted)
	for _, m := range p.Own() {
		template := p.setOf(m).Template
		if m.Pod == nil || m.Pod.Terminating || m.onLostNode() || template == (spec.Stamp{}) || busy[m.Shard] {
			continue
		}
		stale := m.Pod.Stamp != template && m.Pod.Stamp != p.wantedShape(m).Stamp()
		// The image that the agent comes from is no part of a stamp, and yet a new one may be the cure. An agent that has
		// answered before is not at fault: its pod restarts as any other does.
		staleAgent := m.Pod.OtherAgent && m.Report == nil && m.LastReport == nil && m.Pod.Node.Name != "" && m.Pod.Trouble != ""
		holdsLiveCopy := m.unseen() || m.Report != nil && m.Report.Copy.Live || m.Shard == NoShard && m.Running()
		holdsFiles := m.Shard != NoShard && (!p.spec().Persistent() || m.doomed()) && !p.holdsNothing(m) && !p.setOf(m).Led()
		if (staleAgent || stale && (p.trouble(m) != "" || !m.Pod.HasRun)) && !holdsLiveCopy && !holdsFiles {
			p.disrupt(Step{
				Member: m, Action: DeletePod{}, Reason: reasonReplacing,
				Why: fmt.Sprintf("replacing %s, which did not start on an earlier spec", m.Name),
			})
		}
	}
}

// resize changes CPU and memory in place, on one member until that has shown the size to work.
func (p *planner) resize() {
	for _, set := range append(slices.Clone(p.Shards), p.Sentinels) {
		wanted, unproven := p.unproven(set)
		// Replicas first, so that the one that tries a size is not the primary.
		members := slices.Clone(set.Members)
		slices.SortStableFunc(members, func(a, b Member) int {
			return btoi(a.Report != nil && a.Report.Primary) - btoi(b.Report != nil && b.Report.Primary)
		})
		for _, m := range members {
			tried := slices.ContainsFunc(members, func(m Member) bool { return m.Pod == nil || m.Pod.Stamp == wanted || m.Pod.CannotResize })
			if set.Template != wanted || unproven && tried {
				break
			}
			if !m.staying() || m.Pod.Stamp == wanted || needsReplacing(m, wanted) || !p.fitsComingLimit(m) {
				continue
			}
			p.tell(Step{Member: m, Action: Resize{p.wantedShape(m).Resources, wanted}, Reason: reasonResizing, Why: "resizing " + m.Name + " to " + wanted.Size})
			if unproven {
				break
			}
		}
	}
}

// fitsComingLimit reports whether a member has the bundle with the maxmemory for the lower of its two limits, and files that
// load within that.
func (s *Snapshot) fitsComingLimit(m Member) bool {
	return m.Report.Generation == s.Generation && !m.Report.Compacting
}

// gracePeriod is generous, since a pod goes as soon as it has saved.
func (s *Snapshot) gracePeriod(m Member) time.Duration {
	const slowDisk, atLeast = 4, 5 * time.Minute
	if !s.spec().Persistent() {
		return 0
	}
	return max(spec.ShutdownTime(slowDisk*m.Report.Gauges.DataMemory), atLeast)
}

// roll replaces data members: one first, then replicas of several shards side by side, then, after a handover, the old
// primaries. It goes by replication; only the first pod must also be ready.
func (p *planner) roll() {
	members := p.Members()
	current := those(members, func(m Member) bool { return m.Pod != nil && !p.outdated(m) })
	if p.slotsMoving() || p.awaitsProof(members) || slices.ContainsFunc(current, func(m Member) bool { return p.trouble(m) != "" && !m.onLostNode() }) {
		return
	}
	room := 1
	if slices.ContainsFunc(current, p.works) {
		room = sideBySide
	}
	for _, shard := range p.Shards {
		if slices.ContainsFunc(shard.Members, func(m Member) bool { return !p.works(m) && !p.dueForReplacing(m) && p.trouble(m) == "" }) {
			room--
		}
	}
	for _, shard := range p.Shards[:min(len(p.Shards), p.spec().ShardCount())] {
		if room > 0 && !p.disrupted[shard.Index] {
			p.rollShard(shard)
			room -= btoi(p.disrupted[shard.Index])
		}
	}
}

func (p *planner) rollShard(shard Set) {
	primary, hasPrimary := shard.Primary()
	due := those(shard.Members, p.dueForReplacing)
	if !hasPrimary || len(due) == 0 || !p.agreed(primary) {
		return
	}
	// One that is behind anyway goes first, and the primary last.
	next := slices.MinFunc(due, func(a, b Member) int {
		return btoi(p.works(a)) + btoi(a.Name == primary.Name) - btoi(p.works(b)) - btoi(b.Name == primary.Name)
	})
	others := those(shard.Members, func(m Member) bool { return m.Name != next.Name })
	successors := p.successors(shard)
	switch {
	case !all(others, p.works) || next.Report == nil:
	case next.Running() && next.Report.Problem == "" && next.Report.DiskProblem == "" && !p.fitsComingLimit(next):
	case len(others) == 0 && next.Report.DiskProblem != "":
		// It could not save on its way out, and no other has its data.
	case next.Name == primary.Name && len(successors) > 0:
		p.handOver(successors[0], primary.Name+" is to be replaced")
	case next.Name != primary.Name || len(others) == 0 && !next.doomed() && (p.spec().Persistent() || !p.State.Formed):
		p.disrupt(Step{
			Member: next, Action: DeletePod{Relying: others, Grace: p.gracePeriod(next)}, Reason: reasonReplacing,
			Why: "replacing " + next.Name + " to update it",
		})
	}
}

// rollSentinels replaces one at a time, and not while data members are being handed over.
func (p *planner) rollSentinels() {
	due := those(p.Sentinels.Members, p.dueForReplacing)
	if len(due) == 0 || p.disrupted[NoShard] || p.electing || p.awaitsProof(p.Sentinels.Members) {
		return
	}
	// A Sentinel can be replaced while a data member is, but a handover needs them all.
	if primaries, _ := p.primaries(); slices.ContainsFunc(primaries, p.dueForReplacing) && all(p.Members(), p.works) {
		return
	}
	next := slices.MinFunc(due, func(a, b Member) int { return btoi(p.works(a)) - btoi(p.works(b)) })
	others := those(p.Sentinels.Members, func(m Member) bool { return m.Name != next.Name })
	if next.Report != nil && all(others, p.works) {
		p.disrupt(Step{Member: next, Action: DeletePod{Relying: others}, Reason: reasonReplacing, Why: "replacing " + next.Name + " to update it"})
	}
}
